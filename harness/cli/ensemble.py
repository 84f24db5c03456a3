"""harness ensemble"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options
from harness.errors import InputError
from harness.util.console import print_result, print_table

if TYPE_CHECKING:
    from harness.pipeline.ensembling import EnsembleReport


def _parse_weights(text: str) -> list[float]:
    try:
        return [float(value) for value in text.split(",")]
    except ValueError:
        raise InputError(f"--weights {text}: expected numbers separated by commas, such as 2,1,0.5.") from None


def _print_report(report: "EnsembleReport") -> None:
    from harness.reporting.formatting import format_metric
    from harness.reporting.terminal import print_marks

    print_result(f"Wrote {report.file}: {report.n:,} predictions for {report.task} {report.split}.")
    if fit := report.fit:
        print_result(f"Weights fitted on {fit.n:,} examples of {fit.split}, where the ensemble scores {fit.score:.4f}.")
    if not report.metrics:
        print_result(f"{report.split} has no labels, so there is no score.")
        print_table(["member", "weight"], [[member.name, f"{member.weight:.3f}"] for member in report.members])
        return
    print_marks(report.marks)
    bounds = report.intervals["score"]
    interval = ", 95% interval {:.3f}–{:.3f}".format(*bounds) if bounds else ""
    protocol = f" ({report.protocol} protocol)" if report.protocol else ""
    print_result(f"Score{protocol}: {format_metric(report.metrics['score'])}{interval}.")
    rows = [
        [member.name, f"{member.weight:.3f}", format_metric(member.score), format_metric(member.worth)]
        for member in report.members
    ]
    print_table(["member", "weight", "own score", "worth"], rows)
    print_result("\nWorth is the ensemble's score minus its score without that member.")


@options.add_task_options()
@options.add_prediction_file_options()
def combine_members(
    members: Annotated[list[Path], typer.Argument(metavar="RUN_OR_FILE...", help="Runs and prediction files.")],
    *,
    task: options.Task,
    output: Annotated[Path, typer.Option("-o", "--output", help="The entry to write.")],
    split: options.Split = None,
    weights: Annotated[
        str | None, typer.Option("--weights", metavar="W,...", help="By default equal, and near copies share one.")
    ] = None,
    fit_on: Annotated[
        list[Path] | None,
        typer.Option("--fit-on", metavar="RUN_OR_FILE", help="Fit the weights on dev or folds. Once for each member."),
    ] = None,
    fit_split: Annotated[
        str | None, typer.Option("--fit-split", help="dev or folds. By default, folds if --fit-on has such a run.")
    ] = None,
    file_options: options.Values,
    task_options: options.Values,
    data_dir: options.DataDir = None,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Combine runs and prediction files into one entry, and report each member's worth."""
    from harness.pipeline.ensembling import ensemble

    report = ensemble(
        members,
        output,
        task,
        split,
        weights=None if weights is None else _parse_weights(weights),
        fit_on=fit_on,
        fit_split=fit_split,
        data_dir=data_dir,
        runs_dir=runs_dir,
        **file_options,
        **task_options,
    )
    if as_json:
        options.print_json(report.model_dump(mode="json"))
    else:
        _print_report(report)
