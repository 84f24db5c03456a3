"""Detection of prediction rows that are misaligned with their posts. Uses predicted spans only, never gold."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.toxicn.records import NULL, Answer
from harness.records import Input

_WINDOW_SIZE, _MIN_WINDOW_SIZE = 20, 5
_WINDOW_MISMATCH_THRESHOLD = 0.85
_SPAN_SAMPLE_SIZE = 200
_SPAN_COVERAGE_THRESHOLD = 0.4

OtherSplitsLoader = Callable[[], Mapping[str, Sequence[Input]]]
"""Returns the posts of the task's other splits by split name. Called only if rows are misaligned."""


@dataclass(frozen=True)
class Misalignment:
    defect_type: str
    cause: str
    row_indices: list[int]
    permutation: list[int] | None = None
    """The row index for each post, if reordering the rows restores the alignment."""


def _get_searchable_spans(answer: Answer) -> list[str]:
    return [span for quad in answer.quads for span in quad[:2] if len(span) > 1 and span != NULL]


def find_misaligned_rows(answers: Sequence[Answer], posts: Sequence[Input]) -> list[int]:
    """Return the indices of the mismatched rows that lie in a sliding window of mostly mismatched rows.

    A row is mismatched if none of its spans occurs in its post. An isolated mismatch is only a wrong prediction.
    """
    rows = [(index, spans) for index, answer in enumerate(answers) if (spans := _get_searchable_spans(answer))]
    window_size = min(_WINDOW_SIZE, len(rows))
    if window_size < _MIN_WINDOW_SIZE:
        return []
    is_mismatched = np.array([not any(span in posts[index].text for span in spans) for index, spans in rows])
    window = np.ones(window_size)
    is_misaligned_window = np.convolve(is_mismatched, window, "valid") >= _WINDOW_MISMATCH_THRESHOLD * window_size
    in_misaligned_window = np.convolve(is_misaligned_window, window) > 0
    return [rows[index][0] for index in np.flatnonzero(in_misaligned_window & is_mismatched)]


def _rank_posts_by_id(posts: Sequence[Input], key: Callable[[str], object]) -> list[int]:
    indices = sorted(range(len(posts)), key=lambda index: key(posts[index].id))  # type: ignore[arg-type,return-value]
    return [int(rank) for rank in np.argsort(indices)]


def _compute_span_coverage(spans: Sequence[str], posts: Sequence[Input]) -> float:
    """Return the fraction of `spans` that occur in any of `posts`."""
    text = "\n".join(post.text for post in posts)
    return sum(span in text for span in spans) / len(spans)


def detect_misalignment(
    answers: Sequence[Answer], posts: Sequence[Input], load_other_splits: OtherSplitsLoader
) -> Misalignment | None:
    """Diagnose a wrong row order or a wrong split. Return None if `answers` is aligned with `posts`."""
    row_indices = find_misaligned_rows(answers, posts)
    if not row_indices:
        return None
    # Numeric order, then lexicographic order.
    for key in (lambda id: (len(id), id), str):
        permutation = _rank_posts_by_id(posts, key)
        if len(find_misaligned_rows([answers[index] for index in permutation], posts)) < len(row_indices) / 10:
            cause = "the rows are sorted by id, not in the test file's order"
            return Misalignment("wrong order", cause, row_indices, permutation)

    stride = max(1, len(row_indices) // _SPAN_SAMPLE_SIZE)
    longest_spans = [max(_get_searchable_spans(answers[index]), key=len) for index in row_indices[::stride]]
    coverage = _compute_span_coverage(longest_spans, posts)
    coverage_by_split = {
        split: _compute_span_coverage(longest_spans, split_posts) for split, split_posts in load_other_splits().items()
    }
    best_split = max(coverage_by_split, key=coverage_by_split.__getitem__, default="")
    if best_split and coverage_by_split[best_split] > max(coverage, _SPAN_COVERAGE_THRESHOLD):
        return Misalignment("wrong split", f"the rows match the posts of split {best_split}", row_indices)
    if coverage > _SPAN_COVERAGE_THRESHOLD:
        return Misalignment("wrong order", "the rows match other posts of this split", row_indices)
    return Misalignment("wrong split", "the rows' spans occur in none of these posts", row_indices)


def find_block_starts(lines: Sequence[str], posts: Sequence[Input]) -> list[int] | None:
    """Return the index of the line that starts with each post's id, or None unless every id appears in order."""
    starts: list[int] = []
    for index, line in enumerate(lines):
        if len(starts) < len(posts) and re.split(r"[\s.:：,，]", line, maxsplit=1)[0] == posts[len(starts)].id:
            starts.append(index)
    return starts if len(starts) == len(posts) else None
