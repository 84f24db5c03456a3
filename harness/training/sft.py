"""Supervised fine-tuning on TRL, with the loss computed only on the answer."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, set_seed
from trl import SFTConfig, SFTTrainer

from harness.config.hardware import SINGLE_DEVICE, Hardware
from harness.config.training import SftSettings
from harness.engines.chat_encoding import CHAT_TEMPLATES, ChatEncoder
from harness.models.loading import load_pretrained, select_attention_implementation
from harness.models.pruning import drop_layers, drop_unused_tokens, prune_mlp_width
from harness.models.vocabulary import add_frequent_tokens
from harness.training.demonstrations import Demonstration
from harness.training.loop import (
    SEQUENTIAL_SAMPLER_ARGS,
    apply_lora,
    build_trainer_arguments,
    get_training_dtype,
    run_trainer,
)
from harness.training.packing import (
    IGNORE_INDEX,
    TokenRow,
    build_packed_attention_mask,
    collate_rows,
    encode_demonstrations,
    pack_rows,
)
from harness.training.sampler import build_batch_order
from harness.util.compat import OptimizerFactoryMixin, restrict_lm_head
from harness.util.console import logger

MAX_CPU_FORWARD_TOKENS = 1600
_CALIBRATION_TOKEN_COUNT = 5000


class AnswerOnlyTrainer(OptimizerFactoryMixin, SFTTrainer):
    """Computes a weighted cross-entropy over packed rows, with logits only at the positions that have a label."""

    def __init__(self, model: Any, arguments: SFTConfig, settings: SftSettings, **trainer_options: Any) -> None:
        self._settings = settings
        super().__init__(model, arguments, **trainer_options)

    def build_optimizer(self) -> torch.optim.Optimizer:
        return _build_optimizer(self.model, self._settings)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> torch.Tensor:
        """Split a large batch into chunks when training on one CPU, which bounds memory and keeps the gradient."""
        row_count, sequence_length = inputs["input_ids"].shape
        can_split = self.args.device.type == "cpu" and model is self.model and num_items_in_batch
        chunk_count = math.ceil(row_count * sequence_length / MAX_CPU_FORWARD_TOKENS) if can_split else 1
        run_step: Callable[..., torch.Tensor] = super().training_step
        chunks = zip(*(column.chunk(chunk_count) for column in inputs.values()), strict=True)
        losses = [run_step(model, dict(zip(inputs, chunk, strict=True)), num_items_in_batch) for chunk in chunks]
        return torch.stack(losses).sum()

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        shifted_labels = torch.nn.functional.pad(inputs["labels"][:, 1:], (0, 1), value=IGNORE_INDEX)
        loss_mask = shifted_labels != IGNORE_INDEX
        lm_head = self.accelerator.unwrap_model(model).get_output_embeddings()
        with restrict_lm_head(lm_head, loss_mask):
            logits = model(
                input_ids=inputs["input_ids"],
                position_ids=inputs["position_ids"],
                attention_mask=build_packed_attention_mask(inputs["position_ids"], lm_head.weight.dtype),
                use_cache=False,
            ).logits
        token_losses = torch.nn.functional.cross_entropy(logits.float(), shifted_labels[loss_mask], reduction="none")
        total_loss: torch.Tensor = (token_losses * inputs["weights"][loss_mask]).sum()
        if num_items_in_batch is None:
            return total_loss / loss_mask.sum()
        loss: torch.Tensor = total_loss * self.accelerator.num_processes / num_items_in_batch
        return loss


def _build_optimizer(model: Any, settings: SftSettings) -> torch.optim.Optimizer:
    """Build AdamW with weight decay only on non-embedding matrices, and a separate embedding learning rate."""
    embeddings = model.get_input_embeddings().weight
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {
            "params": [parameter for parameter in trainable if parameter is not embeddings and parameter.ndim > 1],
            "weight_decay": settings.weight_decay,
        },
        {"params": [parameter for parameter in trainable if parameter.ndim == 1]},
        {
            "params": [parameter for parameter in trainable if parameter is embeddings],
            "lr": settings.embedding_learning_rate or settings.learning_rate,
        },
    ]
    return torch.optim.AdamW(groups, lr=settings.learning_rate, weight_decay=0, fused=True)


def _sample_calibration_sequences(rows: Sequence[TokenRow], seed: int) -> Iterator[list[int]]:
    """Yield the token ids of random rows, up to `_CALIBRATION_TOKEN_COUNT` tokens, to calibrate pruning on."""
    remaining_tokens = _CALIBRATION_TOKEN_COUNT
    for row in random.Random(seed).sample(rows, len(rows)):
        yield row["input_ids"]
        if (remaining_tokens := remaining_tokens - len(row["input_ids"])) <= 0:
            return


def _prepare_model_and_rows(
    base: str, demonstrations: Sequence[Demonstration], settings: SftSettings, seed: int, dtype: torch.dtype
) -> tuple[Any, Any, list[TokenRow]]:
    """Load `base`, extend and prune it as `settings` specifies, and return the model, tokenizer and token rows."""
    model, tokenizer = load_pretrained(
        AutoModelForCausalLM,
        base,
        dtype=dtype,
        attn_implementation=select_attention_implementation(settings.max_prompt_tokens),
    )
    tokenizer.chat_template = CHAT_TEMPLATES.get(settings.chat_template, tokenizer.chat_template)
    if settings.new_tokens:
        texts = [message.text for demonstration in demonstrations for message in demonstration.chat]
        add_frequent_tokens(model, tokenizer, texts, settings.new_tokens, settings.new_token_length)
    rows, truncated_count = encode_demonstrations(ChatEncoder(tokenizer, settings.max_prompt_tokens), demonstrations)
    if truncated_count:
        logger.warning(
            f"Truncated {truncated_count:,} training prompts to max_prompt_tokens={settings.max_prompt_tokens}."
        )
    if settings.pruning:
        tokenizer = drop_unused_tokens(model, tokenizer, {token for row in rows for token in row["input_ids"]})
        rows, _ = encode_demonstrations(ChatEncoder(tokenizer, settings.max_prompt_tokens), demonstrations)
        if settings.pruning.layers:
            drop_layers(model, settings.pruning.layers)
        prune_mlp_width(model, settings.pruning.width, _sample_calibration_sequences(rows, seed))
        logger.info(f"Pruned to {model.num_parameters():,} parameters.")
    if settings.pack:
        rows = pack_rows(rows, [demonstration.source for demonstration in demonstrations])
    return model, tokenizer, rows


def build_sft_config(settings: SftSettings, output_directory: Path, seed: int, hardware: Hardware) -> SFTConfig:
    return SFTConfig(
        **build_trainer_arguments(settings, output_directory, seed, hardware),
        **SEQUENTIAL_SAMPLER_ARGS,
        max_length=None,
        remove_unused_columns=False,
        dataset_kwargs={"skip_prepare_dataset": True},
    )


def fine_tune(
    base: str,
    demonstrations: Sequence[Demonstration],
    settings: SftSettings,
    seed: int,
    output_directory: Path,
    hardware: Hardware = SINGLE_DEVICE,
    dev: Sequence[Demonstration] = (),
) -> None:
    """Fine-tune `base` on `demonstrations`, and save it in `output_directory`. `dev` is for the dev loss."""
    set_seed(seed)
    dtype = torch.float32 if settings.pruning else get_training_dtype(settings, hardware)
    model, tokenizer, rows = _prepare_model_and_rows(base, demonstrations, settings, seed, dtype)
    batch_order = build_batch_order([len(row["input_ids"]) for row in rows], settings, seed)
    model = apply_lora(model, settings.lora_rank, "CAUSAL_LM")
    arguments = build_sft_config(settings, output_directory, seed, hardware)
    trainer = AnswerOnlyTrainer(
        model,
        arguments,
        settings,
        data_collator=collate_rows,
        train_dataset=Dataset.from_list([rows[index] for index in batch_order]),
        processing_class=tokenizer,
    )
    token_count = sum(len(rows[index]["input_ids"]) for index in batch_order)
    dev_rows = encode_demonstrations(ChatEncoder(tokenizer, settings.max_prompt_tokens), dev)[0] if dev else []
    run_trainer(
        trainer,
        f"Fine-tuning on {token_count:,} tokens",
        settings.count_steps(len(rows)),
        output_directory,
        dev_rows=dev_rows,
        dev_loss_steps=settings.dev_loss_steps,
    )
