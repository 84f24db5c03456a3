"""Error analysis of quadruples: the cost of each mistake type and of each span, and the confusion between groups."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from benchmarks.toxicn.records import NON_HATE, Answer, is_group
from benchmarks.toxicn.scoring.matching import (
    REQUIRED_FIELD_MASKS,
    SoftMatcher,
    classify_pair,
    compute_match_masks,
    is_match,
    pair_quads,
)
from harness.task import Breakdown

_SEVERAL, _OTHER = "(several)", "(other)"
_ALL_FIELDS = REQUIRED_FIELD_MASKS["quad_hard"] | REQUIRED_FIELD_MASKS["quad_soft"]
_SPAN_FIELDS = REQUIRED_FIELD_MASKS["pair_hard"] | REQUIRED_FIELD_MASKS["pair_soft"]
_LABEL_FIELDS = _ALL_FIELDS & ~_SPAN_FIELDS


class _Correction(NamedTuple):
    """The correction of one mistake: its table and row, and its change to the numerator and denominator of `score`."""

    table: str
    row: str
    hit_change: int
    prediction_change: int = 0


_MISSED = _Correction("mistake", "missed", 2, 1)
_SPURIOUS = _Correction("mistake", "spurious", 0, -1)
_MALFORMED = _Correction("mistake", "malformed", 0, -1)


def _count_hits(mask: int) -> int:
    """Return the number of matches, hard and soft, that a pair with `mask` adds to `score`."""
    return is_match(mask, "quad_hard") + is_match(mask, "quad_soft")


def _classify_spans(mask: int) -> str | None:
    for tolerance, suffix in (("soft", "wrong"), ("hard", "boundary")):
        if spans := [span for span in ("target", "argument") if not is_match(mask, f"{span}_{tolerance}")]:
            return f"{' and '.join(spans)} {suffix}"
    return None


def _list_corrections(mask: int) -> Iterator[_Correction]:
    """Yield the corrections of a predicted quadruple that is paired with a gold quadruple under `mask`."""
    if span_mistake := _classify_spans(mask):
        yield _Correction("span", span_mistake, _count_hits(mask | _SPAN_FIELDS) - _count_hits(mask))
    if not is_match(mask, "pair_soft"):
        yield from (_MISSED, _SPURIOUS)
    elif mistake := classify_pair(mask):
        corrected_mask = mask | (_SPAN_FIELDS if mistake == "boundary" else _LABEL_FIELDS)
        yield _Correction("mistake", mistake, _count_hits(corrected_mask) - _count_hits(mask))


def _build_cost_tables(correction_counts: Counter[_Correction], hit_count: int, denominator: int) -> Breakdown:
    totals: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for (table, row, hit_change, prediction_change), count in correction_counts.items():
        totals[table, row].update(count=count, hits=count * hit_change, predictions=count * prediction_change)
    gains = {
        key: (hit_count + total["hits"]) / max(denominator + total["predictions"], 1) - hit_count / denominator
        for key, total in totals.items()
    }
    tables: Breakdown = {}
    for table, row in sorted(gains, key=lambda key: (key[0], -gains[key], key[1])):
        tables.setdefault(table, {})[row] = {
            "count": totals[table, row]["count"],
            "gain if corrected": gains[table, row],
        }
    return tables


def _build_confusion_table(field_counts: Counter[tuple[str, str]], groups: Sequence[str]) -> Breakdown:
    """Count pairs by gold and predicted group. A field outside `groups` is never a key, since it may be any text."""
    names = (*groups, NON_HATE, _SEVERAL, _OTHER)
    cell_counts: Counter[tuple[str, str]] = Counter()
    for (gold, predicted), count in field_counts.items():
        row = gold if gold in names else _SEVERAL if is_group(gold, groups) else _OTHER
        cell_counts[row, row if predicted == gold else predicted if predicted in names else _OTHER] += count
    row_names = [name for name in names if any(name == row for row, _ in cell_counts)]
    column_names = [name for name in names if any(name in cell for cell in cell_counts)]
    rows: dict[str, dict[str, int | float | None]] = {
        row: {column: cell_counts[row, column] for column in column_names} for row in row_names
    }
    return {"gold / predicted": rows} if rows else {}


def compute_breakdown(
    answers: Iterable[tuple[Answer, Answer]], is_soft_match: SoftMatcher, groups: Sequence[str]
) -> Breakdown:
    """Build the tables for the (gold, predicted) `answers` of all posts. A table without rows is omitted."""
    mask_counts: Counter[int] = Counter()
    field_counts: Counter[tuple[str, str]] = Counter()
    gold_count = predicted_count = malformed_count = 0
    for gold, predicted in answers:
        gold_count += len(gold.quads)
        predicted_count += len(predicted.quads)
        malformed_count += predicted.malformed
        for gold_index, predicted_index, mask in pair_quads(compute_match_masks(gold, predicted, is_soft_match)):
            mask_counts[mask] += 1
            if is_match(mask, "pair_soft"):
                field_counts[gold.quads[gold_index].group, predicted.quads[predicted_index].group] += 1
    pair_count = mask_counts.total()
    correction_counts = Counter(
        {_MISSED: gold_count - pair_count, _SPURIOUS: predicted_count - pair_count, _MALFORMED: malformed_count}
    )
    for mask, count in mask_counts.items():
        correction_counts.update(dict.fromkeys(_list_corrections(mask), count))
    hit_count = sum(count * _count_hits(mask) for mask, count in mask_counts.items())
    cost_tables = _build_cost_tables(+correction_counts, hit_count, gold_count + predicted_count + malformed_count)
    return cost_tables | _build_confusion_table(field_counts, groups)
