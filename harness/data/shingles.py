"""Hashed character n-grams (shingles) of many texts, as sparse matrices with one row per text."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Integers = NDArray[np.int64]
Mask = NDArray[np.bool_]

HASH_BITS = 40
ROW_BITS = 63 - HASH_BITS
"""A row index and a hash fit one int64, so that one sort orders by both."""
PASSAGE_LENGTH = 16
"""The length of a shingle that unrelated texts rarely share."""
_BATCH_ELEMENTS = 500_000
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_WINNOWING_WINDOW = 4
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


def normalize_text(text: str) -> str:
    """Remove case, whitespace and punctuation, unless nothing else remains. The result has at least 3 characters."""
    normalized = unicodedata.normalize("NFKC", text).casefold()
    return (_NON_ALPHANUMERIC.sub("", normalized) or normalized.strip()).ljust(3)


def generate_batches(sizes: Sequence[int] | Integers) -> Iterator[slice]:
    """Yield consecutive slices whose `sizes` have a bounded sum, except for the size of their first element."""
    boundaries = np.flatnonzero(np.diff(np.cumsum(sizes) // _BATCH_ELEMENTS, prepend=-1))
    yield from (slice(start, end) for start, end in pairwise([*boundaries.tolist(), len(sizes)]))


def count_distinct(values: Integers) -> tuple[Integers, Integers]:
    """Return the sorted distinct elements of the non-negative `values`, and their counts."""
    values = np.sort(values)
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return values[starts], np.diff(starts, append=len(values))


def build_sets(hashes: Integers, sizes: Integers) -> csr_array:
    """Wrap concatenated sorted sets in a matrix with one column per hash value."""
    row_offsets = np.concatenate([[0], np.cumsum(sizes)])
    return csr_array((np.ones(len(hashes), bool), hashes, row_offsets), shape=(len(sizes), 1 << HASH_BITS))


def get_sizes(sets: csr_array) -> Integers:
    sizes: Integers = np.diff(sets.indptr).astype(np.int64)
    return sizes


def count_shared(first: csr_array, first_rows: Integers, second: csr_array, second_rows: Integers) -> Integers:
    """Return the size of the intersection of each pair of rows."""
    counts = np.zeros(len(first_rows), np.int64)
    for batch in generate_batches(get_sizes(first)[first_rows] + get_sizes(second)[second_rows]):
        counts[batch] = get_sizes(first[first_rows[batch]].multiply(second[second_rows[batch]]))
    return counts


class TextBatch:
    """Concatenated texts. Every array has one element per character, and a shingle is indexed by its start."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.lengths = np.array([len(text) for text in texts], np.int64)
        encoded = "".join(texts).encode("utf-32-le", "surrogatepass")
        self.code_points = np.frombuffer(encoded, np.uint32).astype(np.uint64)
        self.rows = np.repeat(np.arange(len(texts)), self.lengths)
        self.remaining_lengths = np.cumsum(self.lengths)[self.rows] - np.arange(len(self.rows))

    def hash_trigrams(self) -> Integers:
        """Hash the trigrams. Stored systems hold these values, so the function must not change."""
        padded = np.pad(self.code_points, (0, 2))
        packed = padded[:-2] << np.uint64(42) | padded[1:-1] << np.uint64(21) | padded[2:]
        return (packed * _MULTIPLIER >> np.uint64(64 - HASH_BITS)).astype(np.int64)

    def hash_shingles(self, length: int) -> Integers:
        padded, hashes = np.pad(self.code_points, (0, length)), np.zeros_like(self.code_points)
        for offset in range(length):
            hashes += padded[offset : offset + len(hashes)]
            hashes *= _MULTIPLIER
        return (hashes >> np.uint64(64 - HASH_BITS)).astype(np.int64)

    def collect_keys(self, hashes: Integers, mask: Mask) -> Integers:
        """Return the sorted distinct `row << HASH_BITS | hash` of the positions in `mask`."""
        return count_distinct(self.rows[mask] << HASH_BITS | hashes[mask])[0]

    def collect_trigrams(self) -> Integers:
        return self.collect_keys(self.hash_trigrams(), self.remaining_lengths >= 3)

    def collect_winnowed_shingles(self, length: int) -> Integers:
        """Keep the smallest hash of each window of shingles, so that a text and its substrings keep the same ones."""
        padded = np.pad(self.hash_shingles(length), (0, _WINNOWING_WINDOW))
        minima = np.minimum.reduce([padded[offset : offset + len(self.rows)] for offset in range(_WINNOWING_WINDOW)])
        return self.collect_keys(minima, self.remaining_lengths >= length + _WINNOWING_WINDOW - 1)


def collect_sets(texts: Sequence[str], collect_keys: Callable[[slice], Integers]) -> csr_array:
    """Build one set per text. `collect_keys` returns the keys of a slice of `texts`, as `TextBatch` does."""
    hashes, sizes = [np.empty(0, np.int64)], np.zeros(len(texts), np.int64)
    for batch in generate_batches([len(text) for text in texts]):
        keys = collect_keys(batch)
        hashes.append(keys & ((1 << HASH_BITS) - 1))
        sizes[batch] = np.bincount(keys >> HASH_BITS, minlength=batch.stop - batch.start)
    return build_sets(np.concatenate(hashes), sizes)
