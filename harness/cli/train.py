"""harness train"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.cli import options
from harness.util.console import logger, print_result


@options.add_task_options("protocol", "attacks")
def train_system(
    *,
    system: options.System,
    task: options.Task,
    recipe: options.Recipe = None,
    train_limit: options.TrainLimit = None,
    seed: options.Seed = None,
    assignments: options.Set = None,
    train_on: options.TrainOn = None,
    refit: options.Refit = False,
    hardware: options.Hardware = None,
    dry_run: options.DryRun = False,
    task_options: options.Values,
    data_dir: options.DataDir = None,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Train a system, and print the run directory that contains it."""
    from harness.pipeline import runner

    training_options: dict[str, Any] = {
        "recipe": recipe,
        "overrides": options.parse_overrides(assignments),
        "seed": seed or 0,
        "train_limit": train_limit,
        "train_on": train_on,
        "refit": refit,
        "hardware": hardware,
        "data_dir": data_dir,
        **task_options,
    }
    if dry_run:
        output = report_dry_run(system, task, training_options, runs_dir, as_json)
    else:
        output = {"run": str(runner.train(system, task, runs_dir=runs_dir, **training_options))}
        if not as_json:
            print_result(output["run"])
    if as_json:
        options.print_json(output)


def report_dry_run(
    system: str, task: str, keywords: Mapping[str, Any], runs_dir: Path | None, as_json: bool
) -> dict[str, Any]:
    """Call `harness.dry_run` with `keywords`. Return its report as JSON values, and print it unless `as_json`."""
    from harness.pipeline import runner
    from harness.reporting.terminal import print_dry_run

    report = runner.dry_run(system, task, **keywords)
    if runs_dir:
        logger.info(f"A dry run writes nothing to {runs_dir}.")
    if not as_json:
        print_dry_run(report)
    return report.model_dump()
