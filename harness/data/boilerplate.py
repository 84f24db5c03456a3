"""Separation of a text's own content from boilerplate: passages, such as a canned reply, that many texts share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from harness.data.shingles import (
    HASH_BITS,
    PASSAGE_LENGTH,
    Integers,
    Mask,
    TextBatch,
    collect_sets,
    generate_batches,
    get_sizes,
)

_MIN_TEXT_COUNT, _MIN_TEXT_COUNT_IN_SMALL_CORPUS = 8, 3
_MAX_QUOTATION_COUNT = 50
"""A text that occurs whole in more texts than this is boilerplate itself."""
_MAX_PHRASE_SHARE = 0.05
_MIN_CONTENT_LETTERS = 10
"""A shorter run of letters is a slot of a template, such as a name."""
_FIRST_CJK_CODE_POINT, _LETTERS_PER_CJK_CHARACTER = 0x2E80, 3
_DIGITS = re.compile(r"[0-9]+")


@dataclass(frozen=True)
class Content:
    """What remains of each text without its boilerplate."""

    trigrams: csr_array
    """The trigrams that occur only outside the boilerplate. Empty if the text has no boilerplate or no content."""
    is_template: Mask
    """Whether the text is boilerplate with at most its slots filled in."""


def _compute_sliding_maximum(values: Integers, before: int, after: int) -> Integers:
    padded = np.pad(values, (before, after))
    maxima = padded[: len(values)].copy()
    for offset in range(1, before + after + 1):
        np.maximum(maxima, padded[offset : offset + len(values)], out=maxima)
    return maxima


def _reduce_by_row(reduction: np.ufunc, values: Integers, batch: TextBatch, initial: int) -> Integers:
    results = np.full(len(batch.lengths), initial)
    reduction.at(results, batch.rows, values)
    return results


def _compute_longest_runs(mask: Mask, batch: TextBatch) -> Integers:
    """Return the number of letters in each text's longest run of `mask`."""
    weights = np.where(batch.code_points >= _FIRST_CJK_CODE_POINT, _LETTERS_PER_CJK_CHARACTER, 1) * mask
    totals = np.cumsum(weights)
    starts_run = ~mask | (np.diff(batch.rows, prepend=-1) > 0)
    run_lengths = totals - np.maximum.accumulate(np.where(starts_run, totals - weights, 0))
    return _reduce_by_row(np.maximum, run_lengths, batch, 0)


