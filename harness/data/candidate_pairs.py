"""Approximate nearest-neighbour search over sets, with bounded work per set."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from harness.data.shingles import ROW_BITS, Integers, count_distinct, generate_batches, get_sizes

CANDIDATES_PER_QUERY = 8
_MAX_POSTING_LIST_LENGTH = 32
_BASE_POSTING_BUDGET = 256
_ROW_MASK = (1 << ROW_BITS) - 1


def _sum_within_groups(values: Integers, groups: Integers) -> Integers:
    """Return the cumulative sum of the non-negative `values`, restarted wherever the sorted `groups` changes."""
    totals = np.cumsum(values)
    return totals - np.maximum.accumulate(np.where(np.diff(groups, prepend=-1) > 0, totals - values, 0))


def _build_postings(sets: csr_array) -> Integers:
    """Return the inverted index of `sets`, as the sorted `hash << ROW_BITS | row`."""
    postings: Integers = sets.indices.astype(np.int64) << ROW_BITS
    postings |= np.repeat(np.arange(sets.shape[0], dtype=np.int32), get_sizes(sets))
    postings.sort()
    return postings


def generate_candidate_pairs(queries: csr_array, targets: csr_array) -> Iterator[tuple[Integers, Integers]]:
    """Yield batches of (query rows, target rows): for each query, the targets that share most of its rarest elements.

    If `queries` is `targets`, no row is paired with itself.
    """
    postings, query_sizes, target_sizes = _build_postings(targets), get_sizes(queries), get_sizes(targets)
    is_self_join = queries is targets
    budgets = _BASE_POSTING_BUDGET + query_sizes
    for batch in generate_batches(budgets):
        query_postings = _build_postings(queries[batch])
        rows = (query_postings & _ROW_MASK) + batch.start
        starts = np.searchsorted(postings, query_postings & ~_ROW_MASK)
        lengths = np.searchsorted(postings, query_postings | _ROW_MASK, side="right") - starts

        shared = np.flatnonzero(lengths > is_self_join)
        shared = shared[np.argsort(rows[shared] << ROW_BITS | lengths[shared], kind="stable")]
        rows, starts, lengths = rows[shared], starts[shared], np.minimum(lengths[shared], _MAX_POSTING_LIST_LENGTH)
        lengths[_sum_within_groups(lengths, rows) > budgets[rows]] = 0
        indices = np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())
        pairs, votes = count_distinct(np.repeat(rows, lengths) << ROW_BITS | postings[indices] & _ROW_MASK)

        query_rows, target_rows = pairs >> ROW_BITS, pairs & _ROW_MASK
        shared_fractions = votes / np.minimum(query_sizes[query_rows], target_sizes[target_rows])
        shared_fractions[is_self_join & (query_rows == target_rows)] = 0
        order = np.argsort(2 * query_rows - shared_fractions, kind="stable")
        ranks = _sum_within_groups(np.ones_like(order), query_rows[order])
        best = order[(ranks <= CANDIDATES_PER_QUERY) & (shared_fractions[order] > 0)]
        yield query_rows[best], target_rows[best]
