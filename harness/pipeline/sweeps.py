"""Sweeps: one run per cell and seed, on dev or on folds, and their ranking."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from harness.cache.fingerprints import compute_digest
from harness.config.base import validate_settings
from harness.config.sweep import SWEEPS_DIRECTORY, Cell, Sweep, load_sweep
from harness.data.splits import FOLDS_SPLIT
from harness.errors import InputError, format_unknown_name
from harness.metrics.outcomes import Outcomes
from harness.metrics.significance import PairedAnalysis, adjust_holm
from harness.metrics.summary import compute_point_estimates
from harness.pipeline.folds import build_folds
from harness.pipeline.run_plan import RunPlan
from harness.pipeline.run_results import check_counts, check_run_name, check_seeds, resolve_scored_split
from harness.pipeline.scoring import get_scored_examples
from harness.pipeline.training_plan import TrainingPlan, TrainingRequest, TrainingSetup, open_tasks
from harness.records import Example
from harness.registry import get_system_class
from harness.store.result import Run, get_runs_directory
from harness.task import Task
from harness.util.console import logger


class SweepRow(BaseModel):
    """One cell of a sweep. It has no rank or value if a run is incomplete or leaked, or the metric is undefined."""

    rank: int | None = None
    label: str
    overrides: dict[str, Any]
    value: float | None = None
    """The mean of the metric over the seeds."""
    interval: tuple[float, float] | None = None
    standard_deviation: float | None = None
    """Of the metric between seeds. None for one seed."""
    difference: float | None = None
    """The value minus that of the first row."""
    p_value: float | None = None
    """Of the paired test against the first row, after Holm's correction."""
    seed_values: list[float | None] = Field(default_factory=list)
    marks: dict[str, str] = Field(default_factory=dict)
    runs: list[str] = Field(default_factory=list)
    """The run directory of each seed."""


class SweepResult(BaseModel):
    """The rows of a sweep, best first. `identity` is the digest of its runs and metric, and empty after a dry run."""

    system: str
    recipe: str
    task: str
    split: str
    protocol: str | None
    folds: int | None
    n: int
    metric: str
    seeds: list[int]
    identity: str = ""
    rows: list[SweepRow]


def sweep(
    system: str,
    task: Path | str,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    variants: Path | str | None = None,
    seeds: Sequence[int] | None = None,
    folds: int | None = None,
    metric: str = "score",
    dry_run: bool = False,
    recipe: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    judge: str | None = None,
    split: str | None = None,
    limit: int | None = None,
    train_limit: int | None = None,
    train_on: Path | str | None = None,
    hardware: Path | str | None = None,
    data_dir: Path | str | None = None,
    runs_dir: Path | str | None = None,
    **task_options: object,
) -> SweepResult:
    """Run each combination of settings on dev or on folds, and rank them. Finished runs and stages are reused.

    Args:
        system, task, recipe, judge, limit, train_limit, train_on, hardware, data_dir, runs_dir: As for `run`.
        grid: The values to try, by dotted recipe key.
        variants: The path of a sweep file, or the name of one that the system ships. `grid` extends its grid.
        seeds: The seeds with which each cell runs. Defaults to 0 alone.
        folds: The number of folds. By default, each cell is scored on dev.
        metric: The metric to rank by.
        dry_run: Whether to validate and list the cells without running them.
        overrides: Values for every cell, by dotted key. A variant's own value takes precedence.
        split: Only `dev` is accepted, and only without `folds`.
        **task_options: Options of the task, such as `protocol` or `taxonomy`.

    Returns:
        One row per cell, best first.

    Raises:
        InputError: If an argument or any cell is invalid. Nothing has been trained then.
        HarnessError: If the data is unavailable or training fails.
    """
    check_counts(limit=limit, train_limit=train_limit)
    seeds = list(seeds or [0])
    check_seeds(seeds)
    scored_task, source_task = open_tasks(task, train_on, data_dir, task_options)
    if folds is None and split not in (None, "dev"):
        raise InputError(f"--split {split}: a sweep selects settings, so it runs only on dev or with --folds K.")
    split = resolve_scored_split(scored_task, split or ("dev" if folds is None else None), folds=folds, limit=limit)
    fold_list = [] if folds is None else build_folds(scored_task, folds)
    examples = get_scored_examples(scored_task, split)[:limit]
    _check_metric(scored_task, examples, metric)
    system_class = get_system_class(system, scored_task.family)
    definition = _load_definition(system_class.get_package_directory() / SWEEPS_DIRECTORY, variants, grid or {})
    cells = definition.list_cells(overrides or {})
    requests = [
        TrainingRequest(system, recipe, cell.overrides, judge, 0, train_limit, False, hardware) for cell in cells
    ]
    names = [cell.label if definition.variants else None for cell in cells]
    for cell, request, name in zip(cells, requests, names, strict=True):
        with _prefix_errors(cell):
            check_run_name(name)
            setup = TrainingSetup(replace(request, quiet=cell is not cells[0]), scored_task, source_task)
            if dry_run and setup.memory_error:
                logger.warning(f"A real run of '{cell.label}' would be refused: {setup.memory_error}")
    result = SweepResult(
        system=system,
        recipe=setup.recipe_name,
        task=Path(scored_task.name).name,
        split=split,
        protocol=scored_task.protocol,
        folds=folds,
        n=len(examples),
        metric=metric,
        seeds=seeds,
        rows=[SweepRow(label=cell.label, overrides=cell.overrides) for cell in cells],
    )
    if dry_run:
        return result

    def plan_run(request: TrainingRequest) -> RunPlan:
        if split == FOLDS_SPLIT:
            return RunPlan.from_folds(request, scored_task, source_task, fold_list)
        return RunPlan.from_split(TrainingPlan(request, scored_task, source_task), scored_task, "dev", limit)

    plans_by_cell = []
    for cell, request in zip(cells, requests, strict=True):
        with _prefix_errors(cell):
            plans_by_cell.append([plan_run(replace(request, seed=seed, quiet=True)) for seed in seeds])
    plans_by_cell[0][0].log_label_conflicts()
    runs_by_cell = _execute_cells(cells, names, plans_by_cell, get_runs_directory(runs_dir))
    result.identity = compute_digest([metric, [[plan.identity for plan in plans] for plans in plans_by_cell]])
    result.rows = _rank_rows(result.rows, runs_by_cell, scored_task, metric)
    return result


