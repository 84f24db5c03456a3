"""Group relative policy optimisation (GRPO) on TRL: the clipped objective over groups of sampled answers."""

import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers import AutoModelForCausalLM, set_seed
from trl import GRPOConfig, GRPOTrainer

from harness.config.hardware import SINGLE_DEVICE, Hardware
from harness.config.training import RlSettings
from harness.engines.chat_encoding import ChatEncoder
from harness.engines.contract import Chat
from harness.models.loading import load_pretrained, select_attention_implementation
from harness.training.loop import apply_lora, build_trainer_arguments, get_training_dtype, run_trainer
from harness.util.reasoning import strip_reasoning

Reward = Callable[[int, str], float]
"""Maps the index of a chat and a sampled answer to that answer's reward."""


def _wrap_reward_for_trl(name: str, reward: Reward) -> Callable[..., list[float | None]]:
    """Adapt `reward` to TRL's batched signature. TRL logs each reward under the function's `__name__`."""

    def compute_rewards(completions: list[str], index: list[int], **_: Any) -> list[float | None]:
        return [reward(chat_index, strip_reasoning(text)) for chat_index, text in zip(index, completions, strict=True)]

    compute_rewards.__name__ = name
    return compute_rewards


def build_grpo_config(
    settings: RlSettings,
    step_count: int,
    reward_weights: list[float],
    output_directory: Path,
    seed: int,
    hardware: Hardware,
) -> GRPOConfig:
    options = build_trainer_arguments(settings, output_directory, seed, hardware)
    options["logging_steps"] = settings.iterations
    if hardware.vllm_rollouts:
        options |= {
            "use_vllm": True,
            "vllm_mode": "colocate",
            "vllm_gpu_memory_utilization": hardware.vllm_rollouts,
            "vllm_max_model_length": settings.max_prompt_tokens + settings.max_new_tokens,
            "vllm_enable_sleep_mode": True,
        }
    return GRPOConfig(
        **options,
        max_steps=step_count,
        shuffle_dataset=False,
        loss_type="grpo",
        beta=0.0,
        epsilon=settings.clip,
        num_generations=settings.group_size,
        num_iterations=settings.iterations,
        temperature=settings.temperature,
        max_completion_length=settings.max_new_tokens,
        reward_weights=reward_weights,
    )


def train_grpo(
    base: str,
    chats: Sequence[Chat],
    rewards: Mapping[str, tuple[float, Reward]],
    settings: RlSettings,
    seed: int,
    output_directory: Path,
    hardware: Hardware = SINGLE_DEVICE,
) -> None:
    """Train `base` on `chats` and save it in `output_directory`. `rewards` maps a name to a weight and a function."""
    set_seed(seed)
    attention = select_attention_implementation(settings.max_prompt_tokens + settings.max_new_tokens)
    model, tokenizer = load_pretrained(
        AutoModelForCausalLM, base, dtype=get_training_dtype(settings, hardware), attn_implementation=attention
    )
    rng = random.Random(seed)
    chat_indices = rng.sample(range(len(chats)), min(len(chats), settings.max_prompts or len(chats)))
    prompts = ChatEncoder(tokenizer, settings.max_prompt_tokens).encode_prompts(
        [chats[index] for index in chat_indices]
    )
    step_count = settings.count_steps(len(chats))
    required_prompt_count = step_count // settings.iterations * settings.batch_size // settings.group_size
    prompt_order: list[int] = []
    while len(prompt_order) < required_prompt_count:
        prompt_order += rng.sample(range(len(chat_indices)), len(chat_indices))
    prompt_order = prompt_order[:required_prompt_count]
    model = apply_lora(model, settings.lora_rank, "CAUSAL_LM")
    arguments = build_grpo_config(
        settings, step_count, [weight for weight, _ in rewards.values()], output_directory, seed, hardware
    )
    rows = [{"prompt": prompts[index].text, "index": chat_indices[index]} for index in prompt_order]
    trainer = GRPOTrainer(
        model,
        [_wrap_reward_for_trl(name, reward) for name, (_, reward) in rewards.items()],
        arguments,
        train_dataset=Dataset.from_list(rows),
        processing_class=tokenizer,
    )
    # A checkpoint does not store rollouts, so it must not be written between two updates on the same rollouts.
    run_trainer(trainer, "Reinforcement learning", step_count, output_directory, checkpoint_stride=settings.iterations)
