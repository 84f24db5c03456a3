"""The code common to all trainers: arguments, LoRA, checkpoints, progress and saving."""

import gc
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list
from transformers import PrinterCallback, TrainerCallback

from harness.cache.stages import PARTIAL_SUFFIX
from harness.config.hardware import Hardware
from harness.config.training import TrainingSettings
from harness.errors import EngineError
from harness.models.loading import has_fast_bf16
from harness.training.curve_logging import DevLossCallback, ProgressBarCallback, set_tensorboard_directory
from harness.training.launcher import DEV_LOSS_KEY, LOSS_KEY, TRAINING_LOG_FILE
from harness.util.allocator import release_freed_memory
from harness.util.compat import gather_zero3_parameters, release_trainer_references
from harness.util.console import logger, track_progress
from harness.util.files import write_atomically, write_json

CHECKPOINT_INTERVAL_SECONDS = 180.0
LOG_INTERVAL_STEPS = 10
_SLOW_SAVE_SECONDS = 15
_CHECKPOINT_DIRECTORY = "checkpoints"
_COMPLETION_MARKER_FILE = "whole"


def _should_use_bf16(settings: TrainingSettings) -> bool:
    return settings.precision == "auto" and has_fast_bf16()


def get_training_dtype(settings: TrainingSettings, hardware: Hardware) -> torch.dtype:
    """Return the dtype to load weights in: bf16 only under DeepSpeed, which keeps sharded fp32 master weights."""
    return torch.bfloat16 if hardware.zero and _should_use_bf16(settings) else torch.float32


def build_trainer_arguments(
    settings: TrainingSettings, output_directory: Path, seed: int, hardware: Hardware
) -> dict[str, Any]:
    """Return the keyword arguments of `TrainingArguments` that all trainers share."""
    micro_batch_size, accumulation_steps = hardware.get_batch_partition(settings)
    return {
        "output_dir": str(output_directory / _CHECKPOINT_DIRECTORY),
        "learning_rate": settings.learning_rate,
        "per_device_train_batch_size": micro_batch_size,
        "gradient_accumulation_steps": accumulation_steps,
        "lr_scheduler_type": settings.schedule,
        "warmup_steps": settings.warmup_ratio,
        "weight_decay": settings.weight_decay,
        "activation_checkpointing": settings.gradient_checkpointing,
        "bf16": _should_use_bf16(settings),
        "deepspeed": hardware.build_deepspeed_config(),
        "use_cpu": not torch.cuda.is_available(),
        "dataloader_pin_memory": False,
        "seed": seed,
        "save_strategy": "no",
        "logging_steps": LOG_INTERVAL_STEPS,
        "logging_nan_inf_filter": False,
        "disable_tqdm": True,
        "report_to": settings.report_to or "none",
        "run_name": output_directory.name.removesuffix(PARTIAL_SUFFIX),
    }


SEQUENTIAL_SAMPLER_ARGS: dict[str, Any] = {"num_train_epochs": 1, "train_sampling_strategy": "sequential"}


def apply_lora(model: Any, rank: int, task_type: str) -> Any:
    """Wrap the linear layers of `model` in LoRA adapters, or return it unchanged if `rank` is 0."""
    if not rank:
        return model
    from peft import LoraConfig, get_peft_model

    return get_peft_model(
        model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type=task_type)
    )


def _build_size_manifest(checkpoint: Path) -> bytes:
    """List the file sizes in `checkpoint`, for its completion marker. Hashing a large model would take minutes."""
    paths = sorted(path for path in checkpoint.rglob("*") if path.is_file() and path.name != _COMPLETION_MARKER_FILE)
    return "".join(f"{path.relative_to(checkpoint)} {path.stat().st_size}\n" for path in paths).encode()


def _find_complete_checkpoints(output_directory: Path) -> dict[int, Path]:
    """Return the checkpoints whose files match their completion marker, by step."""
    return {
        int(marker.parent.name.split("-")[1]): marker.parent
        for marker in (output_directory / _CHECKPOINT_DIRECTORY).glob(f"*/{_COMPLETION_MARKER_FILE}")
        if marker.read_bytes() == _build_size_manifest(marker.parent)
    }


