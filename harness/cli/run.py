"""harness run"""

from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli import options
from harness.cli.train import report_dry_run
from harness.errors import EXIT_CHECK_FAILED, EXIT_INCOMPLETE, InputError
from harness.util.console import print_result

_Latency = Annotated[
    int | None, typer.Option("--latency", metavar="N", help="Time N more requests, one at a time and uncached.")
]


@options.add_task_options()
def run_system(
    *,
    task: options.Task,
    system: Annotated[str | None, typer.Option("--system", help="See `harness list systems`.")] = None,
    recipe: options.Recipe = None,
    split: options.Split = None,
    limit: options.Limit = None,
    train_limit: options.TrainLimit = None,
    seeds: options.Seeds = None,
    folds: options.Folds = None,
    name: Annotated[str | None, typer.Option("--name", help="A name for the run, in listings and tables.")] = None,
    assignments: options.Set = None,
    train_on: options.TrainOn = None,
    from_run: Annotated[Path | None, typer.Option("--from", help="Reuse the trained system in this run.")] = None,
    refit: options.Refit = False,
    hardware: options.Hardware = None,
    dry_run: options.DryRun = False,
    latency: _Latency = None,
    task_options: options.Values,
    data_dir: options.DataDir = None,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Train a system, predict a split and score it."""
    from harness.pipeline import runner
    from harness.pipeline.run_results import check_seeds
    from harness.reporting import terminal

    check_seeds(seeds or [])
    if dry_run and (system is None or from_run or latency is not None):
        raise InputError("--dry-run estimates training, so it requires --system, and excludes --from and --latency.")
    run_options: dict[str, Any] = {
        "recipe": recipe,
        "overrides": options.parse_overrides(assignments),
        "train_limit": train_limit,
        "train_on": train_on,
        "refit": refit,
        "hardware": hardware,
        "split": split,
        "limit": limit,
        "folds": folds,
        "data_dir": data_dir,
        **task_options,
    }
    outputs, exit_status = [], 0
    run_seeds: list[int | None] = [*seeds] if seeds else [None]
    for seed in run_seeds:
        if len(run_seeds) > 1 and not as_json:
            print_result(f"\nSeed {seed}")
        if dry_run:
            outputs.append(report_dry_run(str(system), task, run_options | {"seed": seed or 0}, runs_dir, as_json))
            continue
        run = runner.run(
            system, task, seed=seed, name=name, latency=latency, from_run=from_run, runs_dir=runs_dir, **run_options
        )
        outputs.append({"run": str(run.folder), **run.result.model_dump(mode="json", exclude={"outcomes"})})
        if not as_json:
            terminal.print_run(run)
        if not run.result.complete:
            exit_status = EXIT_INCOMPLETE
        elif run.result.leaked:
            exit_status = exit_status or EXIT_CHECK_FAILED
    if as_json:
        options.print_json({"runs": outputs} if len(outputs) > 1 else outputs[0])
    raise typer.Exit(exit_status)
