"""A dry run: the estimated cost of training, computed without loading a model."""

import math
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import BaseModel

from harness.config.hardware import Hardware
from harness.config.recipe import StageSpec
from harness.errors import InputError
from harness.pipeline.training_plan import TrainingSetup
from harness.training.launcher import build_launch_command
from harness.training.memory_estimate import (
    estimate_activation_memory_gb,
    estimate_state_memory_gb,
    get_model_dimensions,
)

_BYTES_PER_TOKEN = 4


class StageEstimate(BaseModel):
    name: str
    model: str
    examples: int
    tokens: int
    """The number of tokens in one epoch."""
    steps: int | None
    """The number of optimiser steps, or None for an inference-only stage."""
    memory_gb: float | None
    """The memory per device, or None if the model's dimensions are unknown."""


class DryRunReport(BaseModel):
    recipe: str
    examples: int
    stages: list[StageEstimate]
    launch: list[str] | None
    """The command that would start the training processes, if any."""
    refusal: str | None
    """The error message if the recipe does not fit in this machine's memory."""
    split: str | None = None
    """The split that a real run would score, if `split` or `limit` was given."""
    scored_examples: int | None = None
    """The number of examples of `split` that it would score."""


def build_dry_run_report(setup: TrainingSetup) -> DryRunReport:
    """Estimate each stage of the recipe. Raise `InputError` if the system lists no texts for a training stage."""
    training = setup.data.build_training(_reject_stage, setup.hardware)
    with TemporaryDirectory() as directory:
        system = setup.system_class(setup.recipe, Path(directory), setup.request.seed, setup.task.get_schema())
        example_count = system.count_training_examples(training)
        texts_by_stage = system.get_stage_texts(training)
    estimates = []
    for stage in setup.recipe.stages():
        if stage.settings and stage.name not in texts_by_stage:
            raise InputError(
                f"{type(system).__name__}.get_stage_texts returned the keys {sorted(texts_by_stage)}, without the "
                f"training stage '{stage.name}'. Use the names in {type(setup.recipe).__name__}.stages()."
            )
        estimates.append(_estimate_stage(stage, texts_by_stage.get(stage.name, []), setup.hardware))
    has_training_steps = any(estimate.steps for estimate in estimates)
    return DryRunReport(
        recipe=setup.recipe_name,
        examples=example_count,
        stages=estimates,
        launch=build_launch_command(setup.hardware, "STAGE_FOLDER") if has_training_steps else None,
        refusal=setup.memory_error,
    )


def _estimate_stage(stage: StageSpec, texts: Sequence[str], hardware: Hardware) -> StageEstimate:
    lengths = [math.ceil(len(text.encode()) / _BYTES_PER_TOKEN) for text in texts]
    step_count, memory_gb = None, None
    if settings := stage.settings:
        hardware.get_batch_partition(settings)  # Raises if the batch cannot be split across devices.
        lengths, step_count = settings.get_truncated_lengths(lengths), settings.count_steps(len(texts))
    if dimensions := get_model_dimensions(stage):
        state_gb = estimate_state_memory_gb(stage, dimensions, hardware)[0]
        memory_gb = state_gb + estimate_activation_memory_gb(stage, dimensions, hardware, max(lengths, default=0))
    return StageEstimate(
        name=stage.name,
        model=stage.model,
        examples=len(lengths),
        tokens=sum(lengths),
        steps=step_count,
        memory_gb=memory_gb,
    )


def _reject_stage(name: str, *_: Any, **__: Any) -> Path:
    raise RuntimeError(f"a dry run cannot build the stage '{name}': get_stage_texts must not call training.stage")
