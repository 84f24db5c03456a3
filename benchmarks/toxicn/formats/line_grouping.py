"""Regrouping of the lines of raw model output into one text per post."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from benchmarks.toxicn.formats.alignment import find_block_starts
from benchmarks.toxicn.records import END
from harness.records import Input
from harness.util.reasoning import strip_end_tokens

_OPENING_TAG, _CLOSING_TAG = "<think>", "</think>"
_REASONING_BLOCK = re.compile(rf"{_OPENING_TAG}(?:(?!{_OPENING_TAG}).)*?{_CLOSING_TAG}", re.DOTALL)
# `[END] ` followed by a target separates two quadruples of one post, so only an id may follow whitespace.
_GLUED_BOUNDARY = re.compile(rf"(?<={re.escape(END)})(?:<\|\w+\|>|</s>)?(?:(?=[^\s\[<`])|\s+(?=\d+\s+[^\s|]))")


def _drop_blank_lines(lines: list[str]) -> list[str]:
    return [line for line in lines if strip_end_tokens(line) or _CLOSING_TAG in line]


def _drop_reasoning(lines: list[str]) -> list[str]:
    text = "\n".join(lines)
    if _OPENING_TAG in text or _CLOSING_TAG not in text:
        return _drop_blank_lines(_REASONING_BLOCK.sub("", text).split("\n"))
    # The chat template opened each block, so the next block starts where the answer ends.
    answer_lines = []
    for segment in text.split(_CLOSING_TAG)[1:]:
        answer, end_marker, _ = segment.strip().partition(END)
        answer_lines.append(answer + end_marker if end_marker else answer.partition("\n")[0])
    return answer_lines


def _split_glued_lines(lines: list[str]) -> list[str]:
    return [part for line in lines for part in _GLUED_BOUNDARY.split(line)]


def _join_lines_until_end(lines: list[str]) -> list[str]:
    """Join each line that contains `[END]` with the preceding lines, unless an answer follows the last of them."""
    ends = [index + 1 for index, line in enumerate(lines) if END in line]
    if not ends or any("|" in line for line in lines[ends[-1] :]):
        return lines
    return ["\n".join(lines[start:end]) for start, end in zip([0, *ends], ends, strict=False)]


_REGROUPINGS: dict[str, Callable[[list[str]], list[str]]] = {
    "blank lines": _drop_blank_lines,
    "lines of reasoning": _drop_reasoning,
    "answers on one line": _split_glued_lines,
    "answers over several lines": _join_lines_until_end,
}


def group_lines_by_post(lines: list[str], posts: Sequence[Input]) -> tuple[list[str], Counter[str]] | None:
    """Return one text per post and the number of lines that each repair added or removed, or None if none fits."""
    repair_counts: Counter[str] = Counter()
    regroupings = iter(_REGROUPINGS.items())
    while len(lines) != len(posts):
        if starts := find_block_starts(lines, posts):
            blocks = zip(starts, [*starts[1:], len(lines)], strict=True)
            return ["\n".join(lines[start:end]) for start, end in blocks], +repair_counts
        if (regrouping := next(regroupings, None)) is None:
            return None
        name, regroup_lines = regrouping
        previous_count, lines = len(lines), regroup_lines(lines)
        repair_counts[name] = abs(len(lines) - previous_count)
    return lines, +repair_counts
