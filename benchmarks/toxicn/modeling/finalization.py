"""Conversion of repaired answers to the valid quadruples that a submission requires."""

import re

from benchmarks.toxicn.formats.validation import find_line_defects
from benchmarks.toxicn.modeling.language import find_word_spans, is_mostly_chinese
from benchmarks.toxicn.modeling.targets import GroupOrder
from benchmarks.toxicn.records import NON_HATE, NULL, Answer, Quad, format_line, is_group
from harness.records import Input

_CLAUSE_END = re.compile(r"[，。！？,!?\n]")
_RESERVED_TOKEN = re.compile(r"(?i)\[(?:SEP|END)\]|</?think>|[|｜`]")


def _sanitize_span(span: str) -> str:
    return " ".join(_RESERVED_TOKEN.sub(" ", span).split())


def _is_valid_quad(quad: Quad, post: Input, groups: tuple[str, ...]) -> bool:
    return not find_line_defects(format_line((quad,)), post, groups)


def build_fallback_quad(post: Input) -> Quad:
    """Build a heuristic quadruple from the longest clause, for a post that has no usable answer.

    Any line counts as a prediction, so a heuristic costs nothing extra. It matches 7% of CCL's training posts.
    """
    clauses = [clause for segment in _CLAUSE_END.split(post.text) if (clause := _sanitize_span(segment))]
    longest_clause = max(clauses, key=len, default="")
    word_spans = [] if is_mostly_chinese([post.text]) else find_word_spans(longest_clause)
    target_end = word_spans[0][1] if word_spans else 2
    quad = Quad.from_group(longest_clause[:target_end].strip(), longest_clause[target_end:].strip(), NON_HATE)
    return quad if _is_valid_quad(quad, post, ()) else Quad.from_group(NULL, NULL, NON_HATE)


def finalize_quads(
    answer: Answer, post: Input, group_order: GroupOrder, groups: tuple[str, ...]
) -> tuple[tuple[Quad, ...], set[str]]:
    """Resolve the ambiguous defects that repair preserves. Return the valid quadruples and the change names."""
    changes = {"unusable items dropped"} if answer.malformed else set()
    valid_quads = []
    for quad in answer.quads:
        target, argument = (" ".join(span.splitlines()).strip() for span in quad[:2])
        final_quad = Quad.from_group(target, argument, group_order(quad.group))
        if not _is_valid_quad(final_quad, post, groups):
            final_quad = Quad.from_group(_sanitize_span(target), _sanitize_span(argument), final_quad.group)
        if not is_group(quad.group, groups) or not _is_valid_quad(final_quad, post, groups):
            changes.add("unusable items dropped")
            continue
        if final_quad[:2] != quad[:2]:
            changes.add("separators taken out of spans")
        if final_quad.group != quad.group:
            changes.add("groups reordered")
        if final_quad.hateful != quad.hateful:
            changes.add("hateful set from the group")
        valid_quads.append(final_quad)
    return tuple(dict.fromkeys(valid_quads)), changes
