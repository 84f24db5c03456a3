"""The jobs that the distributed tests run in each worker. One launch trains all methods, because a launch is slow."""

from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

from accelerate import PartialState
from accelerate.state import AcceleratorState
from transformers import Trainer, TrainerCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config
from trl import GRPOTrainer

from harness.config.hardware import Hardware
from harness.config.training import ClassifierSettings, RlSettings, SftSettings
from harness.engines.contract import build_chat
from harness.training import loop
from harness.training.classifier import train_classifier
from harness.training.demonstrations import Demonstration
from harness.training.rl import train_grpo
from harness.training.sft import fine_tune
from tests.support.tiny_models import SAMPLE_POSTS
from tests.support.training_jobs import FP32_NO_WARMUP, compute_ascii_fraction

POSTS = SAMPLE_POSTS[:16]
DEMONSTRATIONS = [
    Demonstration(build_chat("s", "{text}", post), post[: 1 + index % 4]) for index, post in enumerate(POSTS)
]
METHODS = ("sft", "lora", "classifier", "rl")
INTERRUPT_STEP = 4
_COMMON_OPTIONS = {"learning_rate": 2e-3, "batch_size": 8, "micro_batch_size": 2, **FP32_NO_WARMUP}


def _generate_fixed_completions(self, prompt_ids, images, num_generations):
    """Replace sampling: each process has a different seed, so losses are comparable only on fixed completions."""
    completions = [[40 + 45 * (index % 4) + len(prompt) % 7, 50, 2] for index, prompt in enumerate(prompt_ids)]
    return completions, None, None


def _train_rl(model, output_directory, hardware, epochs=0.75):
    settings = RlSettings(**_COMMON_OPTIONS, epochs=epochs, max_new_tokens=4)
    chats = [demonstration.chat for demonstration in DEMONSTRATIONS]
    train_grpo(model, chats, {"ascii": (1.0, compute_ascii_fraction)}, settings, 0, output_directory, hardware)


@patch.object(loop, "LOG_INTERVAL_STEPS", 1)
def train_model(method, model, output_directory, hardware):
    # transformers and accelerate keep the previous trainer's configuration in global state.
    unset_hf_deepspeed_config()
    AcceleratorState._reset_state()
    if method == "classifier":
        settings = ClassifierSettings(**_COMMON_OPTIONS, epochs=5)
        train_classifier(model, POSTS, [[index % 2, 1] for index in range(16)], settings, 0, output_directory, hardware)
    elif method == "rl":
        with patch.object(GRPOTrainer, "_generate_single_turn", _generate_fixed_completions):
            _train_rl(model, output_directory, hardware)
    elif method == "sampled_rl":
        _train_rl(model, output_directory, hardware, epochs=0.25)
    else:
        options = (
            {"lora_rank": 4, "gradient_checkpointing": True} if method == "lora" else {"embedding_learning_rate": 0.01}
        )
        settings = SftSettings(**_COMMON_OPTIONS, epochs=5, **options)
        fine_tune(model, DEMONSTRATIONS, settings, 0, output_directory, hardware)


class _TrainingInterruptedError(Exception):
    pass


class _InterruptCallback(TrainerCallback):
    def on_save(self, args, state, control, **_):
        if state.global_step == INTERRUPT_STEP:
            PartialState().wait_for_everyone()
            raise _TrainingInterruptedError


def train_all_with_interruption(model: str, output_directory: Path, hardware: Hardware):
    """Train each method up to the checkpoint of `INTERRUPT_STEP`, then resume it."""
    train = Trainer.train

    def train_until_interrupted(self, **options):
        # Added last, so that it runs after the checkpoint's completion marker is written.
        self.add_callback(_InterruptCallback())
        train(self, **options)

    for method in METHODS:
        with (
            patch.object(loop, "CHECKPOINT_INTERVAL_SECONDS", 0),
            patch.object(Trainer, "train", train_until_interrupted),
            suppress(_TrainingInterruptedError),
        ):
            train_model(method, model, output_directory / method, hardware)
        train_model(method, model, output_directory / method, hardware)
    train_model("sampled_rl", model, output_directory / "sampled_rl", hardware)
