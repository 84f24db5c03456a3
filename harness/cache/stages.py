"""The cache of training stages. A stage is a directory that is built once per key."""

import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from harness.cache.fingerprints import compute_digest, compute_directory_digest
from harness.util.console import logger
from harness.util.files import link_tree, lock_directory, read_json, write_json

MANIFEST_FILE = "stage.json"
PARTIAL_SUFFIX = ".part"
"""Ends the name of a stage directory that is being built, or whose build was interrupted."""
_CLOCK_FILE = "clock.json"


class _Manifest(BaseModel, strict=True):
    seconds: float
    digest: str


def is_intact(directory: Path) -> bool:
    """Return whether `directory` has a valid manifest, and its files match the digest in it."""
    try:
        manifest = _Manifest.model_validate_json((directory / MANIFEST_FILE).read_bytes())
        return compute_directory_digest(directory, excluded_file=MANIFEST_FILE) == manifest.digest
    except (OSError, ValueError):
        return False


def write_manifest(directory: Path, seconds: float) -> None:
    """Record the digest of the files in `directory`, and the `seconds` that building them took."""
    write_json(directory / MANIFEST_FILE, {"seconds": seconds, "digest": compute_directory_digest(directory)})


class StageCache:
    """Stage directories in `cache_directory`, keyed by name, by `shared_key` and by the key of each stage."""

    def __init__(self, cache_directory: Path, shared_key: Any) -> None:
        self._cache_directory, self._shared_key = cache_directory, shared_key
        self._reused_seconds = 0.0

    def build(
        self, name: str, key: Any, build_stage: Callable[[Path], None], target_directory: Path, resume: bool = True
    ) -> Path:
        """Link the stage's files into `target_directory` and return it. Call `build_stage` on a cache miss.

        With `resume`, `build_stage` receives the partial output of an interrupted attempt.
        """
        stage_directory = self._cache_directory / f"{name}-{compute_digest([self._shared_key, key])}"
        with lock_directory(stage_directory):
            if is_intact(stage_directory):
                logger.info(f"Reusing the stage '{name}'.")
                self._reused_seconds += read_json(stage_directory / MANIFEST_FILE)["seconds"]
            else:
                partial_directory = stage_directory.with_name(f"{stage_directory.name}{PARTIAL_SUFFIX}")
                if not resume or (partial_directory / MANIFEST_FILE).exists():
                    shutil.rmtree(partial_directory, ignore_errors=True)
                self._build_with_manifest(partial_directory, build_stage)
                shutil.rmtree(stage_directory, ignore_errors=True)
                partial_directory.rename(stage_directory)
            link_tree(stage_directory, target_directory)
        return target_directory

    def _build_with_manifest(self, directory: Path, build_stage: Callable[[Path], None]) -> None:
        # The recorded time is the total cost, so it includes cached nested stages and the work of interrupted attempts.
        clock_path, previous_seconds = directory / _CLOCK_FILE, 0.0
        with suppress(OSError, TypeError, ValueError):
            last_write_time = max(path.stat().st_mtime for path in directory.rglob("*"))
            previous_seconds = read_json(clock_path) + last_write_time - clock_path.stat().st_mtime
        write_json(clock_path, previous_seconds)
        start_time, initial_reused_seconds = time.monotonic(), self._reused_seconds
        self._reused_seconds += previous_seconds
        build_stage(directory)
        clock_path.unlink()
        seconds = time.monotonic() - start_time + self._reused_seconds - initial_reused_seconds
        write_manifest(directory, seconds)
