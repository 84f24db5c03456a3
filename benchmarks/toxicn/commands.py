"""The `harness validate` and `harness submit` commands."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.errors import EXIT_CHECK_FAILED
from harness.util.console import print_result, print_table

_TaskOption = Annotated[str | None, typer.Option("--task", help="A quadruple task or file. By default, ccl25.")]
_TestFileOption = Annotated[
    Path | None, typer.Option("--test-file", help="A file of unlabelled posts, in the CCL format.")
]
_UNUSED_TASK_OPTIONS = ("protocol", "taxonomy", "attacks", "unsafe_label", "label_threshold", "judge")
_MAX_REPORTED_LOCATIONS = 5


@options.add_task_options(*_UNUSED_TASK_OPTIONS)
@options.add_prediction_file_options("probability_field", "unsafe_verdict")
def validate_entry(
    file: Annotated[Path, typer.Argument(help="A submission, or any prediction file.")],
    task: _TaskOption = None,
    split: options.Split = None,
    test_file: _TestFileOption = None,
    *,
    task_options: options.Values,
    file_options: options.Values,
    data_dir: options.DataDir = None,
    as_json: options.Json = False,
) -> None:
    """List a submission's defects. Exits 1 if it has any."""
    from benchmarks.toxicn import submission

    defects = submission.validate_submission(
        file, task, split, test_file=test_file, data_dir=data_dir, **file_options, **task_options
    )
    if as_json:
        entries = [
            {
                "kind": defect.defect_type,
                "count": defect.count,
                "first": defect.locations[:_MAX_REPORTED_LOCATIONS],
                "detail": defect.detail,
            }
            for defect in defects
        ]
        options.print_json({"valid": not defects, "defects": entries})
    elif defects:
        print_result(f"{file} is not a valid submission.")
        rows = [
            [
                defect.defect_type,
                f"{defect.count:,}",
                ", ".join(defect.locations[:_MAX_REPORTED_LOCATIONS]),
                defect.detail,
            ]
            for defect in defects
        ]
        print_table(["defect", "rows", "first at", ""], rows, numeric=False)
    else:
        print_result(f"{file} is valid.")
    if defects:
        raise typer.Exit(EXIT_CHECK_FAILED)


@options.add_task_options(*_UNUSED_TASK_OPTIONS)
@options.add_prediction_file_options("probability_field", "unsafe_verdict")
def submit_entry(
    source: Annotated[Path, typer.Argument(metavar="RUN_OR_FILE", help="A run directory, or any prediction file.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The submission to write.")],
    task: _TaskOption = None,
    split: options.Split = None,
    test_file: _TestFileOption = None,
    *,
    task_options: options.Values,
    file_options: options.Values,
    data_dir: options.DataDir = None,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Convert a run or a prediction file to a valid CCL submission."""
    from benchmarks.toxicn import submission

    report = submission.write_submission(
        source,
        output,
        task,
        split,
        test_file=test_file,
        data_dir=data_dir,
        runs_dir=runs_dir,
        **file_options,
        **task_options,
    )
    if as_json:
        options.print_json({"file": str(output), **report._asdict()})
    else:
        print_result(f"Wrote {output}: {report.n:,} lines for {report.posts}, validated.")
        print_result(f"Fallback lines, for posts with no usable answer: {report.fallbacks:,}.")
        print_table(["change", "rows"], [[change, f"{count:,}"] for change, count in report.changes.items()])
        if report.overlap:
            print_result(f"Leaked: {report.overlap:,} of these posts overlap the system's training data.")
    if report.overlap:
        raise typer.Exit(EXIT_CHECK_FAILED)
