"""Columnar outcomes: the format that result files store and metric functions read."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from harness.records import Outcome
from harness.util.arrays import Floats


@dataclass(frozen=True)
class OutcomeMatrix:
    names: list[str]
    counts: Floats
    """Shape (examples, len(names))."""
    probability: Floats
    """NaN for an example without a probability."""

    def get_column(self, name: str) -> Floats:
        return self.counts[:, self.names.index(name)]

    def sum_counts(self, weights: Floats) -> dict[str, Floats]:
        return dict(zip(self.names, (weights @ self.counts).T, strict=True))

    def take(self, indices: NDArray[np.intp]) -> "OutcomeMatrix":
        return OutcomeMatrix(self.names, self.counts[indices], self.probability[indices])


MetricFunction = Callable[[OutcomeMatrix, Floats], dict[str, Floats]]
"""Takes weights of shape (resamples, examples). Returns each metric's value per resample, NaN where undefined."""


@dataclass(frozen=True)
class Stratum:
    """One denominator of a task's metrics, such as the safe examples, with its best and worst possible outcomes.

    An interval allows for one unobserved cluster with either outcome, so it is valid when no error was observed.

    Args:
        trial_counts: The counts whose sum is the number of trials in an example, such as `("fp", "tn")`.
        best: The counts of one trial with the best outcome, such as `{"tn": 1}`.
        worst: The counts of one trial with the worst outcome, such as `{"fp": 1}`.
        best_probability: The probability of the best outcome, for metrics that read probabilities.
        worst_probability: The probability of the worst outcome.
    """

    trial_counts: tuple[str, ...]
    best: Mapping[str, int]
    worst: Mapping[str, int]
    best_probability: float = 0.0
    worst_probability: float = 0.0


class MetricDefinition(Protocol):
    """The members of a `Task`, or of its class, that intervals and paired tests use."""

    def metrics(self, rows: OutcomeMatrix, weights: Floats) -> dict[str, Floats]: ...

    def slice_metrics(self, rows: OutcomeMatrix, weights: Floats) -> dict[str, Floats]: ...

    def list_strata(self, count_names: Sequence[str]) -> Sequence[Stratum]: ...

    def is_biased(self, metric: str) -> bool: ...


def divide_or_nan(numerator: Floats, denominator: Floats) -> Floats:
    result: Floats = np.divide(numerator, denominator, out=np.full(np.shape(numerator), np.nan), where=denominator > 0)
    return result


class Outcomes(BaseModel):
    ids: list[str]
    clusters: list[str]
    tags: dict[str, list[str]]
    counts: dict[str, list[int]]
    probability: list[float | None] | None

    @classmethod
    def from_rows(cls, rows: Sequence[Outcome]) -> "Outcomes":
        tags_by_row, counts_by_row = [row.tags for row in rows], [row.counts for row in rows]
        tag_names = dict.fromkeys(chain.from_iterable(tags_by_row))
        count_names = dict.fromkeys(chain.from_iterable(counts_by_row))
        probabilities = [row.probability for row in rows]
        return cls.model_construct(
            ids=[row.id for row in rows],
            clusters=[row.cluster for row in rows],
            tags={name: [tags.get(name, "") for tags in tags_by_row] for name in tag_names},
            counts={name: [counts.get(name, 0) for counts in counts_by_row] for name in count_names},
            probability=probabilities if any(value is not None for value in probabilities) else None,
        )

    def to_matrix(self, names: Sequence[str] = ()) -> OutcomeMatrix:
        """Build a matrix of the count columns `names` (default: all). A missing column is filled with zeros."""
        columns = {name: self.counts.get(name) or [0] * len(self.ids) for name in names or self.counts}
        probability = np.array(self.probability or [None] * len(self.ids), dtype=float)
        return OutcomeMatrix(
            list(columns), np.array(list(columns.values()), dtype=np.int32).T.astype(float), probability
        )

    def get_slice_indices(self) -> dict[tuple[str, str], NDArray[np.intp]]:
        """Return the example indices for each (tag, value) pair. An empty value belongs to no slice."""
        indices_by_slice: dict[tuple[str, str], NDArray[np.intp]] = {}
        for tag, values in self.tags.items():
            indices_by_value = defaultdict(list)
            for index, value in enumerate(values):
                indices_by_value[value].append(index)
            for value in sorted(indices_by_value.keys() - {""}):
                indices_by_slice[tag, value] = np.array(indices_by_value[value])
        return indices_by_slice

    def get_cluster_indices(self) -> NDArray[np.intp]:
        """Return the index of each example's cluster. Clusters are numbered in order of first appearance."""
        index_by_cluster: dict[str, int] = {}
        return np.array([index_by_cluster.setdefault(cluster, len(index_by_cluster)) for cluster in self.clusters])
