"""The rule that decides whether one text is a copy of another. docs/leak-check.md states it for users."""

import numpy as np

from harness.data.boilerplate import Boilerplate
from harness.data.shingles import (
    PASSAGE_LENGTH,
    Integers,
    Mask,
    TextBatch,
    collect_sets,
    count_shared,
    get_sizes,
)
from harness.data.trigram_sets import TrigramSets

_MIN_DICE, _MIN_CONTENT_DICE = 0.8, 0.7
_MIN_CONTAINMENT, _MIN_CONTAINED_TRIGRAMS = 0.9, 20
_MIN_PASSAGE_FRACTION, _CONCLUSIVE_PASSAGE_FRACTION = 0.2, 0.6
_MIN_LONG_TEXT_LENGTH = 500


def _compare_sets(
    shared_counts: Integers, training_sizes: Integers, held_out_sizes: Integers, min_dice: float
) -> tuple[Mask, Mask]:
    """Return whether each pair of sets is similar, and whether the training set contains the held-out set."""
    is_similar = 2 * shared_counts / np.maximum(training_sizes + held_out_sizes, 1) >= min_dice
    is_contained = shared_counts / np.maximum(held_out_sizes, 1) >= _MIN_CONTAINMENT
    return is_similar, is_contained & (held_out_sizes >= _MIN_CONTAINED_TRIGRAMS)


def _is_embedded(text: str, longer_text: str) -> bool:
    """Return whether one window of `longer_text`, twice as long as `text`, contains the trigrams of `text`."""
    window_length = 2 * len(text)
    if len(longer_text) <= window_length:
        return True
    trigrams, hashes = np.unique(TextBatch([text]).hash_trigrams()[:-2]), TextBatch([longer_text]).hash_trigrams()
    positions = np.flatnonzero(np.isin(hashes, trigrams))
    positions = positions[np.argsort(hashes[positions], kind="stable")]
    # Each position counts for the windows that contain it and no earlier occurrence of its trigram.
    previous_positions = np.where(np.diff(hashes[positions], prepend=-1) == 0, np.roll(positions, 1), -1)
    first_starts = np.maximum(previous_positions, positions - window_length) + 1
    changes = np.bincount(first_starts, minlength=len(hashes) + 1) - np.bincount(
        positions + 1, minlength=len(hashes) + 1
    )
    return bool(np.cumsum(changes).max() / len(trigrams) >= _MIN_CONTAINMENT)


class TextMatcher:
    """Decides which texts of `training` are copies of which texts of `held_out`."""

    def __init__(self, training: TrigramSets, held_out: TrigramSets) -> None:
        self._training, self._held_out = training, held_out
        boilerplate = Boilerplate([*training.texts, *held_out.texts])
        self._content = held_out.extract_content(boilerplate)
        self._is_long = np.array([len(text) >= _MIN_LONG_TEXT_LENGTH for text in held_out.texts], bool)
        self._training_content_sizes = training.content_sizes
        if training.texts and (self._content.trigrams.nnz or self._content.is_template.any()):
            content = self._content if training is held_out else training.extract_content(boilerplate)
            self._training_content_sizes = get_sizes(content.trigrams)

    def _is_content_shared(self, training_rows: Integers, held_out_rows: Integers) -> Mask:
        """Return whether each pair still matches without its boilerplate."""
        content = self._content.trigrams
        training_sizes, held_out_sizes = self._training_content_sizes[training_rows], get_sizes(content)[held_out_rows]
        shared_counts = count_shared(self._training.trigrams, training_rows, content, held_out_rows)
        training_sizes_bound = np.maximum(training_sizes, shared_counts)
        is_similar, is_contained = _compare_sets(shared_counts, training_sizes_bound, held_out_sizes, _MIN_CONTENT_DICE)
        is_bare_template = self._content.is_template[held_out_rows] & (training_sizes > 0)
        return np.where(held_out_sizes > 0, is_similar | is_contained, ~is_bare_template)

    def _is_contiguous(self, training_rows: Integers, held_out_rows: Integers) -> Mask:
        """Return whether each training text has passages of the held-out text, and not only its trigrams."""
        if self._training.search_keys is None:
            return np.ones(len(training_rows), bool)
        distinct_rows, indices = np.unique(held_out_rows, return_inverse=True)
        texts = [self._held_out.texts[row] for row in distinct_rows]
        passages = collect_sets(texts, lambda batch: TextBatch(texts[batch]).collect_winnowed_shingles(PASSAGE_LENGTH))
        shared_counts = count_shared(self._training.search_keys, training_rows, passages, indices)
        shared_fractions = shared_counts / np.maximum(get_sizes(passages)[indices], 1)
        # One edit can change all passages of a short text, and chance can match a few, so those are located exactly.
        can_locate = ~self._is_long[held_out_rows] & bool(self._training.texts)
        is_contiguous: Mask = shared_fractions >= np.where(
            can_locate, _CONCLUSIVE_PASSAGE_FRACTION, _MIN_PASSAGE_FRACTION
        )
        for index in np.flatnonzero(can_locate & ~is_contiguous):
            is_contiguous[index] = _is_embedded(texts[indices[index]], self._training.texts[training_rows[index]])
        return is_contiguous

    def verify_pairs(self, training_rows: Integers, held_out_rows: Integers) -> Mask:
        """Return a mask of the pairs that match."""
        training, held_out = self._training.trigrams, self._held_out.trigrams
        shared_counts = count_shared(training, training_rows, held_out, held_out_rows)
        training_sizes, held_out_sizes = get_sizes(training)[training_rows], get_sizes(held_out)[held_out_rows]
        is_similar, is_contained = _compare_sets(shared_counts, training_sizes, held_out_sizes, _MIN_DICE)
        is_match = is_similar | is_contained
        is_match[is_match] = self._is_content_shared(training_rows[is_match], held_out_rows[is_match])
        is_match |= 2 * shared_counts == training_sizes + held_out_sizes
        # A long text has most of a language's trigrams, so it resembles and contains other sets by chance.
        is_doubtful = is_match & (~is_similar | self._is_long[held_out_rows])
        is_match[is_doubtful] = self._is_contiguous(training_rows[is_doubtful], held_out_rows[is_doubtful])
        return is_match
