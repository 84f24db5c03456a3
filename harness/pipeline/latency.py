"""The latency of single requests."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from harness.errors import EngineError
from harness.records import Input, Status
from harness.store.result import Latency
from harness.system import System
from harness.util.console import logger, redirect_stdout_to_stderr, track_progress


def summarise_latency(durations_seconds: Sequence[float]) -> Latency:
    p50_seconds, p95_seconds = np.percentile(durations_seconds, [50, 95])
    return Latency(requests=len(durations_seconds), p50_ms=1000 * p50_seconds, p95_ms=1000 * p95_seconds)


def measure_latency(system: System[Any, Any], inputs: Sequence[Input], request_count: int) -> Latency:
    """Time `request_count` evenly spaced `inputs`, one per call, after an untimed call that loads the model.

    `system` must have no response cache, and `request_count` must be at most the number of `inputs`.

    Raises:
        EngineError: If a request fails.
    """
    logger.warning(
        f"Measuring latency with {request_count + 1:,} more requests, including one warm-up. "
        "They bypass the response cache, so a paid server bills them again."
    )
    sample = [inputs[index * len(inputs) // request_count] for index in range(request_count)]
    durations_seconds = []
    with track_progress("Measuring latency", request_count + 1) as advance, redirect_stdout_to_stderr():
        for item in (inputs[-1], *sample):
            start_time = time.perf_counter()
            (prediction,) = system.predict([item])
            durations_seconds.append(time.perf_counter() - start_time)
            if prediction.status is Status.ERROR:
                raise EngineError(f"the latency request for example {item.id} failed: {prediction.raw}")
            advance(1)
    return summarise_latency(durations_seconds[1:])
