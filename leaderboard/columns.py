"""The metrics that a table shows."""

import csv
import re
from collections.abc import Mapping

from harness.errors import InputError
from harness.metrics.summary import compute_metric_values
from harness.store.result import Scores


def parse_columns(text: str) -> dict[str, str]:
    """Parse the value of `--columns`, a CSV row of `METRIC` or `TITLE=METRIC` items, into metrics by title."""
    metrics_by_title: dict[str, str] = {}
    for item in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True)) or [""]:
        # A slice's name may contain "=", so a title ends before the first "/".
        match = re.fullmatch(r"(?:([^=/]*)=)?(.*)", item)
        assert match
        metric = match[2].strip()
        title = (match[1] or metric).strip()
        if not metric or title in metrics_by_title:
            fault = f"has the column '{title}' twice" if metric else "has an empty item"
            raise InputError(f"--columns '{text}' {fault}. Write it as score,Hard=quad_hard_f1,group/Racism/score.")
        metrics_by_title[title] = metric
    return metrics_by_title


def get_default_columns(scores: Scores) -> dict[str, str]:
    return {metric: metric for metric in ("score", *scores.task_class.table_metrics)}


def collect_metric_values(scores: Scores, columns: Mapping[str, str]) -> dict[str, float | None]:
    """Return all metrics of `scores`. They are recomputed if one of `columns` is missing, as in an older result."""
    values = dict(scores.metrics)
    for table, slices in scores.slices.items():
        for row, estimates in slices.items():
            values |= {f"{table}/{row}/{name}": value for name, value in estimates.metrics.items()}
    if scores.outcomes and not values.keys() >= set(columns.values()):
        return compute_metric_values(scores.outcomes, scores.task_class) | values
    return values