@contextmanager
def _prefix_errors(cell: Cell) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"sweep cell {cell.label}: {error}") from error


def _load_definition(directory: Path, variants: Path | str | None, grid: Mapping[str, Sequence[Any]]) -> Sweep:
    definition = Sweep() if variants is None else load_sweep(directory, str(variants))
    if repeated_keys := definition.grid.keys() & grid.keys():
        raise InputError(f"--grid {min(repeated_keys)} is also in the grid of {variants}. Remove one.")
    return validate_settings(Sweep, dict(definition) | {"grid": definition.grid | dict(grid)}, "sweep")


def _check_metric(task: Task[Any], examples: Sequence[Example[Any]], metric: str) -> None:
    outcomes = Outcomes.from_rows(task.outcomes(examples, [example.gold for example in examples]))
    metric_names = [name for name in compute_point_estimates(task.metrics, outcomes.to_matrix()) if "/" not in name]
    if metric not in metric_names:
        raise InputError(format_unknown_name("metric", metric, metric_names))


def _execute_cells(
    cells: Sequence[Cell], names: Sequence[str | None], plans_by_cell: Sequence[Sequence[RunPlan]], runs_directory: Path
) -> list[list[Run]]:
    """Return the runs of each cell. Cells that resolve to the same settings share the runs of the first."""
    runs_by_cell: list[list[Run]] = []
    first_index_by_identity: dict[str, int] = {}
    for index, (cell, name, plans) in enumerate(zip(cells, names, plans_by_cell, strict=True)):
        logger.info(f"Cell {index + 1} of {len(cells)}: {cell.label}")
        if (first_index := first_index_by_identity.setdefault(plans[0].identity, index)) < index:
            logger.warning(f"The cells '{cells[first_index].label}' and '{cell.label}' have the same settings.")
            runs_by_cell.append(runs_by_cell[first_index])
        else:
            runs_by_cell.append([plan.execute_run(runs_directory, name) for plan in plans])
    return runs_by_cell


def _rank_rows(
    rows: Sequence[SweepRow], runs_by_cell: Sequence[Sequence[Run]], task: Task[Any], metric: str
) -> list[SweepRow]:
    """Fill in `rows` from their runs, and return them best first, followed by those that cannot be ranked."""
    candidates = []
    for row, runs in zip(rows, runs_by_cell, strict=True):
        results = [run.result for run in runs]
        row.runs = [str(run.folder) for run in runs]
        row.marks = {name: reason for result in results for name, reason in result.marks.items()}
        row.seed_values = [result.get_value(metric) for result in results]
        values = [value for value in row.seed_values if value is not None]
        if len(values) == len(results) and not any(result.leaked for result in results):
            row.value = statistics.fmean(values)
            row.standard_deviation = statistics.stdev(values) if len(values) > 1 else None
            candidates.append((row, [result.outcomes for result in results if result.outcomes]))
    sign = 1 if metric in task.lower_is_better else -1
    candidates.sort(key=lambda candidate: sign * (candidate[0].value or 0.0))
    ranked_rows = [row for row, _ in candidates]
    if candidates:
        analysis = PairedAnalysis([outcomes for _, outcomes in candidates], task, metric)
        differences = analysis.compute_differences(0, range(1, len(candidates)))
        p_values = adjust_holm([difference.p_value or 1.0 for difference in differences])
        for index, row in enumerate(ranked_rows):
            row.rank, row.interval = index + 1, analysis.get_interval(index)
            if index:
                row.difference, row.p_value = analysis.values[index] - analysis.values[0], p_values[index - 1]
                if math.isclose(analysis.values[index], analysis.values[index - 1]):
                    row.rank = ranked_rows[index - 1].rank
    return ranked_rows + [row for row in rows if row.rank is None]
