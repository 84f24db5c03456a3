"""Deletion of runs, and of the cached stages that no run uses.

A run uses a stage if it holds a copy of the stage's manifest, which is true of every format and of copied runs too.
"""

import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import Timeout
from pydantic import BaseModel, Field

from harness.cache.stages import MANIFEST_FILE, PARTIAL_SUFFIX
from harness.errors import InputError
from harness.pipeline.management.disk_usage import compute_exclusive_size
from harness.pipeline.management.inventory import RECORD_TYPES, read_run_entries, read_run_entry, resolve_run
from harness.store.overwrite import RUN_ENTRIES
from harness.store.result import FOLDS_DIRECTORY, RESPONSE_CACHE_FILE, STAGE_CACHE_DIRECTORY, get_runs_directory
from harness.util.files import lock_directory

_STAGE_NAME_PATTERN = re.compile(rf".+-[0-9a-f]{{16}}({re.escape(PARTIAL_SUFFIX)})?")
_TEMPORARY_FILE_PATTERN = re.compile(rf"\.({'|'.join(map(re.escape, RUN_ENTRIES))})\.[0-9a-f]{{8}}\.part")
"""What a process that is killed in `write_atomically` leaves."""


class Deletion(BaseModel):
    """What was deleted, or what a dry run would delete.

    Attributes:
        runs: The run directories.
        stages: The directories in the stage cache.
        freed_bytes: The size of the deleted files that have no other hard link.
        kept: The reason for each path that was left in place.
    """

    runs: list[Path] = Field(default_factory=list)
    stages: list[Path] = Field(default_factory=list)
    freed_bytes: int = 0
    kept: dict[Path, str] = Field(default_factory=dict)
    dry_run: bool = False


def _read_manifests(directories: Iterable[Path]) -> set[bytes]:
    manifests = set()
    for directory in directories:
        with suppress(FileNotFoundError):  # A running command replaces its directories.
            for path in directory.rglob(MANIFEST_FILE):
                manifests.add(path.read_bytes())
    return manifests


def _read_stage_manifest(stage: Path) -> bytes | None:
    path = stage / MANIFEST_FILE
    return path.read_bytes() if path.is_file() else None


def _list_stages(runs_directory: Path) -> list[Path]:
    paths = sorted((runs_directory / STAGE_CACHE_DIRECTORY).glob("*/"))
    return [path for path in paths if _STAGE_NAME_PATTERN.fullmatch(path.name) and not path.is_symlink()]


class _DeletionPlan:
    """Selects directories to delete, and holds their locks in `locks` so that no other process starts to use them."""

    def __init__(self, locks: ExitStack, dry_run: bool) -> None:
        self._locks, self._locked_directories = locks, set[Path]()
        self.report = Deletion(dry_run=dry_run)

    def acquire_lock(self, directory: Path) -> bool:
        """Lock `directory`, or record that another process has locked it and return False."""
        lock_target = directory.with_name(directory.name.removesuffix(PARTIAL_SUFFIX))
        if lock_target not in self._locked_directories:
            try:
                self._locks.enter_context(lock_directory(lock_target, blocking=False))
            except Timeout:
                self.report.kept[directory] = "another process is using it"
                return False
            self._locked_directories.add(lock_target)
        return True

    def add_unused_stages(self, runs_directory: Path, candidates: Sequence[Path]) -> None:
        """Select the `candidates` that no remaining directory and no remaining partial stage uses."""
        if not candidates:
            return
        users = [
            *(path for path in runs_directory.glob("*/") if path.name != STAGE_CACHE_DIRECTORY),
            *(stage for stage in _list_stages(runs_directory) if stage.suffix == PARTIAL_SUFFIX),
        ]
        deleted = {*self.report.runs, *self.report.stages}
        used_manifests = _read_manifests(user for user in users if user.resolve() not in deleted)
        self.report.stages += [
            stage
            for stage in candidates
            if _read_stage_manifest(stage) not in used_manifests and self.acquire_lock(stage)
        ]

    def _select_run_files(self, directory: Path) -> Iterator[Path]:
        """Yield the harness's files in a run and in its folds, and record the other files as kept."""
        # The records go last, so that an interrupted deletion leaves a run that can be deleted again.
        for path in sorted(directory.iterdir(), key=lambda path: path.name in RECORD_TYPES):
            is_fold = path.name == FOLDS_DIRECTORY or (directory.name == FOLDS_DIRECTORY and path.name.isdigit())
            if path.name.startswith(RESPONSE_CACHE_FILE):
                self.report.kept[path] = "it caches a server's responses"
            elif is_fold and path.is_dir() and not path.is_symlink():
                yield from self._select_run_files(path)
            elif path.name in RUN_ENTRIES or _TEMPORARY_FILE_PATTERN.fullmatch(path.name):
                yield path
            else:
                self.report.kept[path] = "it is not a file of the run"

    def execute_plan(self) -> Deletion:
        paths = [*self.report.stages, *(path for run in self.report.runs for path in self._select_run_files(run))]
        self.report.freed_bytes = compute_exclusive_size(paths)
        if not self.report.dry_run:
            for path in paths:
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
            for run in self.report.runs:
                for directory in (*run.glob(f"{FOLDS_DIRECTORY}/*"), run / FOLDS_DIRECTORY, run):
                    with suppress(OSError):  # It does not exist, or holds a kept file.
                        directory.rmdir()
        return self.report


