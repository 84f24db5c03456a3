"""Timing functions and the benchmark result type."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

Output = TypeVar("Output")


@dataclass(frozen=True)
class BenchmarkResult:
    workload: str
    reference: str
    """The name of the reference implementation."""
    harness_cost: float
    reference_cost: float
    target_speedup: float
    agreement: str
    """A description of how closely the two outputs agree."""
    outputs_agree: bool | None
    """None if the outputs are not compared."""
    unit: str = "s"

    @property
    def speedup(self) -> float:
        return self.reference_cost / self.harness_cost


def time_call(function: Callable[[], Output], repeat_count: int = 1) -> tuple[float, Output]:
    """Call `function` `repeat_count` times. Return the minimum duration in seconds and the last output."""
    durations = []
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        output = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), output


def time_best_batch_size(function: Callable[[int], Output], batch_sizes: tuple[int, ...]) -> tuple[float, Output, int]:
    """Call `function` with each of `batch_sizes`. Return the seconds, output and batch size of the fastest call."""
    trials = [(*time_call(partial(function, batch_size)), batch_size) for batch_size in batch_sizes]
    return min(trials, key=lambda trial: trial[0])
