"""The details of one run, with its training curves."""

import math
from pathlib import Path

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from harness.cache.stages import MANIFEST_FILE
from harness.errors import InputError
from harness.pipeline.management.inventory import RunEntry, resolve_run
from harness.store.result import SYSTEM_DIRECTORY
from harness.training.launcher import DEV_LOSS_KEY, LOSS_KEY, TRAINING_LOG_FILE


class CurvePoint(BaseModel):
    """The values that were logged at one optimiser step. `loss` is the mean since the previous point."""

    step: int
    loss: float | None = None
    dev_loss: float | None = None
    reward: float | None = None


class RunDetails(RunEntry):
    """A stored run, with the curve of each trained stage by the stage's name."""

    curves: dict[str, list[CurvePoint]] = Field(default_factory=dict)


_LOG_ADAPTER = TypeAdapter(list[dict[str, float | None]])
_FIELD_BY_LOG_KEY = {LOSS_KEY: "loss", DEV_LOSS_KEY: "dev_loss", "reward": "reward"}


def _read_curve(path: Path) -> list[CurvePoint]:
    values_by_step: dict[float | None, dict[str, float]] = {}
    try:
        for entry in _LOG_ADAPTER.validate_json(path.read_bytes()):
            for key, field in _FIELD_BY_LOG_KEY.items():
                if (value := entry.get(key)) is not None and math.isfinite(value):
                    values_by_step.setdefault(entry.get("step"), {})[field] = value
        return [CurvePoint.model_validate({"step": step, **values}) for step, values in values_by_step.items()]
    except ValidationError as error:
        raise InputError(f"{path} is damaged. Repeat the command that created the run.") from error


def show_run(run: Path | str, *, runs_dir: Path | str | None = None) -> RunDetails:
    """Describe a stored run.

    Args:
        run: A directory, a name, or a unique prefix of an identity.
        runs_dir: Where names and identities are looked up. Defaults to `$HARNESS_RUNS_DIR`, or else `runs`.

    Returns:
        The run's state, size and training curves. `harness.load_run(details.directory)` gives its result.

    Raises:
        InputError: If `run` addresses no run or several, or a curve is damaged.
    """
    entry = resolve_run(run, runs_dir)
    details = RunDetails(**dict(entry))
    for path in sorted(entry.directory.glob(f"**/{SYSTEM_DIRECTORY}/*/{TRAINING_LOG_FILE}")):
        if path.with_name(MANIFEST_FILE).exists() and (curve := _read_curve(path)):
            parts = path.parent.relative_to(entry.directory).parts
            details.curves["/".join(part for part in parts if part != SYSTEM_DIRECTORY)] = curve
    return details
