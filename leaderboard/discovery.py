"""The runs under the paths that a command receives."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness.errors import InputError
from harness.store.result import RESULT_FILE, START_FILE, Result, Run, load_run
from harness.store.run_start import RunStart, read_run_start
from harness.util.console import logger
from harness.util.files import read_bytes


class RunAttempt(NamedTuple):
    """A run that was started, and may not have finished."""

    name: str
    """The system, recipe, task, split and seed, by which the gate matches runs."""
    path: Path
    recency: tuple[bool, float]
    """Whether the run has a start record, which version 0.1.0 did not write, and its start or modification time."""
    result: Result | None


def _is_runs_directory(path: Path) -> bool:
    return path.is_dir() and not (path / RESULT_FILE).exists() and not (path / START_FILE).exists()


def _is_other_json(path: Path) -> bool:
    """Return whether `path` is valid JSON but not a result, as a baseline or a prediction file is."""
    with suppress(ValueError, RecursionError):
        values = json.loads(read_bytes(path))
        return not isinstance(values, dict) or "identity" not in values
    return False


def _load_result_files(directory: Path) -> Iterator[tuple[Path, Run]]:
    """Yield the result files directly in `directory`. A damaged one raises `InputError`."""
    for path in sorted(directory.glob("[!.]*.json")):
        try:
            yield path, load_run(path)
        except InputError:
            if not _is_other_json(path):
                raise


def find_runs(paths: Sequence[Path]) -> dict[Path, Run]:
    """Load the finished runs in `paths`, by path. Each is a result file, a run directory, or a directory of either."""
    runs_by_path: dict[Path, Run] = {}
    for path in paths:
        if _is_runs_directory(path):
            runs_by_path.update(_load_result_files(path))
            runs_by_path |= {file.parent: load_run(file) for file in sorted(path.glob(f"*/{RESULT_FILE}"))}
        else:
            runs_by_path[path] = load_run(path)
    return runs_by_path


def _format_name(run: Result | RunStart) -> str:
    return f"{run.system} {run.recipe} {run.task} {run.split} seed {run.seed}"


def _describe_attempt(path: Path, result: Result | None) -> RunAttempt | None:
    if start := read_run_start(path):
        return RunAttempt(_format_name(start), path, (True, start.started_at.timestamp()), result)
    if result:
        modification_time = (path / RESULT_FILE if path.is_dir() else path).stat().st_mtime
        return RunAttempt(_format_name(result), path, (False, modification_time), result)
    return None


def _list_attempts(path: Path) -> Iterator[RunAttempt]:
    is_unfinished = (path / START_FILE).exists() and not (path / RESULT_FILE).exists()
    results_by_path = {} if is_unfinished else {key: run.result for key, run in find_runs([path]).items()}
    directories = sorted(filter(Path.is_dir, path.iterdir())) if _is_runs_directory(path) else [path]
    for run_path in dict.fromkeys([*results_by_path, *directories]):
        if attempt := _describe_attempt(run_path, results_by_path.get(run_path)):
            yield attempt
            continue
        # An unfinished run of version 0.1.0 has only its directory name, which differs from a sibling's in the digest.
        for sibling, result in results_by_path.items():
            if sibling.name.rpartition("-")[0] == run_path.name.rpartition("-")[0] != "":
                yield RunAttempt(_format_name(result), run_path, (False, run_path.stat().st_mtime), None)


def find_newest_attempts(paths: Sequence[Path]) -> list[RunAttempt]:
    """Return one attempt per name. Within a directory of runs, it is the newest, whether or not it finished.

    Raises:
        InputError: If two of `paths` give different runs with one name, or a run is damaged.
    """
    attempts_by_name: dict[str, RunAttempt] = {}
    for path in paths:
        attempts = sorted(_list_attempts(path), key=lambda attempt: attempt.recency)
        for name, newest in sorted({attempt.name: attempt for attempt in attempts}.items()):
            if (attempt_count := sum(attempt.name == name for attempt in attempts)) > 1:
                logger.info(f"Using {newest.path}, the newest of {attempt_count} runs of '{name}'.")
            other = attempts_by_name.setdefault(name, newest)
            if other.result != newest.result:
                raise InputError(f"two runs have the name '{name}': {other.path} and {newest.path}. Pass only one.")
    return list(attempts_by_name.values())
