"""harness export"""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.cli.runs import RUN_HELP
from harness.util.console import print_result


def export_system(
    run: Annotated[str, typer.Argument(help=RUN_HELP)],
    output: Annotated[Path, typer.Option("-o", "--output", help="A new or empty directory.")],
    include_data: Annotated[
        bool, typer.Option("--include-data", help="Also export the files that reveal dataset text.")
    ] = False,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Write a trained system and its model card, for sharing."""
    from harness.pipeline.sharing import system_export

    report = system_export.export(run, output, include_data=include_data, runs_dir=runs_dir)
    if as_json:
        options.print_json(report.model_dump(mode="json"))
        return
    for path, content in report.omitted.items():
        print_result(f"Left out {path}: {content}.")
    if not report.can_predict:
        print_result("This export cannot predict. If the data's terms allow it, export with --include-data.")
    print_result(f"Exported to {report.directory}. Read its README.md before you share it.")
