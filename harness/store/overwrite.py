"""The check that a command overwrites neither its inputs nor the files of a run."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from harness.errors import InputError
from harness.store.result import (
    COST_FILE,
    FOLDS_DIRECTORY,
    PREDICTIONS_FILE,
    RESPONSE_CACHE_FILE,
    RESULT_FILE,
    RUN_METADATA_FILE,
    STAGE_CACHE_DIRECTORY,
    START_FILE,
    SYSTEM_DIRECTORY,
    is_run,
)

RUN_ENTRIES = frozenset(
    {COST_FILE, PREDICTIONS_FILE, RESPONSE_CACHE_FILE, RESULT_FILE, RUN_METADATA_FILE, START_FILE}
    | {FOLDS_DIRECTORY, SYSTEM_DIRECTORY}
)
_RUNS_DIRECTORY_ENTRIES = frozenset({RESPONSE_CACHE_FILE, STAGE_CACHE_DIRECTORY})


def check_outputs(outputs: Iterable[Path | str | None], inputs: Iterable[Path | str | None]) -> None:
    """Check, before any work, that writing `outputs` destroys nothing that the command or a run depends on.

    Args:
        outputs: The files that the command will write or append to. None values are skipped.
        inputs: The files and run directories that it reads, including those of `Task.list_files`. None values are
            skipped, and a name that is not a path, such as that of a built-in task, has no effect.

    Raises:
        InputError: If an output is an input (also through a symbolic or hard link), another output, a stored result,
            or one of the files that the harness keeps in any run directory.
    """
    input_files = [file for path in inputs if path for file in _list_files(Path(path))]
    outputs_by_key: dict[str, Path] = {}
    for output in (Path(path) for path in outputs if path):
        # Case is ignored, because two new files that differ only in case are one file on macOS and Windows.
        real_path = Path(os.path.realpath(output))
        key = str(real_path).casefold()
        if key in outputs_by_key or any(_is_same_file(output, other) for other in outputs_by_key.values()):
            raise InputError(f"{output} is given for two outputs. Choose another name for one.")
        outputs_by_key[key] = output
        if owner := _find_owning_directory(real_path) or _find_owning_directory(output.absolute()):
            raise InputError(f"{output} would overwrite the run files in {owner}. Choose another name.")
        for path in input_files:
            if _is_same_file(output, path):
                raise InputError(f"{output} would overwrite the input {path}. Choose another name.")
        if output.is_file() and is_run(output):
            raise InputError(f"{output} would overwrite a stored result. Choose another name.")


def _is_same_file(a: Path, b: Path) -> bool:
    return a.exists() and b.exists() and a.samefile(b)


def _is_run_directory(directory: Path) -> bool:
    markers = (START_FILE, f"{SYSTEM_DIRECTORY}/trained.json")
    return any((directory / marker).is_file() for marker in markers) or is_run(directory / RESULT_FILE)


def _list_files(path: Path) -> Iterator[Path]:
    """Yield `path`, and the harness's files in it if it is a run directory."""
    yield path
    if path.is_dir() and _is_run_directory(path):
        yield from (path / name for name in RUN_ENTRIES)
        yield from (path / SYSTEM_DIRECTORY).rglob("*")


def _find_owning_directory(path: Path) -> Path | None:
    """Return the run directory, or the directory of runs, that reserves `path` or one of its parents."""
    for entry in (path, *path.parents):
        name, directory = entry.name.casefold(), entry.parent
        if name in RUN_ENTRIES and _is_run_directory(directory):
            return directory
        if name in _RUNS_DIRECTORY_ENTRIES and (directory / STAGE_CACHE_DIRECTORY).is_dir():
            return directory
    return None
