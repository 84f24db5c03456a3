"""harness score"""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options


@options.add_task_options()
@options.add_prediction_file_options()
def score_file(
    file: Annotated[Path, typer.Argument(help="Text, JSON, JSON Lines, CSV, TSV, XLSX or Parquet.")],
    *,
    task: options.Task,
    split: options.Split = None,
    file_options: options.Values,
    task_options: options.Values,
    data_dir: options.DataDir = None,
    as_json: options.Json = False,
) -> None:
    """Score any prediction file, as written and after repair."""
    from harness.pipeline import scoring

    scores = scoring.score(file, task, split, data_dir=data_dir, **file_options, **task_options)
    if as_json:
        options.print_json(scores.model_dump(mode="json", exclude={"outcomes", "after_repair"}))
    else:
        from harness.reporting.terminal import print_file_scores

        print_file_scores(scores)
