"""Trainer callbacks that report the loss: on the progress bar, on the dev split and to TensorBoard."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import send_to_device
from transformers import TrainerCallback
from transformers.integrations.integration_utils import TensorBoardCallback

from harness.training.launcher import DEV_LOSS_KEY, LOSS_KEY
from harness.util.console import ProgressCallback

_LABEL_BY_KEY = {LOSS_KEY: "loss", DEV_LOSS_KEY: "dev loss"}


class ProgressBarCallback(TrainerCallback):
    """Advances the progress bar at each step, and shows the latest losses on it."""

    def __init__(self, advance_progress: ProgressCallback) -> None:
        self._advance_progress = advance_progress
        self._losses: dict[str, float] = {}

    def _update_progress(self, step_count: int) -> None:
        labels = (f"{label} {self._losses[key]:.4f}" for key, label in _LABEL_BY_KEY.items() if key in self._losses)
        self._advance_progress(step_count, ", ".join(labels))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._update_progress(1)
        # The trainer logs only at multiples of `logging_steps`, which would leave a short training without a curve.
        control.should_log |= state.global_step >= state.max_steps

    def on_log(self, args: Any, state: Any, control: Any, **details: Any) -> None:
        self._losses |= details["logs"]
        self._update_progress(0)


class DevLossCallback(TrainerCallback):
    """Logs the mean loss on `rows` every `interval_steps` steps, and at the last step.

    `Trainer.evaluate` is not used: its data loader draws from the global random generator, which would change the
    dropout of later steps.
    """

    def __init__(self, trainer: Any, rows: Sequence[Any], interval_steps: int) -> None:
        self._trainer, self._rows, self._interval_steps = trainer, list(rows), interval_steps

    @torch.no_grad()
    def _compute_mean_loss(self) -> float:
        trainer, total_loss = self._trainer, 0.0
        batch_size = trainer.args.per_device_train_batch_size
        trainer.model.eval()
        for start in range(0, len(self._rows), batch_size):
            rows = self._rows[start : start + batch_size]
            inputs = send_to_device(trainer.data_collator(rows), trainer.args.device)
            total_loss += trainer.compute_loss(trainer.model, inputs).item() * len(rows)
        trainer.model.train()
        return total_loss / len(self._rows)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self._interval_steps == 0 or state.global_step >= state.max_steps:
            should_log = control.should_log  # `Trainer.log` clears it, which would drop this step's training loss.
            self._trainer.log({DEV_LOSS_KEY: self._compute_mean_loss()})
            control.should_log = should_log


def set_tensorboard_directory(trainer: Any) -> None:
    """Give the stage its own event directory. By default, the events would be deleted with the checkpoints."""
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, TensorBoardCallback):
            callback.logging_dir = str(Path(callback.logging_dir or "tensorboard") / trainer.args.run_name)
