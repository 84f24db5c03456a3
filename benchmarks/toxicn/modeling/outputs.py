"""Conversion of model output to quadruple predictions."""

from collections.abc import Sequence

from benchmarks.toxicn.formats.repair import repair_answer, repair_label, split_fields
from benchmarks.toxicn.records import GROUPS, NULL, Answer, is_complete_answer, is_group
from harness.engines.contract import Completion, FieldConstraint
from harness.records import Input, Prediction, Status


def _split_rows(line: str, field_count: int, groups: tuple[str, ...]) -> list[Sequence[str]]:
    """Return the fields of each row in `line`. Where triples are expected, the submission format is read too."""
    fields = split_fields(line.strip(" `"), field_count)
    if field_count == 3 and (len(fields) != 3 or not is_group(repair_label(fields[2], groups), groups)):
        quads = repair_answer(line, groups=groups).answer.quads
        triples = [quad[:3] for quad in quads if is_group(quad.group, groups) and "|" not in "".join(quad)]
        return [*triples] or [fields]
    return [fields]


def parse_rows(text: str, field_count: int, groups: tuple[str, ...] = GROUPS) -> tuple[str, ...]:
    """Return the unique rows of `text` that have `field_count` fields, normalised to `a|b` or `a|b|group`."""
    rows = [row for line in text.split("\n") for row in _split_rows(line, field_count, groups)]
    valid_rows = [
        [row[0] or NULL, row[1], *(repair_label(field, groups) for field in row[2:])]
        for row in rows
        if len(row) == field_count and row[1]
    ]
    return tuple(dict.fromkeys("|".join(row) for row in valid_rows))


def build_span_constraints(post_text: str) -> tuple[FieldConstraint, FieldConstraint]:
    """Constrain the target and the argument each to a substring of `post_text` or NULL."""
    return FieldConstraint((NULL,), post_text), FieldConstraint((NULL,), post_text)


def build_prediction(
    item: Input, text: str, completions: Sequence[Completion], groups: tuple[str, ...]
) -> Prediction[Answer]:
    """Repair and parse `text`, a submission-format answer assembled from `completions`, and derive its status."""
    answer = repair_answer(text, post_text=item.text, groups=groups).answer
    status = Status.OK
    if any(completion.filtered for completion in completions):
        status = Status.FILTERED
    elif any(completion.cut_off for completion in completions):
        status = Status.CUT_OFF
    elif not is_complete_answer(answer, groups):
        status = Status.UNPARSED
    raw = "\n".join(completion.raw for completion in completions)
    return Prediction(item.id, answer, raw, status, any(completion.truncated for completion in completions))
