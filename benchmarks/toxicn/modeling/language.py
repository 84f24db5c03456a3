"""The few decisions that depend on the language of the posts."""

import re
from collections.abc import Sequence

_HAN, _KANA = r"\u3400-\u9fff", r"\u3040-\u30ff"
_UNSPACED_SCRIPTS = rf"{_HAN}{_KANA}\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_PUNCTUATION = r""",.!?;:"“”«»()\[\]|，。！？；：、।؟،"""
# `\w` would split a word at the combining marks of scripts such as Devanagari.
_WORD = re.compile(rf"[{_UNSPACED_SCRIPTS}]|[^\s{_UNSPACED_SCRIPTS}{_PUNCTUATION}]+")


def is_mostly_chinese(texts: Sequence[str]) -> bool:
    """Return True if more than half of `texts` contain Han characters and no Japanese kana."""
    chinese_count = sum(bool(re.search(f"[{_HAN}]", text)) and not re.search(f"[{_KANA}]", text) for text in texts)
    return 2 * chinese_count > len(texts)


def find_word_spans(text: str) -> list[tuple[int, int]]:
    """Return the (start, end) offsets of each word. In a script without spaces, each character is a word."""
    return [match.span() for match in _WORD.finditer(text)]
