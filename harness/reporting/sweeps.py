"""The table and the plot of a sweep."""

from harness.config.assignments import format_assignments
from harness.pipeline.sweeps import SweepResult, SweepRow
from harness.reporting.formatting import format_interval, format_metric
from harness.reporting.plots import render_interval_plot
from harness.reporting.terminal import print_marks
from harness.util.console import print_result, print_table


def _format_title(result: SweepResult) -> str:
    split = f"in {result.folds} folds" if result.folds else result.split
    return f"{result.system} (recipe {result.recipe}) on {result.task} {split}, {result.n:,} examples"


def _format_set_options(row: SweepRow) -> str:
    return " ".join(f"--set {assignment}" for assignment in format_assignments(row.overrides))


def print_sweep(result: SweepResult) -> None:
    """Print the ranking and the options of the best cell, or the settings of each cell after a dry run."""
    print_result(f"{_format_title(result)}; seeds: {', '.join(map(str, result.seeds))}")
    if not result.identity:
        for row in result.rows:
            print_result(f"{row.label}: {_format_set_options(row) or 'the recipe unchanged'}")
        training_count = len(result.rows) * len(result.seeds) * (result.folds or 1)
        print_result(f"A real sweep would train at most {training_count:,} systems.")
        return
    columns = {
        "settings": [row.label for row in result.rows],
        "rank": [str(row.rank or "") for row in result.rows],
        result.metric: [format_metric(row.value) for row in result.rows],
        "95% interval": [format_interval(row.interval) for row in result.rows],
        "seed SD": [_format_optional(row.standard_deviation, ".4f") for row in result.rows],
        "difference": [_format_optional(row.difference, "+.4f") for row in result.rows],
        "p": [_format_optional(row.p_value, ".3f") for row in result.rows],
    }
    columns = {title: cells for title, cells in columns.items() if any(cells)}
    print_table(list(columns), list(zip(*columns.values(), strict=True)))
    print_result("")
    best_row = result.rows[0]
    shared_marks = dict(item for item in best_row.marks.items() if all(item in r.marks.items() for r in result.rows))
    print_marks(shared_marks)
    for row in result.rows:
        print_marks(dict(item for item in row.marks.items() if item not in shared_marks.items()), f"{row.label}: ")
    if "p" in columns:
        print_result("Each p is from a paired test against the first row, with Holm's correction.")
    if best_row.rank:
        print_result(f"Best: {_format_set_options(best_row) or 'the recipe unchanged'}")


def _format_optional(value: float | None, specification: str) -> str:
    return "" if value is None else format(value, specification)


def render_sweep_plot(result: SweepResult) -> str:
    """Plot the value and the interval of each ranked cell."""
    estimates = [(row.label, row.value, row.interval) for row in result.rows if row.value is not None]
    return render_interval_plot(_format_title(result), f"{result.metric}, with its 95% interval", estimates)
