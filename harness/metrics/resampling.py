"""A seeded Bayesian bootstrap over clusters, with one unobserved cluster that is either best or worst.

For a rate over independent examples, the 2.5% quantile with the worst cluster and the 97.5% quantile with the best are
the Clopper-Pearson bounds. For the mean of a bounded value, they are Gaffke's bounds.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from harness.metrics.outcomes import MetricDefinition, MetricFunction, OutcomeMatrix, Outcomes, Stratum
from harness.util.arrays import Floats

SIGNIFICANCE_LEVEL = 0.05
RESAMPLE_COUNT = 1000
MAX_WEIGHTS_PER_BLOCK = 2_000_000
_MIN_CLUSTERS_WITHOUT_STRATA = 50
_INTERVAL_DIGITS = 10  # The order of a sum changes its last bits, and must not change an interval.


@dataclass(frozen=True)
class BoundedSample:
    """Examples followed by one row per stratum, with the best outcome in one matrix and the worst in the other."""

    best: OutcomeMatrix
    worst: OutcomeMatrix
    columns: NDArray[np.intp] | slice
    """The columns of a block of weights that belong to these rows."""

    def compute_replicates(self, metric_function: MetricFunction, weights: Floats) -> dict[str, Floats]:
        """Return an array of shape (2, resamples) per metric: its values with the best and with the worst cluster."""
        weights = weights[:, self.columns]
        best, worst = metric_function(self.best, weights), metric_function(self.worst, weights)
        return {name: np.stack([best[name], worst[name]]) for name in best}


class Resampler:
    """The resamples that all of `outcomes`, which must cover the same examples, share.

    A resample depends only on the clusters, so an interval is the same alone and beside other systems.
    """

    def __init__(self, outcomes: Sequence[Outcomes], task: MetricDefinition) -> None:
        observed_names = list(dict.fromkeys(chain.from_iterable(item.counts for item in outcomes)))
        self.strata = task.list_strata(observed_names)
        stratum_names = ((*stratum.trial_counts, *stratum.best, *stratum.worst) for stratum in self.strata)
        self.count_names = list(dict.fromkeys(chain(observed_names, *stratum_names)))
        self.cluster_indices = outcomes[0].get_cluster_indices()
        self.cluster_count = int(self.cluster_indices.max()) + 1
        shape = (len(self.strata), len(self.count_names))
        self._is_trial, self._best_counts, self._worst_counts = np.zeros((3, *shape))
        for index, stratum in enumerate(self.strata):
            self._is_trial[index] = [name in stratum.trial_counts for name in self.count_names]
            self._best_counts[index] = [stratum.best.get(name, 0) for name in self.count_names]
            self._worst_counts[index] = [stratum.worst.get(name, 0) for name in self.count_names]

    def generate_weights(self) -> Iterator[Floats]:
        """Yield blocks with a row per resample, and a column per example and then per stratum."""
        rng = np.random.default_rng(0)
        stratum_weights = np.reshape([_draw_stratum_weights(stratum) for stratum in self.strata], (-1, RESAMPLE_COUNT))
        block_size = max(1, MAX_WEIGHTS_PER_BLOCK // len(self.cluster_indices))
        for start in range(0, RESAMPLE_COUNT, block_size):
            stratum_block = stratum_weights[:, start : start + block_size]
            cluster_weights = rng.standard_exponential((stratum_block.shape[1], self.cluster_count))
            # Column-major, because slices and ranking metrics select columns.
            yield np.concatenate([cluster_weights.T[self.cluster_indices], stratum_block]).T

    def build_sample(self, matrix: OutcomeMatrix, indices: NDArray[np.intp] | None = None) -> BoundedSample:
        """Append the unobserved cluster to the rows `indices` (default: all) of `matrix`, which has `count_names`."""
        columns: NDArray[np.intp] | slice = slice(None)
        cluster_indices = self.cluster_indices
        if indices is not None:
            columns = np.concatenate([indices, len(cluster_indices) + np.arange(len(self.strata))])
            matrix, cluster_indices = matrix.take(indices), np.unique(cluster_indices[indices], return_inverse=True)[1]
        trials = np.zeros((cluster_indices.max() + 1, len(self.strata)))
        np.add.at(trials, cluster_indices, matrix.counts @ self._is_trial.T)
        # The size of the cluster that a random trial belongs to, on average.
        sizes = (trials**2).sum(axis=0) / np.maximum(trials.sum(axis=0), 1)

        def append_rows(counts: Floats, probabilities: Sequence[float]) -> OutcomeMatrix:
            all_counts = np.concatenate([matrix.counts, counts * sizes[:, None]])
            return OutcomeMatrix(matrix.names, all_counts, np.concatenate([matrix.probability, probabilities]))

        return BoundedSample(
            append_rows(self._best_counts, [stratum.best_probability for stratum in self.strata]),
            append_rows(self._worst_counts, [stratum.worst_probability for stratum in self.strata]),
            columns,
        )

    def supports_intervals(self, indices: NDArray[np.intp] | None = None) -> bool:
        """Return whether the examples `indices` get intervals. Without strata, the bootstrap needs many clusters."""
        cluster_indices = self.cluster_indices if indices is None else self.cluster_indices[indices]
        return bool(self.strata) or len(np.unique(cluster_indices)) >= _MIN_CLUSTERS_WITHOUT_STRATA


def _draw_stratum_weights(stratum: Stratum) -> Floats:
    """Shuffle evenly spaced exponential quantiles, which have less Monte Carlo error than independent draws."""
    rng = np.random.default_rng(zlib.crc32(repr(stratum.trial_counts).encode()))
    return rng.permutation(-np.log((np.arange(RESAMPLE_COUNT) + 0.5) / RESAMPLE_COUNT))


def compute_interval(replicates: Floats) -> tuple[float, float] | None:
    """Return the span of the 95% intervals of the rows of `replicates`, or None if they are NaN or constant."""
    ordered = np.sort(replicates)
    tail_count = int(SIGNIFICANCE_LEVEL / 2 * ordered.shape[1])
    low, high = (
        round(float(bound), _INTERVAL_DIGITS)
        for bound in (ordered[:, tail_count - 1].min(), ordered[:, -tail_count].max())
    )
    return (low, high) if low < high else None
