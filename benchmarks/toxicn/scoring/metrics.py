"""Micro precision, recall and F1 from weighted counts."""

from collections.abc import Sequence

from benchmarks.toxicn.records import GROUPS, NON_HATE
from benchmarks.toxicn.scoring.matching import REQUIRED_FIELD_MASKS
from harness.metrics.outcomes import OutcomeMatrix, Stratum, divide_or_nan
from harness.util.arrays import Floats


def _compute_primary_metrics(totals: dict[str, Floats], prefix: str = "") -> dict[str, Floats]:
    zero = 0 * totals["gold"]
    denominator = totals.get(f"{prefix}gold", zero) + totals.get(f"{prefix}predicted", zero)
    hard_f1, soft_f1 = (
        divide_or_nan(2 * totals.get(prefix + name, zero), denominator) for name in ("quad_hard", "quad_soft")
    )
    return {"score": (hard_f1 + soft_f1) / 2, "quad_hard_f1": hard_f1, "quad_soft_f1": soft_f1}


def _list_groups(count_names: Sequence[str]) -> tuple[str, ...]:
    """Return the groups that have counts, or all the built-in groups if no other has."""
    groups = {name.rpartition("/")[0] for name in count_names} - {"", NON_HATE}
    return GROUPS if groups <= set(GROUPS) else tuple(sorted(groups))


def list_strata(count_names: Sequence[str]) -> list[Stratum]:
    """Return the posts, and the gold and the predicted quadruples, overall and per group."""
    strata = [Stratum(("posts",), {"posts": 1, "labels_right": 1}, {"posts": 1})]
    for prefix in ("", *(f"{group}/" for group in (*_list_groups(count_names), NON_HATE))):
        gold, predicted = f"{prefix}gold", f"{prefix}predicted"
        matches = [prefix + name for name in (("quad_hard", "quad_soft") if prefix else REQUIRED_FIELD_MASKS)]
        strata += [
            Stratum((gold,), dict.fromkeys((gold, predicted, *matches), 1), {gold: 1}),
            Stratum((predicted,), {}, {predicted: 1}),
        ]
    return strata


def compute_slice_metrics(rows: OutcomeMatrix, weights: Floats) -> dict[str, Floats]:
    return _compute_primary_metrics(rows.sum_counts(weights))


def compute_metrics(rows: OutcomeMatrix, weights: Floats) -> dict[str, Floats]:
    totals = rows.sum_counts(weights)
    metrics = {"score": _compute_primary_metrics(totals)["score"]}
    for name in REQUIRED_FIELD_MASKS:
        metrics[f"{name}_f1"] = divide_or_nan(2 * totals[name], totals["gold"] + totals["predicted"])
        metrics[f"{name}_precision"] = divide_or_nan(totals[name], totals["predicted"])
        metrics[f"{name}_recall"] = divide_or_nan(totals[name], totals["gold"])
    metrics["label_accuracy"] = divide_or_nan(totals["labels_right"], totals["posts"])
    for group in (*_list_groups(rows.names), NON_HATE):
        metrics[f"group/{group}/n"] = totals.get(f"{group}/gold", 0 * totals["gold"])
        metrics |= {
            f"group/{group}/{name}": value for name, value in _compute_primary_metrics(totals, f"{group}/").items()
        }
    return metrics
