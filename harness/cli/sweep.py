"""harness sweep"""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.errors import EXIT_CHECK_FAILED, EXIT_INCOMPLETE, InputError
from harness.util.console import print_result

_Grid = Annotated[
    list[str] | None, typer.Option("--grid", metavar="KEY=V1,V2", help="The values to try for one key of the recipe.")
]
_Variants = Annotated[str | None, typer.Option("--variants", help="A sweep file, or a name in `harness list sweeps`.")]
_Output = Annotated[
    Path | None, typer.Option("-o", "--output", help="The SVG plot. By default, a file in the runs directory.")
]


@options.add_task_options("attacks")
def run_sweep(
    *,
    system: options.System,
    task: options.Task,
    grid: _Grid = None,
    variants: _Variants = None,
    seeds: options.Seeds = None,
    folds: options.Folds = None,
    metric: Annotated[str, typer.Option("--metric", help="The metric to rank by.")] = "score",
    recipe: options.Recipe = None,
    assignments: options.Set = None,
    split: Annotated[str | None, typer.Option("--split", help="Only dev, the default.")] = None,
    limit: options.Limit = None,
    train_limit: options.TrainLimit = None,
    train_on: options.TrainOn = None,
    hardware: options.Hardware = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate and list the cells, and run none.")] = False,
    output: _Output = None,
    task_options: options.Values,
    data_dir: options.DataDir = None,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Run a grid of settings on dev or on folds, and rank them."""
    from harness.pipeline.sweeps import sweep
    from harness.records import Mark
    from harness.reporting.sweeps import print_sweep, render_sweep_plot
    from harness.store.overwrite import check_outputs
    from harness.store.result import get_runs_directory
    from harness.util.files import write_atomically

    if output and (dry_run or output.suffix.lower() != ".svg" or output.is_dir()):
        raise InputError(f"-o {output}: expected the name of an .svg file for the plot, and no --dry-run.")
    check_outputs([output], [task, train_on])
    result = sweep(
        system,
        task,
        grid=options.parse_grid(grid),
        variants=variants,
        seeds=seeds,
        folds=folds,
        metric=metric,
        dry_run=dry_run,
        recipe=recipe,
        overrides=options.parse_overrides(assignments),
        split=split,
        limit=limit,
        train_limit=train_limit,
        train_on=train_on,
        hardware=hardware,
        data_dir=data_dir,
        runs_dir=runs_dir,
        **task_options,
    )
    plot_path = None
    if result.rows[0].rank:
        plot_path = output or get_runs_directory(runs_dir) / f"sweep-{system}-{result.identity[:10]}.svg"
        write_atomically(plot_path, render_sweep_plot(result))
    if as_json:
        options.print_json(result.model_dump(mode="json") | {"plot": plot_path and str(plot_path)})
    else:
        print_sweep(result)
        if plot_path:
            print_result(f"Plot: {plot_path}")
    marks = {name for row in result.rows for name in row.marks}
    raise typer.Exit(EXIT_INCOMPLETE if Mark.INCOMPLETE in marks else EXIT_CHECK_FAILED if Mark.LEAKED in marks else 0)
