"""Resumable execution of many small jobs, such as model calls."""

import json
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from harness.cache.fingerprints import compute_digest
from harness.cache.jsonl_log import JsonlLog
from harness.util.console import track_progress

Job = TypeVar("Job")
_JOB_BATCH_SIZE = 32


def run_cached_jobs(
    path: Path, title: str, jobs: Sequence[Job], key: Any, run_batch: Callable[[Sequence[Job]], Sequence[Any]]
) -> list[Any]:
    """Return the result of each job, calling `run_batch` only for the jobs that are not yet in the log at `path`.

    Results must be JSON values. They are logged after each batch, under a digest of `key` and the job.
    """
    log: JsonlLog[tuple[str, Any]] = JsonlLog(path, _serialize_entry, _parse_entry, itemgetter(0))
    results = dict(log.recover().values())
    job_keys = [compute_digest([key, job]) for job in jobs]
    pending_indices = [index for index, job_key in enumerate(job_keys) if job_key not in results]
    with track_progress(title, len(jobs), len(jobs) - len(pending_indices)) as advance:
        for start in range(0, len(pending_indices), _JOB_BATCH_SIZE):
            indices = pending_indices[start : start + _JOB_BATCH_SIZE]
            batch_results = run_batch([jobs[index] for index in indices])
            entries = list(zip((job_keys[index] for index in indices), batch_results, strict=True))
            log.append(entries)
            results.update(entries)
            advance(len(indices))
    return [results[job_key] for job_key in job_keys]


def _serialize_entry(entry: tuple[str, Any]) -> bytes:
    return json.dumps(entry, ensure_ascii=False).encode()


def _parse_entry(line: bytes) -> tuple[str, Any]:
    job_key, result = json.loads(line)
    return job_key, result
