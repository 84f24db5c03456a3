"""harness compare"""

from typing import Annotated

import typer

from harness.cli import options

_Source = Annotated[
    str, typer.Argument(help="A run or a prediction file. For seeds: a --name, a directory of runs, or PATH,PATH.")
]


@options.add_task_options()
@options.add_prediction_file_options()
def compare_sources(
    a: _Source,
    b: _Source,
    *,
    task: options.OptionalTask = None,
    split: options.Split = None,
    metric: Annotated[str, typer.Option("--metric", help="The metric to test.")] = "score",
    repaired: Annotated[bool, typer.Option("--repaired", help="Compare files after repair, not as written.")] = False,
    file_options: options.Values,
    task_options: options.Values,
    data_dir: options.DataDir = None,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Test whether A and B differ significantly, given the noise of the examples and of the seeds."""
    from harness import compare
    from harness.reporting import terminal

    comparison = compare(
        a,
        b,
        task,
        split,
        metric=metric,
        repaired=repaired,
        data_dir=data_dir,
        runs_dir=runs_dir,
        **file_options,
        **task_options,
    )
    if as_json:
        options.print_json(comparison.model_dump(mode="json"))
    else:
        terminal.print_comparison(comparison)