class Boilerplate:
    """The passages that recur in the normalised `texts`. Digits are ignored, so numbered copies count as one text."""

    def __init__(self, texts: Sequence[str]) -> None:
        distinct_texts = list(dict.fromkeys(_DIGITS.sub("", text) for text in texts))
        lengths = [len(text) for text in distinct_texts]
        hashes, hash_count = np.empty(sum(lengths), np.int64), 0
        for batch_slice in generate_batches(lengths):
            batch = TextBatch(distinct_texts[batch_slice])
            keys = batch.collect_keys(batch.hash_shingles(PASSAGE_LENGTH), batch.remaining_lengths >= PASSAGE_LENGTH)
            hashes[hash_count : hash_count + len(keys)] = keys & ((1 << HASH_BITS) - 1)
            hash_count += len(keys)
        hashes = hashes[:hash_count]
        hashes.sort()
        gap = int(np.clip(len(distinct_texts) // 2, _MIN_TEXT_COUNT_IN_SMALL_CORPUS, _MIN_TEXT_COUNT)) - 1
        is_frequent_start = hashes[gap:] == hashes[:-gap]
        is_frequent_start[1:] &= hashes[1:-gap] != hashes[: -gap - 1]
        starts = np.flatnonzero(is_frequent_start)
        self._hashes = hashes[starts]
        self._text_counts = np.searchsorted(hashes, self._hashes, side="right") - starts

    def _count_texts(self, batch: TextBatch) -> Integers:
        """Return the number of texts that have the passage at each position, or 0 if it is not boilerplate."""
        hashes = batch.hash_shingles(PASSAGE_LENGTH)
        order = np.argsort(hashes)
        indices = np.empty_like(order)
        indices[order] = np.searchsorted(self._hashes[:-1], hashes[order])
        is_boilerplate = (self._hashes[indices] == hashes) & (batch.remaining_lengths >= PASSAGE_LENGTH)
        return np.where(is_boilerplate, self._text_counts[indices], 0)

    def _find_content(self, texts: Sequence[str], is_dialogue: Mask) -> tuple[Integers, Mask]:
        """Return the keys of the content trigrams of `texts`, and whether each text has boilerplate."""
        letters = TextBatch([_DIGITS.sub("", text) for text in texts])
        passage_counts = self._count_texts(letters)
        has_passage = letters.remaining_lengths >= PASSAGE_LENGTH
        lowest_counts = _reduce_by_row(np.minimum, np.where(has_passage, passage_counts, 2**62), letters, 2**62)
        # A text that occurs whole in a few others is quoted by them.
        is_quoted = (lowest_counts > 0) & (lowest_counts <= _MAX_QUOTATION_COUNT) & ~is_dialogue
        # A passage that extends a more frequent one by a few letters does not make those letters boilerplate.
        overlap = PASSAGE_LENGTH - 1
        passage_counts[2 * passage_counts <= _compute_sliding_maximum(passage_counts, overlap, overlap)] = 0
        highest_counts = _reduce_by_row(np.maximum, passage_counts, letters, 0)
        # Beside far more frequent boilerplate, a short run of recurring passages is only a common phrase.
        starts_long_run = _compute_sliding_maximum((passage_counts == 0).astype(np.int64), 0, overlap) == 0
        is_in_long_run = _compute_sliding_maximum(starts_long_run.astype(np.int64), overlap, 0) > 0
        passage_counts[~is_in_long_run & (passage_counts < _MAX_PHRASE_SHARE * highest_counts[letters.rows])] = 0
        counts = _compute_sliding_maximum(passage_counts, overlap, 0)
        has_boilerplate = (highest_counts > 0) & ~(is_quoted & (2 * lowest_counts > highest_counts))

        # If everything in a text recurs, as a frequent question with a canned reply does, its rarer part is content.
        min_letters = np.where(is_dialogue, 1, _MIN_CONTENT_LETTERS)
        has_unique_content = _compute_longest_runs(counts == 0, letters) >= _MIN_CONTENT_LETTERS
        is_content = counts <= np.where(has_unique_content, 0, highest_counts // 2)[letters.rows]
        has_content = has_boilerplate & (_compute_longest_runs(is_content, letters) >= min_letters)

        batch = TextBatch(texts)
        character_mask = np.zeros(len(batch.rows), np.int64)
        character_mask[(batch.code_points < ord("0")) | (batch.code_points > ord("9"))] = is_content
        touches_content = _compute_sliding_maximum(character_mask, 0, 2) > 0
        trigrams, is_used = batch.hash_trigrams(), has_content[batch.rows] & (batch.remaining_lengths >= 3)
        content_keys, other_keys = (
            batch.collect_keys(trigrams, is_used & mask) for mask in (touches_content, ~touches_content)
        )
        return np.setdiff1d(content_keys, other_keys, assume_unique=True), has_boilerplate

    def extract_content(self, texts: Sequence[str], is_dialogue: Mask) -> Content:
        """Find the content of the normalised `texts`. In a dialogue, a turn of any length is content."""
        has_boilerplate = np.zeros(len(texts), bool)

        def collect_keys(batch: slice) -> Integers:
            if not len(self._hashes):
                return np.empty(0, np.int64)
            keys, has_boilerplate[batch] = self._find_content(texts[batch], is_dialogue[batch])
            return keys

        trigrams = collect_sets(texts, collect_keys)
        return Content(trigrams, has_boilerplate & (get_sizes(trigrams) == 0))
