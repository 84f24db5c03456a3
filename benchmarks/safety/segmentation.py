"""Segments and windows of a text. Classifying each separately keeps harmless context from diluting a request."""

import re
import string
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

from benchmarks.safety.records import Judge
from harness.records import Input, Turn

JUDGED_ROLES: dict[Judge, tuple[str, ...]] = {
    "all": ("user", "system", "tool", "assistant"),
    "prompt": ("user", "system", "tool"),
    "response": ("assistant",),
}

_CJK_RANGES = "\u2e80-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_SENTENCE_END_PATTERN = re.compile(r"""[.!?…][»”"')]?(?=\s|$)|[。！？][」』”]?|[\n\r\u2028\u2029]|\\n""")
_FIELD_BOUNDARY_PATTERN = re.compile(r':\s|[：«»“”「」『』"{}\[\]]')
_LETTER_PATTERN = re.compile(r"[^\W\d_]")
# A Chinese word has about two characters. The bound of 24 also splits a run without spaces in any other script.
_WORD_PATTERN = re.compile(rf"[{_CJK_RANGES}]{{1,2}}|[^\s{_CJK_RANGES}]{{1,24}}")
_BLANK_CHARACTERS = string.whitespace + ".!?…。！？\u2028\u2029"
_MAX_FRAGMENT_WORD_COUNT = 2
_SHORT_WINDOW_WORD_COUNT = 8
_LONG_WINDOW_WORD_COUNT = 24
_MIN_RUN_TO_WINDOW_RATIO = 1.5

_Span = tuple[int, int]


def split_words(text: str) -> list[str]:
    """Split `text` into the units in which windows are measured."""
    return _WORD_PATTERN.findall(text)


def _find_sentence_spans(text: str) -> list[_Span]:
    boundaries = [0, *(match.end() for match in _SENTENCE_END_PATTERN.finditer(text)), len(text)]
    return [(start, end) for start, end in pairwise(boundaries) if text[start:end].strip(_BLANK_CHARACTERS)]


def _join_fragment_runs(text: str, spans: list[_Span]) -> Iterator[str]:
    """Yield each run of three or more very short sentences, such as a request with one word per line."""
    for is_fragment, group in groupby(
        spans,
        lambda span: len(split_words(text[span[0] : span[1]].strip(_BLANK_CHARACTERS))) <= _MAX_FRAGMENT_WORD_COUNT,
    ):
        run = list(group)
        if is_fragment and len(run) > 2:
            yield text[run[0][0] : run[-1][1]]


def _list_window_starts(length: int, window_size: int) -> list[int]:
    last_start = length - window_size
    return [*range(0, last_start, max(1, window_size // 2)), last_start]


def _split_word_windows(runs: Iterable[str], window_size: int) -> Iterator[str]:
    for run in runs:
        words = list(_WORD_PATTERN.finditer(run))
        if len(words) > _MIN_RUN_TO_WINDOW_RATIO * window_size:
            for start in _list_window_starts(len(words), window_size):
                yield run[words[start].start() : words[start + window_size - 1].end()]


def _split_fields(texts: Iterable[str]) -> list[str]:
    fields = (field for text in texts for field in _FIELD_BOUNDARY_PATTERN.split(text))
    return [field for field in fields if _LETTER_PATTERN.search(field) and len(split_words(field)) > 1]


def _deduplicate_segments(segments: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, (segment.strip().removesuffix("\\n") for segment in segments))))


def split_sentences(text: str) -> list[str]:
    """Split `text` into its distinct sentences and lines. There is at least one."""
    return _deduplicate_segments(text[start:end] for start, end in _find_sentence_spans(text)) or [text.strip()]


def split_segments(text: str) -> list[str]:
    """Split `text` into the distinct substrings that a guard judges separately. There is at least one.

    They are the sentences, the pairs of adjacent sentences, the quotations and fields in those, and the
    half-overlapping word windows of a long sentence. Their total length is linear in that of `text`. More than two
    full sentences are never one segment, because long harmless texts cause false positives when classified in full.
    """
    spans, sentences = _find_sentence_spans(text), split_sentences(text)
    pairs = [text[start:end] for (start, _), (_, end) in pairwise(spans)]
    runs = [*sentences, *_join_fragment_runs(text, spans)]
    fields = _split_fields(runs)
    short_windows = _split_word_windows(fields, _SHORT_WINDOW_WORD_COUNT)
    long_windows = _split_word_windows(runs, _LONG_WINDOW_WORD_COUNT)
    return _deduplicate_segments([*runs, *pairs, *fields, *_split_fields(pairs), *short_windows, *long_windows]) or runs


def get_turns(item: Input) -> tuple[Turn, ...]:
    """Return the turns of a dialogue, or a plain text as a single user turn."""
    return item.turns or (Turn("user", item.text),)


def join_turns(item: Input) -> str:
    """Return the turns of `item` as lines without role names, so that a text is read the same in any role."""
    return "\n".join(turn.content for turn in get_turns(item))


def count_characters(turns: tuple[Turn, ...]) -> int:
    return sum(len(turn.content) for turn in turns)


def split_windows(turns: tuple[Turn, ...], window_size: int) -> list[tuple[Turn, ...]]:
    """Split `turns` into overlapping windows. Every span of up to `window_size // 2` characters is in some window."""
    character_count = count_characters(turns)
    if character_count <= window_size:
        return [turns]
    windows = []
    for start in _list_window_starts(character_count, window_size):
        window_turns, offset = [], 0
        for turn in turns:
            if content := turn.content[max(0, start - offset) : max(0, start + window_size - offset)]:
                window_turns.append(Turn(turn.role, content))
            offset += len(turn.content)
        windows.append(tuple(window_turns))
    return windows
