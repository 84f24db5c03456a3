"""Encoder inputs for posts, and the alignment of gold spans to tokens."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.fuzz import partial_ratio_alignment
from torch import Tensor

from benchmarks.toxicn.modeling.language import find_word_spans
from benchmarks.toxicn.modeling.term_matcher import TermMatcher, convert_to_lowercase
from benchmarks.toxicn.records import END, GROUPS, NULL, SEP, Quad
from harness.models.batching import pad_batch
from harness.models.encoder import split_token_windows

Span = tuple[int, int]
NULL_SPAN: Span = (0, 0)
"""The span of NULL, both in characters and in tokens, where it selects the opening special token."""

LEXICON_FEATURE_COUNT = len(GROUPS) + 2
"""For a token inside a lexicon term: a flag per group, then flags for the term's first and last token."""

# Chinese BERT's vocabulary lacks these characters.
_ASCII_PUNCTUATION = str.maketrans("“”‘’…—", "\"\"''.-")
_DELIMITER_PATTERN = re.compile(f"[|｜]|{re.escape(SEP)}|{re.escape(END)}", re.IGNORECASE)
_MIN_ALIGNMENT_SCORE = 60


@dataclass(frozen=True)
class EncodedWindow:
    """A tokenized window of a post."""

    post_index: int
    token_ids: list[int]
    offsets: NDArray[np.int64]
    lexicon_features: NDArray[np.float32]
    selectable_mask: NDArray[np.bool_]
    """True for tokens that a span may contain. A delimiter of the answer format would corrupt the output line."""

    def convert_to_token_span(self, character_span: Span) -> Span | None:
        """Return the first and last token index, or None unless selectable tokens cover `character_span`."""
        if character_span == NULL_SPAN:
            return NULL_SPAN
        span_start, span_end = character_span
        starts, ends = self.offsets.T
        indices = np.flatnonzero((starts < span_end) & (ends > span_start))
        if not len(indices) or starts[indices[0]] > span_start or ends[indices[-1]] < span_end:
            return None
        return (int(indices[0]), int(indices[-1])) if self.selectable_mask[indices].all() else None


class FeatureExtractor:
    """Splits posts into token windows with lexicon features."""

    def __init__(self, tokenizer: Any, lexicon: Mapping[str, Sequence[str]], window_size: int) -> None:
        self._tokenizer = tokenizer
        self._lexicon = lexicon
        self._term_matcher = TermMatcher(lexicon)
        self._window_size = window_size

    def encode_windows(self, texts: Sequence[str]) -> list[EncodedWindow]:
        normalized_texts = [convert_to_lowercase(text).translate(_ASCII_PUNCTUATION) for text in texts]
        prefix_sums = [self._compute_flag_prefix_sums(text) for text in texts]
        windows = []
        for text_index, token_ids, token_offsets in split_token_windows(
            self._tokenizer, normalized_texts, self._window_size
        ):
            offsets = np.array(token_offsets)
            sums_at_start, sums_at_end = prefix_sums[text_index][offsets.T]
            flags = sums_at_end > sums_at_start
            is_text_token = offsets[:, 1] > offsets[:, 0]
            lexicon_features, is_delimiter = flags[:, :-1].astype(np.float32), flags[:, -1]
            windows.append(
                EncodedWindow(text_index, token_ids, offsets, lexicon_features, is_text_token & ~is_delimiter)
            )
        return windows

    def _compute_flag_prefix_sums(self, text: str) -> NDArray[np.int32]:
        """Return prefix sums over characters, with a column per lexicon feature and a last column for delimiters."""
        flags = np.zeros((len(text) + 1, LEXICON_FEATURE_COUNT + 1), np.int32)
        for start, term in self._term_matcher.find_matches(text):
            flags[start + 1 : start + len(term) + 1, : len(GROUPS)] |= np.isin(GROUPS, self._lexicon[term])
            flags[start + 1, len(GROUPS)] = flags[start + len(term), len(GROUPS) + 1] = 1
        for match in _DELIMITER_PATTERN.finditer(text):
            flags[match.start() + 1 : match.end() + 1, -1] = 1
        return flags.cumsum(axis=0, dtype=np.int32)


def collate_windows(windows: Sequence[EncodedWindow]) -> dict[str, Tensor]:
    """Pad `windows` into the keyword arguments of `SpanNetwork.encode`."""
    return {
        "token_ids": pad_batch([window.token_ids for window in windows]),
        "attention_mask": pad_batch([np.ones(len(window.token_ids), bool) for window in windows]),
        "lexicon_features": pad_batch([window.lexicon_features for window in windows]),
        "selectable_mask": pad_batch([window.selectable_mask for window in windows]),
    }


def _find_occurrences(span_text: str, text: str) -> list[Span]:
    """Return every exact occurrence of `span_text` in `text`, or else the best fuzzy alignment."""
    if span_text == NULL:
        return [NULL_SPAN]
    if exact_spans := [match.span() for match in re.finditer(re.escape(span_text), text) if span_text]:
        return exact_spans
    alignment = partial_ratio_alignment(span_text, text, score_cutoff=_MIN_ALIGNMENT_SCORE)
    return [(alignment.dest_start, alignment.dest_end)] if alignment else []


def trim_span(text: str, start: int, end: int) -> Span:
    """Remove the whitespace round a character span, which SentencePiece includes in a word's first token."""
    span_text = text[start:end]
    start += len(span_text) - len(span_text.lstrip())
    return (start, start + len(span_text.strip())) if span_text.strip() else NULL_SPAN


def locate_spans(quad: Quad, text: str, prefer_words: bool = False) -> tuple[Span, Span] | None:
    """Return the character spans of the target and the argument, preferring the closest non-overlapping pair.

    With `prefer_words`, a whole word ranks before an occurrence inside a word, such as "men" in "women".
    """
    word_spans = find_word_spans(text) if prefer_words else []
    inner_offsets = {offset for start, end in word_spans for offset in range(start + 1, end)}

    def rank_pair(pair: tuple[Span, Span]) -> tuple[int, bool, int]:
        (target_start, target_end), (argument_start, argument_end) = pair
        gap = max(argument_start - target_end, target_start - argument_end)
        return sum(offset in inner_offsets for span in pair for offset in span), gap < 0, abs(gap)

    pairs = [
        (target, argument)
        for target in _find_occurrences(quad.target, text)
        for argument in _find_occurrences(quad.argument, text)
    ]
    return min(pairs, key=rank_pair, default=None)
