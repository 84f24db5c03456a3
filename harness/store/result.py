"""Run directories and result files."""

import codecs
import json
import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, field_validator

from harness.config.secrets import replace_stored_secrets
from harness.errors import InputError
from harness.metrics.outcomes import Outcomes
from harness.metrics.summary import Summary
from harness.records import Mark, Prediction
from harness.registry import get_task_class
from harness.store.prediction_log import PredictionLog
from harness.task import Breakdown, Task
from harness.util.files import read_bytes, write_atomically

FORMAT_VERSION = 1
RESULT_FILE = "result.json"
PREDICTIONS_FILE = "predictions.jsonl"
RUN_METADATA_FILE = "run.json"
START_FILE = "started.json"
COST_FILE = "cost.json"
RESPONSE_CACHE_FILE = "answers.sqlite"
SYSTEM_DIRECTORY = "system"
FOLDS_DIRECTORY = "folds"
STAGE_CACHE_DIRECTORY = ".stages"
_HEADER_BYTES = 1024

StoredModel = TypeVar("StoredModel", bound=BaseModel)


def get_runs_directory(runs_dir: Path | str | None) -> Path:
    """Return `runs_dir`, or else `$HARNESS_RUNS_DIR`, or else `runs`."""
    return Path(runs_dir or os.environ.get("HARNESS_RUNS_DIR") or "runs")


class TaskDescription(BaseModel):
    """The task and split that a stored file is about."""

    task: str
    split: str
    protocol: str | None
    task_type: str | None = None
    """The entry-point name of the task's class. Version 0.1.0 stored none."""
    task_schema: dict[str, Any] | None = None
    """The result of `Task.get_schema`, such as the taxonomy. Version 0.1.0 stored none."""
    task_options: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def from_task(cls, task: Task[Any], split: str) -> "TaskDescription":
        return TaskDescription(
            task=Path(task.name).name,
            split=split,
            protocol=task.protocol,
            task_type=task.task_type,
            task_schema=task.get_schema(),
            task_options=dict(task.options),
        )

    @property
    def task_class(self) -> type[Task[Any]]:
        """The class of the task. It needs no data."""
        return get_task_class(self.task_type or self.task)


class Scores(TaskDescription, Summary):
    """The scores of predictions on one split."""

    data_fingerprint: str
    marks: dict[str, str] = Field(default_factory=dict)
    references: dict[str, dict[str, float | None]] = Field(default_factory=dict)
    mistakes: dict[str, int] = Field(default_factory=dict)
    breakdown: Breakdown = Field(default_factory=dict)
    outcomes: Outcomes | None = None


class Leakage(BaseModel):
    removed: int
    removed_by_source: dict[str, int]
    overlap: int


class Latency(BaseModel):
    """Percentiles of the time from one input to its prediction, with the model already loaded."""

    requests: int
    p50_ms: float
    p95_ms: float


class Provenance(BaseModel):
    """The fields that a result shares with the metadata of its trained system."""

    format: int = FORMAT_VERSION
    system: str
    recipe: str
    overrides: dict[str, Any]
    settings: dict[str, Any]
    seed: int
    trained_on: str
    fingerprints: dict[str, str]
    marks: dict[str, str] = Field(default_factory=dict)
    hardware: dict[str, Any] = Field(default_factory=dict)

    _replace_secrets = field_validator("settings", "overrides", mode="before")(replace_stored_secrets)


# The fields of the last base are serialised first. Version 0.1.0 recognises a result by its first key, `n`.
class Result(Provenance, Scores):
    """A run's settings, metrics and outcomes. It contains no dataset text."""

    identity: str
    versions: dict[str, str]
    training: dict[str, Any]
    leakage: Leakage
    parameters: int = 0
    seconds: dict[str, float]
    tokens: dict[str, int]
    statuses: dict[str, int]
    truncated: int
    latency: Latency | None = None
    name: str | None = None
    """The user's name for the run. It is not part of the identity."""
    folds: int | None = None
    """The number of folds, if the predictions are pooled out-of-fold predictions."""

    def save(self, run_directory: Path) -> None:
        write_atomically(run_directory / RESULT_FILE, self.model_dump_json() + "\n")

    @property
    def complete(self) -> bool:
        return Mark.INCOMPLETE not in self.marks

    @property
    def leaked(self) -> bool:
        return Mark.LEAKED in self.marks


def read_stored_model(model: type[StoredModel], path: Path) -> StoredModel:
    """Read the JSON file at `path` as `model`. Raise `InputError` if it is corrupt or has a newer format."""
    try:
        values = json.loads(read_bytes(path))
        if values["format"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {values['format']}; this version reads {FORMAT_VERSION}. Upgrade toxicity-harness."
            )
        return model.model_validate(values)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or was not written by the harness.") from error


@dataclass(frozen=True)
class Run:
    """A scored run.

    Attributes:
        folder: The run directory.
        result: The content of its result file.
    """

    folder: Path
    result: Result

    @property
    def metrics(self) -> dict[str, float | None]:
        """The metrics by name. An undefined metric is None, and an incomplete run has none."""
        return self.result.metrics

    def predictions(self) -> dict[str, Prediction[Any]]:
        """Read the run's predictions.

        Returns:
            The predictions by example id. Empty if `folder` has no prediction file.

        Raises:
            InputError: If the run's task is not installed.
        """
        return PredictionLog(self.folder / PREDICTIONS_FILE, self.result.task_class.record_type).read()


def is_run(path: Path) -> bool:
    """Return whether `path` is a directory or a result file: a JSON object with the keys `format` and `identity`."""
    if not path.is_file():
        return path.is_dir()
    if path.suffix != ".json" or not _may_be_result(path):
        return False
    try:
        values = json.loads(read_bytes(path))
    except (ValueError, RecursionError):
        return False
    return isinstance(values.get("format"), int) and "identity" in values


def _may_be_result(path: Path) -> bool:
    """Scan the bytes of the file for the keys of a result, which avoids parsing a large prediction file."""
    with path.open("rb") as file:
        if not file.read(_HEADER_BYTES).removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return all(content.rfind(key) >= 0 for key in (b'"identity"', b'"format"'))


def load_run(path: Path | str) -> Run:
    """Load a scored run.

    Args:
        path: A run directory, or a result file.

    Returns:
        The run. For a result file, `folder` is the file's directory.

    Raises:
        InputError: If the result file is missing or corrupt, or has a newer format.
    """
    path = Path(path)
    if path.is_dir():
        if not (path / RESULT_FILE).exists():
            raise InputError(
                f"{path} has no {RESULT_FILE}: it is not a finished run. Use `harness run` to create or resume it."
            )
        path /= RESULT_FILE
    return Run(path.parent, read_stored_model(Result, path))
