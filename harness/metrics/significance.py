"""Paired comparisons of one metric between systems that were scored on the same examples."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from math import lcm

import numpy as np
from pydantic import BaseModel

from harness.metrics.outcomes import MetricDefinition, OutcomeMatrix, Outcomes
from harness.metrics.resampling import MAX_WEIGHTS_PER_BLOCK, SIGNIFICANCE_LEVEL, Resampler, compute_interval
from harness.metrics.seed_noise import estimate_seed_noise
from harness.metrics.summary import parse_metric_path
from harness.util.arrays import Floats

_MIN_PERMUTATION_COUNT = 999
_TIE_TOLERANCE = 1e-12


class Difference(BaseModel):
    difference: float | None
    interval: tuple[float, float] | None
    p_value: float | None


class PairedAnalysis:
    """The values, intervals and differences of `metric` for several systems, each averaged over its seeds.

    Args:
        outcomes_by_system: The outcomes of each seed of each system. All must cover the same examples.
        task: The task, or its class.
        metric: The name of a metric, or `table/row/name` for that of a slice.

    Attributes:
        seed_values: The value of `metric` for each seed of each system. NaN where it is undefined.
        values: The mean of `seed_values` for each system.
    """

    def __init__(
        self, outcomes_by_system: Sequence[Sequence[Outcomes]], task: MetricDefinition, metric: str = "score"
    ) -> None:
        self._resampler = resampler = Resampler([item for seeds in outcomes_by_system for item in seeds], task)
        slice_key, name = parse_metric_path(metric)
        indices = outcomes_by_system[0][0].get_slice_indices().get(slice_key) if slice_key else None
        self._metric = metric if indices is None else name
        self._metric_function = task.metrics if indices is None and metric != "score" else task.slice_metrics
        self._has_interval = resampler.supports_intervals(indices) and not task.is_biased(name)
        matrices = [[item.to_matrix(resampler.count_names) for item in seeds] for seeds in outcomes_by_system]
        samples = [[resampler.build_sample(matrix, indices) for matrix in seeds] for seeds in matrices]
        self._cluster_indices, self._matrices = resampler.cluster_indices, matrices
        if indices is not None:
            self._cluster_indices = self._cluster_indices[indices]
            self._matrices = [[matrix.take(indices) for matrix in seeds] for seeds in matrices]
        self.seed_values = [[self._evaluate(matrix) for matrix in seeds] for seeds in self._matrices]
        self.values = [float(np.mean(values)) for values in self.seed_values]
        blocks = [
            [
                np.mean(
                    [sample.compute_replicates(self._metric_function, weights)[self._metric] for sample in seeds], 0
                )
                for seeds in samples
            ]
            for weights in resampler.generate_weights()
        ]
        self._replicates = np.concatenate(blocks, axis=-1)

    def get_interval(self, system_index: int) -> tuple[float, float] | None:
        """Return the 95% interval of a system's value. For one seed, it equals that of `compute_summary`."""
        is_defined = self._has_interval and not np.isnan(self.values[system_index])
        return compute_interval(self._replicates[system_index]) if is_defined else None

    def compute_differences(self, reference_index: int, other_indices: Sequence[int]) -> list[Difference]:
        """Test the reference system's value minus that of each other system.

        The two-sided p-value is the larger of two. The permutation test is exact if the systems are interchangeable,
        but not if they only have equal values, such as one precision at two very different recalls. The tail
        probability of the interval's replicates covers that case, and makes a significant difference exclude 0.
        Where a system's seeds differ, their noise is added to those replicates.
        """
        differences = []
        p_values = self._compute_permutation_p_values(reference_index, other_indices)
        for index, p_value in zip(other_indices, p_values, strict=True):
            observed = self.values[reference_index] - self.values[index]
            if np.isnan(observed):
                differences.append(Difference(difference=None, interval=None, p_value=None))
                continue
            # The unobserved cluster is the best for one system and the worst for the other. Pooling both directions
            # gives the mid-p interval: the wider exact one would hide differences that the permutation test finds.
            replicates = (self._replicates[reference_index] - self._replicates[index][::-1]).reshape(1, -1)
            tail_probability = float(np.mean(replicates * observed <= 0))
            interval = compute_interval(replicates)
            if noise := estimate_seed_noise(self.seed_values[reference_index], self.seed_values[index]):
                # An undefined replicate counts as no difference.
                tail_probability = noise.compute_cdf(np.nan_to_num(replicates) * np.sign(observed), 0)
                interval = None if np.isnan(replicates).any() else noise.compute_interval(replicates)
            differences.append(
                Difference(
                    difference=observed,
                    interval=interval if self._has_interval else None,
                    p_value=min(1.0, max(p_value, 2 * tail_probability)),
                )
            )
        return differences

    def _evaluate(self, matrix: OutcomeMatrix) -> float:
        return float(self._metric_function(matrix, np.ones((1, len(matrix.counts))))[self._metric][0])

    def _compute_permutation_p_values(self, reference_index: int, other_indices: Sequence[int]) -> list[float]:
        """Exchange the two systems' outcomes in random subsets of the clusters, and count the larger differences."""
        if not other_indices:
            return []
        matrices = [[self._convert_to_ranks(matrix) for matrix in seeds] for seeds in self._matrices]
        pairs_by_system = [list(_stack_seed_pairs(matrices[reference_index], matrices[i])) for i in other_indices]
        # The smallest attainable p-value must remain significant after Holm's correction.
        permutation_count = max(_MIN_PERMUTATION_COUNT, int(2 * len(other_indices) / SIGNIFICANCE_LEVEL))
        extreme_counts = np.zeros(len(other_indices))
        for weights in self._generate_permutations(permutation_count):
            for position, (index, pairs) in enumerate(zip(other_indices, pairs_by_system, strict=True)):
                values = [[self._metric_function(side, weights)[self._metric] for side in pair] for pair in pairs]
                first, second = np.mean(values, axis=0)
                observed = abs(self.values[reference_index] - self.values[index])
                # An undefined difference counts as extreme.
                extreme_counts[position] += np.count_nonzero(~(np.abs(first - second) < observed - _TIE_TOLERANCE))
        return [float(count + 1) / (permutation_count + 1) for count in extreme_counts]

    def _generate_permutations(self, permutation_count: int) -> Iterator[Floats]:
        """Yield blocks of 0/1 weights that select each cluster from one of two stacked matrices."""
        rng = np.random.default_rng(0)
        block_size = max(1, MAX_WEIGHTS_PER_BLOCK // (2 * len(self._cluster_indices)))
        for start in range(0, permutation_count, block_size):
            shape = (self._resampler.cluster_count, min(block_size, permutation_count - start))
            is_first = rng.integers(2, size=shape, dtype=bool)[self._cluster_indices]
            yield np.concatenate([is_first, ~is_first], dtype=float).T

    def _convert_to_ranks(self, matrix: OutcomeMatrix) -> OutcomeMatrix:
        """Replace the probabilities with their quantiles if the metric, like AUROC, depends only on their order.

        A permutation mixes two systems' probabilities, which would lose power if their scales differed.
        """
        if np.isnan(matrix.probability).any():
            return matrix
        _, tie_indices, tie_counts = np.unique(matrix.probability, return_inverse=True, return_counts=True)
        ranked = replace(matrix, probability=(np.cumsum(tie_counts) - tie_counts / 2)[tie_indices] / len(tie_indices))
        return ranked if self._evaluate(ranked) == self._evaluate(matrix) else matrix


def _stack_seed_pairs(
    a_seeds: Sequence[OutcomeMatrix], b_seeds: Sequence[OutcomeMatrix]
) -> Iterator[list[OutcomeMatrix]]:
    """Pair the seeds so that each occurs equally often, and yield each pair's rows stacked in both orders."""
    for a, b in islice(zip(cycle(a_seeds), cycle(b_seeds)), lcm(len(a_seeds), len(b_seeds))):
        yield [
            OutcomeMatrix(a.names, np.vstack([x.counts, y.counts]), np.concatenate([x.probability, y.probability]))
            for x, y in ((a, b), (b, a))
        ]


def compute_paired_difference(a: Outcomes, b: Outcomes, task: MetricDefinition, metric: str = "score") -> Difference:
    """Test the difference A − B in `metric`. Both outcomes must cover the same examples."""
    return PairedAnalysis([[a], [b]], task, metric).compute_differences(0, [1])[0]


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Adjust `p_values` for multiple comparisons with the Holm-Bonferroni method."""
    adjusted, running_max = [0.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        running_max = adjusted[index] = max(running_max, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted
