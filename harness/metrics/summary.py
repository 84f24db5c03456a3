"""Point estimates and 95% intervals of any task's metrics, overall and per slice."""

from collections import defaultdict

import numpy as np
from pydantic import BaseModel

from harness.metrics.outcomes import MetricDefinition, MetricFunction, OutcomeMatrix, Outcomes
from harness.metrics.resampling import Resampler, compute_interval
from harness.util.arrays import Floats

INTERVAL_METHOD = "bounded_bayesian_bootstrap"


class Estimates(BaseModel):
    n: int = 0
    metrics: dict[str, float | None] = {}
    """None where a metric is undefined."""
    intervals: dict[str, tuple[float, float] | None] = {}
    """None where a metric is undefined or has no valid interval."""


class Summary(Estimates):
    slices: dict[str, dict[str, Estimates]] = {}
    interval_method: str = "percentile_bootstrap"
    """The default is the method of version 0.1.0, whose intervals must be recomputed before they are shown."""

    def get_estimates(self, metric: str) -> Estimates:
        """Return the estimates that hold `metric`, a name or `table/row/name`. They are empty for an unknown slice."""
        slice_key, _ = parse_metric_path(metric)
        return self.slices.get(slice_key[0], {}).get(slice_key[1], Estimates()) if slice_key else self

    def get_value(self, metric: str) -> float | None:
        """Return the value of `metric`, a name or `table/row/name`, or None if it is missing or undefined."""
        return self.get_estimates(metric).metrics.get(parse_metric_path(metric)[1])


def parse_metric_path(metric: str) -> tuple[tuple[str, str] | None, str]:
    """Split `table/row/name` into the slice key and the metric name. The key is None for an overall metric."""
    *slice_path, name = metric.split("/")
    return ((slice_path[0], "/".join(slice_path[1:])) if slice_path else None), name


def nan_to_none(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def compute_point_estimates(metric_function: MetricFunction, matrix: OutcomeMatrix) -> dict[str, float | None]:
    unit_weights = np.ones((1, len(matrix.counts)))
    return {name: nan_to_none(values[0]) for name, values in metric_function(matrix, unit_weights).items()}


def compute_metric_values(outcomes: Outcomes, task: MetricDefinition) -> dict[str, float | None]:
    """Return the value of every metric without intervals. That of a slice is named `table/row/name`."""
    matrix = outcomes.to_matrix(Resampler([outcomes], task).count_names)
    values = _compute_values_and_sizes(outcomes, matrix, task)
    return {metric: value for metric, value in values.items() if parse_metric_path(metric)[1] != "n"}


def _compute_values_and_sizes(
    outcomes: Outcomes, matrix: OutcomeMatrix, task: MetricDefinition
) -> dict[str, float | None]:
    values = compute_point_estimates(task.metrics, matrix)
    for (table, row), indices in outcomes.get_slice_indices().items():
        slice_values = {"n": len(indices), **compute_point_estimates(task.slice_metrics, matrix.take(indices))}
        values |= {f"{table}/{row}/{name}": value for name, value in slice_values.items()}
    return values


def compute_summary(outcomes: Outcomes, task: MetricDefinition) -> Summary:
    """Estimate every metric and its interval, overall and per slice.

    A metric named `table/row/name` is stored under `slices[table][row]`, and `table/row/n` sets that row's size.
    """
    resampler = Resampler([outcomes], task)
    matrix = outcomes.to_matrix(resampler.count_names)
    summary = Summary(n=len(outcomes.ids), interval_method=INTERVAL_METHOD)
    values = _compute_values_and_sizes(outcomes, matrix, task)
    samples = [("", task.metrics, resampler.build_sample(matrix))] if resampler.supports_intervals() else []
    for (table, row), indices in outcomes.get_slice_indices().items():
        if resampler.supports_intervals(indices):
            samples.append((f"{table}/{row}/", task.slice_metrics, resampler.build_sample(matrix, indices)))

    blocks_by_metric: dict[str, list[Floats]] = defaultdict(list)
    for weights in resampler.generate_weights():
        for prefix, metric_function, sample in samples:
            for name, replicates in sample.compute_replicates(metric_function, weights).items():
                if values.get(prefix + name) is not None and not task.is_biased(name):
                    blocks_by_metric[prefix + name].append(replicates)

    for metric, value in values.items():
        slice_key, name = parse_metric_path(metric)
        estimates: Estimates = summary
        if slice_key:
            estimates = summary.slices.setdefault(slice_key[0], {}).setdefault(slice_key[1], Estimates())
        if name == "n":
            estimates.n = int(value or 0)
        else:
            blocks = blocks_by_metric.get(metric)
            estimates.metrics[name] = value
            estimates.intervals[name] = compute_interval(np.hstack(blocks)) if blocks else None
    return summary