class _CheckpointCallback(TrainerCallback):
    """Requests a checkpoint at timed intervals, and keeps only the latest complete checkpoint."""

    def __init__(self, checkpoint_stride: int) -> None:
        self._checkpoint_stride = checkpoint_stride
        self._last_step_time = time.monotonic()
        self._next_checkpoint_time = self._last_step_time + CHECKPOINT_INTERVAL_SECONDS

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        release_freed_memory()
        # Saving is a collective operation, so all processes follow the main process's clock.
        self._last_step_time = time.monotonic()
        (is_due,) = broadcast_object_list([self._last_step_time >= self._next_checkpoint_time])
        control.should_save = (
            is_due and state.global_step < state.max_steps and state.global_step % self._checkpoint_stride == 0
        )

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        latest_checkpoint = Path(args.output_dir) / f"checkpoint-{state.global_step}"
        PartialState().wait_for_everyone()
        if state.is_world_process_zero:
            write_atomically(latest_checkpoint / _COMPLETION_MARKER_FILE, _build_size_manifest(latest_checkpoint))
            for old_checkpoint in set(latest_checkpoint.parent.glob("checkpoint-*")) - {latest_checkpoint}:
                (old_checkpoint / _COMPLETION_MARKER_FILE).unlink(missing_ok=True)
                shutil.rmtree(old_checkpoint)
        # A large model takes minutes to save, so the interval scales with the duration of the save.
        now = time.monotonic()
        interval_scale = max(1, (now - self._last_step_time) / _SLOW_SAVE_SECONDS)
        self._next_checkpoint_time = now + CHECKPOINT_INTERVAL_SECONDS * interval_scale


def _save_model(trainer: Any, title: str, output_directory: Path) -> None:
    """Save the model with any LoRA adapter merged, its tokenizer and the log, then delete the checkpoints."""
    model = trainer.model.merge_and_unload() if hasattr(trainer.model, "merge_and_unload") else trainer.model
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise EngineError(
            f"{title} diverged: the weights contain NaN or infinity. "
            f"Set learning_rate below {trainer.args.learning_rate:g}."
        )
    model.save_pretrained(output_directory)
    trainer.processing_class.save_pretrained(output_directory)
    entries = [entry for entry in trainer.state.log_history if LOSS_KEY in entry or DEV_LOSS_KEY in entry]
    write_json(output_directory / TRAINING_LOG_FILE, entries)
    shutil.rmtree(output_directory / _CHECKPOINT_DIRECTORY, ignore_errors=True)


def run_trainer(
    trainer: Any,
    title: str,
    step_count: int,
    output_directory: Path,
    checkpoint_stride: int = 1,
    dev_rows: Sequence[Any] = (),
    dev_loss_steps: int | None = None,
) -> None:
    """Train, resuming from the latest complete checkpoint, and save a standalone model in `output_directory`.

    Checkpoints are written only at steps that are multiples of `checkpoint_stride`. The loss on `dev_rows`, which have
    the type of the training rows, is logged every `dev_loss_steps` steps.
    """
    checkpoints = _find_complete_checkpoints(output_directory)
    resume_step = max(checkpoints, default=0)
    logger.info(f"{title}: {step_count:,} steps" + (f", resuming after step {resume_step:,}." if resume_step else "."))
    trainer.remove_callback(PrinterCallback)
    set_tensorboard_directory(trainer)
    if dev_rows and dev_loss_steps:
        trainer.add_callback(DevLossCallback(trainer, dev_rows, dev_loss_steps))
    with track_progress(title, step_count, resume_step) as advance_progress:
        trainer.add_callback(ProgressBarCallback(advance_progress))
        trainer.add_callback(_CheckpointCallback(checkpoint_stride))
        trainer.train(resume_from_checkpoint=str(checkpoints[resume_step]) if resume_step else None)
    gather_zero3_parameters(trainer.model, trainer.is_world_process_zero())
    if trainer.is_world_process_zero():
        _save_model(trainer, title, output_directory)
    trainer.accelerator.wait_for_everyone()
    trainer.remove_callback(DevLossCallback)
    release_trainer_references(trainer)
    gc.collect()
    release_freed_memory()