def delete_runs(
    runs: Path | str | Sequence[Path | str], *, dry_run: bool = False, runs_dir: Path | str | None = None
) -> Deletion:
    """Delete runs, and the cached stages that only they use. Response caches and a user's own files remain.

    Args:
        runs: One or more runs, each a directory, a name, or a unique prefix of an identity.
        dry_run: Whether to only report what would be deleted.
        runs_dir: Where names and identities are looked up. Defaults to `$HARNESS_RUNS_DIR`, or else `runs`.

    Returns:
        What was deleted and what was kept.

    Raises:
        InputError: If one of `runs` addresses no run, several runs, or a run that another process has locked.
            Nothing is deleted then.
    """
    references = [runs] if isinstance(runs, str | Path) else runs
    directories = list(dict.fromkeys(resolve_run(reference, runs_dir).directory.resolve() for reference in references))
    with ExitStack() as locks:
        plan = _DeletionPlan(locks, dry_run)
        for directory in directories:
            if directory.parent.name == FOLDS_DIRECTORY and read_run_entry(directory.parents[1]):
                raise InputError(f"{directory} is one fold of a run. Delete the whole run, {directory.parents[1]}.")
            if not plan.acquire_lock(directory):
                raise InputError(f"another process is using {directory}. Wait for it to finish, or stop it.")
        plan.report.runs = directories
        manifests = _read_manifests(directories)
        for runs_directory in dict.fromkeys(directory.parent for directory in directories):
            stages = [stage for stage in _list_stages(runs_directory) if _read_stage_manifest(stage) in manifests]
            plan.add_unused_stages(runs_directory, stages)
        return plan.execute_plan()


def prune_runs(*, unfinished: bool = False, dry_run: bool = False, runs_dir: Path | str | None = None) -> Deletion:
    """Delete the cached stages that no run uses. Whatever another process has locked remains.

    Args:
        unfinished: Whether to delete resumable work too: unfinished runs, and partial stages with their checkpoints.
        dry_run: Whether to only report what would be deleted.
        runs_dir: The parent of the run directories. Defaults to `$HARNESS_RUNS_DIR`, or else `runs`.

    Returns:
        What was deleted and what was kept.
    """
    runs_directory = get_runs_directory(runs_dir).resolve()
    stages = _list_stages(runs_directory)
    partial_stages = [stage for stage in stages if stage.suffix == PARTIAL_SUFFIX]
    entries = [entry for entry in read_run_entries(runs_directory) if not entry.directory.is_symlink()]
    unfinished_runs = [entry.directory for entry in entries if entry.state == "unfinished"]
    with ExitStack() as locks:
        plan = _DeletionPlan(locks, dry_run)
        if unfinished:
            plan.report.runs = [run for run in unfinished_runs if plan.acquire_lock(run) and not _has_score(run)]
            plan.report.stages = [stage for stage in partial_stages if plan.acquire_lock(stage) and stage.exists()]
        else:
            plan.report.kept = dict.fromkeys(
                [*unfinished_runs, *partial_stages], "it can be resumed (see --unfinished)"
            )
        plan.add_unused_stages(runs_directory, [stage for stage in stages if stage not in partial_stages])
        return plan.execute_plan()


def _has_score(run: Path) -> bool:
    """Return whether `run` has a score, which another process may have added before the lock was acquired."""
    entry = read_run_entry(run)
    return entry is not None and entry.score is not None
