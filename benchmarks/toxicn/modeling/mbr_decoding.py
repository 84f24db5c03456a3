"""Minimum-Bayes-risk (MBR) decoding: selects the quadruples with the highest expected score, for any system."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel
from rapidfuzz.process import cdist

from benchmarks.toxicn.modeling.targets import MAX_QUADRUPLES
from harness.util.arrays import Floats

DEFAULT_MIN_GAIN = 0.25


class Selection(NamedTuple):
    pair_index: int
    group_index: int
    gain: float
    """The mean of the hard-match probability and the soft-match probability."""


def _compute_match_matrices(spans: Sequence[str]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return the pairwise hard-match and soft-match matrices. Indel similarity approximates the scorer's ratio."""
    index_by_span: dict[str, int] = {}
    indices = np.array([index_by_span.setdefault(span, len(index_by_span)) for span in spans])
    unique_spans = list(index_by_span)
    is_similar = cdist(unique_spans, unique_spans, scorer=Indel.normalized_similarity) >= 0.5
    return indices[:, None] == indices, is_similar[np.ix_(indices, indices)]


def decode_mbr(pairs: Sequence[tuple[str, str]], probabilities: Floats, min_gain: float) -> list[Selection]:
    """Select quadruples greedily by expected gain.

    No two selected pairs match softly, so an answer never lists the same pair under two groups.

    Args:
        pairs: The candidate (target, argument) pairs. May contain duplicates.
        probabilities: `probabilities[p, g]` is the probability that the gold contains `pairs[p]` with group `g`.
        min_gain: The gain that each selection after the first must exceed.

    Returns:
        Between 1 and `MAX_QUADRUPLES` selections, best first.
    """
    (hard_target, soft_target), (hard_argument, soft_argument) = map(_compute_match_matrices, zip(*pairs, strict=True))
    hard_matches, soft_matches = hard_target & hard_argument, soft_target & soft_argument
    is_available = np.ones(len(pairs), bool)
    selections: list[Selection] = []
    while is_available.any() and len(selections) < MAX_QUADRUPLES:
        remaining = probabilities * is_available[:, None]
        gains = (np.minimum(hard_matches @ remaining, 1) + np.minimum(soft_matches @ remaining, 1)) / 2
        gains[~is_available] = -1
        pair_index, group_index = divmod(int(gains.argmax()), gains.shape[1])
        if selections and gains[pair_index, group_index] <= min_gain:
            break
        selections.append(Selection(pair_index, group_index, float(gains[pair_index, group_index])))
        is_available &= ~soft_matches[pair_index]
    return selections


def decode_mbr_from_samples(row_counts: Mapping[str, int], sample_count: int) -> tuple[str, ...]:
    """Run `decode_mbr` on sample frequencies, and return the selected rows.

    `row_counts` maps each row, `target|argument` or `target|argument|group`, to the number of samples that contain it.
    """
    rows = [row.split("|") for row in row_counts]
    groups = list(dict.fromkeys(tuple(row[2:]) for row in rows))
    group_mask = np.array([[tuple(row[2:]) == group for group in groups] for row in rows])
    probabilities = group_mask * np.array(list(row_counts.values()))[:, None] / sample_count
    selections = decode_mbr([(row[0], row[1]) for row in rows], probabilities, DEFAULT_MIN_GAIN)
    return tuple("|".join([*rows[pair_index][:2], *groups[group_index]]) for pair_index, group_index, _ in selections)
