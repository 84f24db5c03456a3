"""Human-readable reports on stdout."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from harness.config.assignments import format_assignments
from harness.metrics.resampling import SIGNIFICANCE_LEVEL
from harness.metrics.summary import Estimates
from harness.pipeline.scoring import FileScores
from harness.reporting.formatting import format_counts, format_interval, format_metric
from harness.store.result import Run, Scores
from harness.util.console import print_result, print_table

if TYPE_CHECKING:  # These load the training pipeline, which `score` does not need.
    from harness.pipeline.comparison import Comparison
    from harness.pipeline.dry_run import DryRunReport

_MAX_LISTED_ITEMS = 8


def _format_interval(estimates: Estimates, metric: str) -> str:
    return format_interval(estimates.intervals.get(metric))


def _format_value(value: object) -> str:
    return format_metric(value) if isinstance(value, float | None) else str(value)


def _describe_split(scores: Scores | Comparison) -> str:
    protocol = f", {scores.protocol} protocol" if scores.protocol else ""
    return f"{scores.task} {scores.split}, {scores.n:,} examples{protocol}"


def print_marks(marks: Mapping[str, str], prefix: str = "") -> None:
    for name, reason in marks.items():
        print_result(f"{prefix}{name.capitalize()}: {reason}.")


def _print_metrics(scores: Scores, value_title: str, extra_columns: Mapping[str, Mapping[str, float | None]]) -> None:
    """Print one row per metric. `x_precision` and `x_recall` become columns in the row of `x_f1`."""
    metrics = scores.metrics
    suffixes = [suffix for suffix in ("precision", "recall") if any(name.endswith(f"_{suffix}") for name in metrics)]
    rows = []
    for name, value in metrics.items():
        if name.endswith(("_precision", "_recall")):
            continue
        related_names = [re.sub("_f1$", f"_{suffix}", name) for suffix in suffixes]
        related_cells = [
            format_metric(metrics[related_name]) if related_name != name and related_name in metrics else ""
            for related_name in related_names
        ]
        extra_cells = [format_metric(column.get(name)) for column in extra_columns.values()]
        rows.append([name, format_metric(value), _format_interval(scores, name), *related_cells, *extra_cells])
    print_table(["metric", value_title, "95% interval", *suffixes, *extra_columns], rows)


def _print_slices(scores: Scores) -> None:
    for table, slices in scores.slices.items():
        defined_metrics = [
            metric
            for metric in next(iter(slices.values())).metrics
            if any(estimates.metrics[metric] is not None for estimates in slices.values())
        ]
        if not defined_metrics:
            continue
        primary_metric, *other_metrics = defined_metrics
        rows = [
            [
                slice_name,
                f"{estimates.n:,}",
                format_metric(estimates.metrics[primary_metric], 3),
                _format_interval(estimates, primary_metric),
                *(format_metric(estimates.metrics[metric], 3) for metric in other_metrics),
            ]
            for slice_name, estimates in slices.items()
        ]
        print_table([table, "n", primary_metric, "95% interval", *other_metrics], rows)
    for table, cells_by_row in scores.breakdown.items():
        rows = [[row, *map(_format_value, cells.values())] for row, cells in cells_by_row.items()]
        print_table([table, *next(iter(cells_by_row.values()), ())], rows)
    if scores.mistakes:
        print_result(f"\nMistakes: {format_counts(scores.mistakes)}.")


def _print_training_report(report: Mapping[str, Any]) -> None:
    for name, value in report.items():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            print_table(list(value[0]), [[_format_value(cell) for cell in row.values()] for row in value])
        elif name == "examples":
            print_result(f"Training examples: {value:,}.")
        else:
            print_result(f"{name.replace('_', ' ').capitalize()}: {_format_value(value)}.")


def print_run(run: Run) -> None:
    result = run.result
    overrides = "".join(f", {assignment}" for assignment in format_assignments(result.overrides))
    name = f"{result.name}: " if result.name else ""
    print_result(f"{name}{result.system} (recipe {result.recipe}{overrides}) on {_describe_split(result)}")
    print_marks(result.marks)
    _print_metrics(result, "value", result.references)
    _print_slices(result)
    _print_training_report(result.training)
    print_result(f"Statuses: {format_counts(result.statuses)}; texts truncated: {result.truncated:,}.")
    print_result(
        f"Leak check: {result.leakage.removed:,} removed from training, {result.leakage.overlap:,} overlapping."
    )
    if latency := result.latency:
        print_result(
            f"Latency of {latency.requests:,} single requests: p50 {latency.p50_ms:,.1f} ms, "
            f"p95 {latency.p95_ms:,.1f} ms."
        )
    train_time, predict_time = (timedelta(seconds=round(result.seconds[phase])) for phase in ("train", "predict"))
    print_result(f"Training took {train_time} and prediction {predict_time}.\nRun directory: {run.folder}")


def print_file_scores(scores: FileScores) -> None:
    print_result(f"{scores.file} on {_describe_split(scores)}")
    print_marks(scores.marks)
    for note in scores.notes:
        print_result(note)
    if scores.outcomes is None:
        _print_metrics(scores.after_repair, "repaired", scores.references)
    else:
        repaired_column = {"repaired": scores.repaired} if scores.repairs else {}
        _print_metrics(scores, "as written", repaired_column | scores.references)
    if scores.repairs:
        print_result(f"\nRows repaired: {format_counts(scores.repairs)}.\nThe tables below use the repaired rows.")
    _print_slices(scores.after_repair)


def print_comparison(comparison: Comparison) -> None:
    print_result(f"{comparison.metric} on {_describe_split(comparison)}")
    for label, side in (("A", comparison.a), ("B", comparison.b)):
        interval = " ({:.3f}–{:.3f})".format(*side.interval) if side.interval else ""
        seeds = "" if side.spread is None else f" (mean of {side.seeds} seeds, standard deviation {side.spread:.4f})"
        print_result(f"{label}  {format_metric(side.value)}{interval}  {side.name}{seeds}")
        print_marks(side.marks, "   ")
    if comparison.difference is None or comparison.p_value is None:
        print_result("The difference is undefined.")
        return
    interval = ", 95% interval {:+.4f} to {:+.4f}".format(*comparison.interval) if comparison.interval else ""
    print_result(f"\nA − B = {comparison.difference:+.4f}{interval}, p = {comparison.p_value:.4f}")
    if comparison.p_value < SIGNIFICANCE_LEVEL:
        print_result(f"{'A' if (comparison.difference < 0) == comparison.lower_is_better else 'B'} is better.")
    else:
        print_result(f"The difference is not significant at the {SIGNIFICANCE_LEVEL:.0%} level.")
    rows = [
        [change.slice, f"{change.n:,}", f"{change.a:.3f}", f"{change.b:.3f}", f"{change.a - change.b:+.3f}"]
        for change in comparison.slices[:_MAX_LISTED_ITEMS]
    ]
    print_table(["slices with the largest score difference", "n", "A", "B", "A − B"], rows)
    print_result("")
    for label, example_ids in (("A", comparison.a_better), ("B", comparison.b_better)):
        id_list = f", such as {', '.join(example_ids[:_MAX_LISTED_ITEMS])}" if example_ids else ""
        print_result(f"{label} did better on {len(example_ids):,} examples{id_list}.")


def print_dry_run(report: DryRunReport) -> None:
    print_result(f"Recipe {report.recipe}, on {report.examples:,} training examples.")
    rows = [
        [
            stage.name,
            stage.model,
            *(f"{count:,}" if count else "" for count in (stage.examples, stage.tokens, stage.steps)),
            "unknown" if stage.memory_gb is None else f"{stage.memory_gb:.1f} GB",
        ]
        for stage in report.stages
    ]
    print_table(["stage", "model", "examples", "tokens", "steps", "memory per device"], rows)
    if rows:
        print_result("\nTokens and memory are estimates.")
    print_result(f"Launch: {shlex.join(report.launch) if report.launch else 'none; training runs in this process.'}")
    if report.split:
        print_result(f"A real run would score {report.scored_examples:,} examples of {report.split}.")
    if report.refusal:
        print_result(f"A real run would be refused: {report.refusal}")
