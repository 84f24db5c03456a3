"""The record that a run writes before it trains, by which an unfinished run is recognised."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, Field

from harness.store.result import FORMAT_VERSION, START_FILE, TaskDescription, read_stored_model
from harness.util.files import write_atomically


class RunStart(TaskDescription):
    """What a run is of, and when it was last requested. The other fields have the values of the run's `Result`."""

    format: int = FORMAT_VERSION
    started_at: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    system: str
    recipe: str
    overrides: dict[str, Any]
    seed: int
    trained_on: str
    name: str | None = None
    folds: int | None = None

    def save(self, run_directory: Path) -> None:
        write_atomically(run_directory / START_FILE, self.model_dump_json(indent=1))


def read_run_start(run_directory: Path) -> RunStart | None:
    """Return the start record of `run_directory`, or None for a directory of `harness train` or of version 0.1.0.

    Raises:
        InputError: If the record is damaged.
    """
    path = run_directory / START_FILE
    return read_stored_model(RunStart, path) if path.exists() else None
