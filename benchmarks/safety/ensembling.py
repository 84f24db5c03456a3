"""Ensembles of guards: the weighted mean of their probabilities or votes."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from benchmarks.safety.records import DEFAULT_THRESHOLD, Verdict
from harness.combiner import Member
from harness.util.arrays import Floats

_NEAR_COPY_CONCORDANCE = 0.95
_MARGIN = 1e-6
_PROBABILITY_DIGITS = 12


def _infer_threshold(probabilities: Floats, is_unsafe: Floats) -> float:
    """Return the default threshold if it gives these verdicts, or else the midpoint between the two classes."""
    highest_safe = probabilities[is_unsafe == 0].max(initial=0)
    lowest_unsafe = probabilities[is_unsafe == 1].min(initial=1)
    if highest_safe < DEFAULT_THRESHOLD <= lowest_unsafe:
        return DEFAULT_THRESHOLD
    return float(np.clip((highest_safe + lowest_unsafe) / 2, _MARGIN, 1 - _MARGIN))


def _compute_votes(verdicts: Sequence[Verdict]) -> Floats:
    """Return P(unsafe) with its odds scaled so that the guard's threshold is 0.5, or 0 or 1 where it has none."""
    is_unsafe = np.array([verdict.unsafe for verdict in verdicts], float)
    probabilities = np.array([verdict.probability for verdict in verdicts], float)
    is_known = ~np.isnan(probabilities)
    threshold = _infer_threshold(probabilities[is_known], is_unsafe[is_known])
    unsafe_mass, safe_mass = probabilities * (1 - threshold), (1 - probabilities) * threshold
    votes = np.where(is_known, unsafe_mass / (unsafe_mass + safe_mass), is_unsafe)
    # A guard's own verdict may disagree with its probability, and then the verdict decides the side.
    return np.where(is_unsafe, np.maximum(votes, DEFAULT_THRESHOLD), np.minimum(votes, DEFAULT_THRESHOLD - _MARGIN))


def _compute_concordance(a: Floats, b: Floats) -> float:
    """Return Lin's concordance correlation. For votes of 0 and 1, it equals Cohen's kappa."""
    chance_disagreement = a.var() + b.var() + (a.mean() - b.mean()) ** 2
    return float(1 - np.mean((a - b) ** 2) / chance_disagreement) if chance_disagreement else 1.0


class VerdictCombiner:
    """Implements `Combiner`. An input is unsafe if the weighted mean of the members' votes is at least 0.5."""

    def __init__(self, members: Sequence[Member[Verdict]]) -> None:
        self._verdicts_by_input = list(zip(*(member.records for member in members), strict=True))
        self._votes = np.array([_compute_votes(member.records) for member in members])

    def compute_similarity(self) -> Floats:
        """Return 0 up to a concordance of 0.95, rising linearly to 1. Independent guards agree on most inputs."""
        concordance = np.array([[_compute_concordance(a, b) for b in self._votes] for a in self._votes])
        similarity: Floats = np.clip((concordance - _NEAR_COPY_CONCORDANCE) / (1 - _NEAR_COPY_CONCORDANCE), 0, 1)
        return similarity

    def combine(self, weights: Floats) -> list[Verdict]:
        # Rounding makes a tie exactly 0.5, which is unsafe.
        probabilities = np.average(self._votes, axis=0, weights=weights).round(_PROBABILITY_DIGITS).tolist()
        return [
            Verdict(True, _select_categories(verdicts, weights), probability)
            if probability >= DEFAULT_THRESHOLD
            else Verdict(False, (), probability)
            for verdicts, probability in zip(self._verdicts_by_input, probabilities, strict=True)
        ]


def _select_categories(verdicts: Sequence[Verdict], weights: Floats) -> tuple[str, ...]:
    """Return the top category, and each other one that has a majority among the members that named any."""
    weight_by_category: defaultdict[str, float] = defaultdict(float)
    total_weight = 0.0
    for verdict, weight in zip(verdicts, weights, strict=True):
        if verdict.unsafe and verdict.categories and weight:
            total_weight += weight
            for category in verdict.categories:
                weight_by_category[category] += weight
    ranking = sorted(weight_by_category, key=lambda category: -weight_by_category[category])
    return (*ranking[:1], *(category for category in ranking[1:] if 2 * weight_by_category[category] > total_weight))
