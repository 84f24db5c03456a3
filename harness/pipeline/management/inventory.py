"""The runs in a runs directory, and the resolution of a reference to one of them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from harness.errors import InputError
from harness.pipeline.management.disk_usage import compute_size
from harness.store.result import (
    PREDICTIONS_FILE,
    RESULT_FILE,
    RUN_METADATA_FILE,
    STAGE_CACHE_DIRECTORY,
    START_FILE,
    Result,
    get_runs_directory,
    read_stored_model,
)
from harness.store.run_start import RunStart
from harness.store.trained_system import SystemMetadata
from harness.util.files import is_locked

RECORD_TYPES: dict[str, type[Result | RunStart | SystemMetadata]] = {
    RESULT_FILE: Result,
    START_FILE: RunStart,
    RUN_METADATA_FILE: SystemMetadata,
}
"""The files by which a run is recognised, from the most informative to the least."""
_MIN_PREFIX_LENGTH = 4
_IDENTITY_SUFFIX_PATTERN = re.compile(r"-([0-9a-f]{10})$")


class RunEntry(BaseModel):
    """A stored run.

    Attributes:
        identity: The run's identity. Without a result, it is the prefix that ends the directory's name.
        state: `finished`; `trained`, without a score; `unfinished`, which the same command resumes; or `running`.
        size_bytes: The size of its files, including those that it shares with stages and other runs.
    """

    directory: Path
    name: str | None
    identity: str
    state: Literal["finished", "trained", "unfinished", "running"]
    system: str
    recipe: str
    task: str
    split: str | None
    seed: int
    score: float | None
    modified_at: datetime
    size_bytes: int


class RunListing(BaseModel):
    """The content of a runs directory. Each size counts a file with several hard links once.

    Attributes:
        runs: The runs, from the oldest to the newest.
        total_bytes: The size of the runs and the stage cache together.
    """

    runs: list[RunEntry]
    total_bytes: int


def _read_record(directory: Path) -> tuple[Result | RunStart | SystemMetadata, Path] | None:
    for file_name, record_type in RECORD_TYPES.items():
        with suppress(InputError):
            return read_stored_model(record_type, directory / file_name), directory / file_name
    return None


def read_run_entry(directory: Path) -> RunEntry | None:
    """Describe the run in `directory`. Return None for an export, and for anything else that is not a readable run."""
    if not (stored := _read_record(directory)):
        return None
    record, path = stored
    state: Literal["finished", "trained", "unfinished"]
    if isinstance(record, SystemMetadata):
        if record.is_export:
            return None
        # Version 0.1.0 wrote no start record, so only its predictions distinguish an unfinished run.
        state = "unfinished" if (directory / PREDICTIONS_FILE).exists() else "trained"
        name, task, split = None, record.trained_on, None
    else:
        state = "finished" if isinstance(record, Result) and record.complete else "unfinished"
        name, task, split = record.name, record.task, record.split
    suffix = _IDENTITY_SUFFIX_PATTERN.search(directory.resolve().name)
    return RunEntry(
        **record.model_dump(include={"system", "recipe", "seed"}),
        directory=directory,
        name=name,
        identity=record.identity if isinstance(record, Result) else suffix[1] if suffix else "",
        state="running" if is_locked(directory.resolve()) else state,
        task=task,
        split=split,
        score=record.metrics.get("score") if isinstance(record, Result) else None,
        modified_at=datetime.fromtimestamp(path.stat().st_mtime, UTC),
        size_bytes=compute_size([directory]),
    )


def read_run_entries(runs_directory: Path) -> list[RunEntry]:
    entries = filter(None, map(read_run_entry, sorted(runs_directory.glob("*/"))))
    return sorted(entries, key=lambda entry: entry.modified_at)


def list_runs(*, runs_dir: Path | str | None = None) -> RunListing:
    """List the stored runs.

    Args:
        runs_dir: The parent of the run directories. Defaults to `$HARNESS_RUNS_DIR`, or else `runs`.

    Returns:
        The runs and their total size. A directory that does not exist has no runs.
    """
    runs_directory = get_runs_directory(runs_dir)
    entries = read_run_entries(runs_directory)
    directories = [runs_directory / STAGE_CACHE_DIRECTORY, *(entry.directory for entry in entries)]
    return RunListing(runs=entries, total_bytes=compute_size(directories))


def select_matches(reference: str, entries: Sequence[RunEntry]) -> list[RunEntry]:
    """Return the `entries` that are named `reference`, or else those whose identity starts with it."""
    if matches := [entry for entry in entries if reference in (entry.name, entry.directory.name)]:
        return matches
    if len(reference) < _MIN_PREFIX_LENGTH:
        return []
    return [entry for entry in entries if entry.identity.startswith(reference)]


def resolve_run(reference: Path | str, runs_dir: Path | str | None) -> RunEntry:
    """Return the run that `reference` addresses: a directory, a name, or a unique prefix of an identity.

    Raises:
        InputError: If it addresses no run, or several.
    """
    runs_directory = get_runs_directory(runs_dir)
    if reference and (entry := read_run_entry(Path(reference))):
        return entry
    matches = select_matches(str(reference), read_run_entries(runs_directory))
    if not matches:
        raise InputError(
            f"'{reference}' is not a run directory, and no run in {runs_directory} has it as its name or as the first "
            f"{_MIN_PREFIX_LENGTH} or more characters of its identity. See `harness runs list`."
        )
    if len(matches) > 1:
        directories = ", ".join(str(entry.directory) for entry in matches)
        raise InputError(f"'{reference}' matches {len(matches)} runs. Specify one of: {directories}.")
    return matches[0]
