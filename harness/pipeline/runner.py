"""The functions that train a system, estimate its training and run it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.cache.fingerprints import compute_digest
from harness.config.recipe import add_judge_override
from harness.errors import InputError
from harness.pipeline.dry_run import DryRunReport, build_dry_run_report
from harness.pipeline.folds import build_folds
from harness.pipeline.run_plan import RunPlan
from harness.pipeline.run_results import check_counts, check_run_name, format_run_name, resolve_scored_split
from harness.pipeline.scoring import get_scored_examples
from harness.pipeline.training_plan import TrainingPlan, TrainingRequest, TrainingSetup, open_tasks
from harness.store.result import Run, get_runs_directory
from harness.store.trained_system import TrainedSystem
from harness.task import Task
from harness.util.console import logger
from harness.util.files import lock_directory


def train(
    system: str,
    task: Path | str,
    *,
    recipe: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    judge: str | None = None,
    seed: int = 0,
    train_limit: int | None = None,
    train_on: Path | str | None = None,
    refit: bool = False,
    hardware: Path | str | None = None,
    data_dir: Path | str | None = None,
    runs_dir: Path | str | None = None,
    **task_options: object,
) -> Path:
    """Train a system without scoring it. Cached stages are reused.

    Args:
        system: The name of a system.
        task: The name of a task, or the path of a labelled file. Its dev and test texts are excluded from training.
        recipe: The name or path of a recipe. Defaults to the largest recipe that fits this machine.
        overrides: Values that replace the recipe's, by dotted key.
        judge: The turns that a guard judges: `all`, `prompt` or `response`. Defaults to the task file's `judge`, or
            else the recipe's.
        seed: The seed of all randomness in training and prediction.
        train_limit: The maximum number of training examples, sampled with `seed`.
        train_on: Another task or file of the same family, to train on instead of `task`.
        refit: Whether to train on the dev split too.
        hardware: The name or path of a hardware file. Defaults to a single device.
        data_dir: The data directory. Defaults to `$HARNESS_DATA_DIR`, or else the user's cache directory.
        runs_dir: The parent of the run directories. Defaults to `$HARNESS_RUNS_DIR`, or else `runs`.
        **task_options: Options of the task, such as `protocol` or `taxonomy`.

    Returns:
        The run directory, which `predict`, `load_system` and `run(from_run=...)` accept.

    Raises:
        InputError: If an argument is invalid, or the recipe does not fit in this machine's memory.
        HarnessError: If the data is unavailable or training fails.
    """
    check_counts(train_limit=train_limit)
    request = TrainingRequest(system, recipe, overrides, judge, seed, train_limit, refit, hardware)
    plan = TrainingPlan(request, *open_tasks(task, train_on, data_dir, task_options))
    identity = compute_digest([plan.identity, plan.setup.recipe.dump_identity()])
    runs_directory = get_runs_directory(runs_dir)
    run_directory = runs_directory / format_run_name(system, plan.metadata.recipe, plan.setup.task, "trained", identity)
    with lock_directory(run_directory):
        plan.execute_plan(runs_directory, run_directory).save_settings()
    return run_directory


def dry_run(
    system: str,
    task: Path | str,
    *,
    recipe: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    judge: str | None = None,
    seed: int = 0,
    train_limit: int | None = None,
    train_on: Path | str | None = None,
    refit: bool = False,
    hardware: Path | str | None = None,
    split: str | None = None,
    limit: int | None = None,
    folds: int | None = None,
    data_dir: Path | str | None = None,
    **task_options: object,
) -> DryRunReport:
    """Estimate the cost of `train`, without loading a model or writing a run.

    Args:
        system, task, recipe, overrides, judge, seed, train_limit, train_on, refit, hardware, data_dir: As for `train`.
        split, limit: As for `run`. With either, the report includes the number of examples that `run` would score.
        folds: As for `run`. The stages in the report are those of the first fold.
        **task_options: Options of the task, such as `protocol` or `taxonomy`.

    Returns:
        The examples, tokens, steps and memory of each stage. `refusal` is set if the recipe does not fit in memory.

    Raises:
        InputError: If an argument is invalid.
        HarnessError: If the data is unavailable.
    """
    check_counts(limit=limit, train_limit=train_limit)
    scored_task, source_task = open_tasks(task, train_on, data_dir, task_options)
    resolved_split = resolve_scored_split(scored_task, split, refit=refit, folds=folds, limit=limit)
    fold = None
    if folds is not None:
        fold = build_folds(scored_task, folds)[0]
        logger.info(f"The estimate is for one of the {folds} folds.")
    request = TrainingRequest(system, recipe, overrides, judge, seed, train_limit, refit, hardware, fold)
    report = build_dry_run_report(TrainingSetup(request, scored_task, source_task))
    if split or limit or folds:
        report.split = resolved_split
        report.scored_examples = len(get_scored_examples(scored_task, resolved_split)[:limit])
    return report


def run(
    system: str | None = None,
    task: Path | str | None = None,
    *,
    recipe: str | None = None,
    split: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    judge: str | None = None,
    seed: int | None = None,
    limit: int | None = None,
    folds: int | None = None,
    name: str | None = None,
    latency: int | None = None,
    train_limit: int | None = None,
    train_on: Path | str | None = None,
    from_run: Path | str | None = None,
    refit: bool = False,
    hardware: Path | str | None = None,
    data_dir: Path | str | None = None,
    runs_dir: Path | str | None = None,
    **task_options: object,
) -> Run:
    """Train a system, predict a split and score it. A finished run is returned as is, and an unfinished run resumes.

    Args:
        system: The name of a system. Optional with `from_run`.
        task: The name of a task, or the path of a labelled file. Required.
        split: The split to score. Defaults to the task's first test split.
        limit: The maximum number of examples to score, taken from the start of the split.
        folds: The number of folds of a cross-validation over train plus dev. The run then has the pooled out-of-fold
            predictions, under the split name `folds`. It excludes `split`, `limit`, `latency` and `from_run`.
        name: The run's name in listings and tables. It is not part of the identity, so it renames a finished run.
        latency: The number of examples to predict again, one per request and without the response cache, to measure
            `result.latency`. A finished run keeps its measurement for the same number.
        from_run: A run directory whose trained system is used instead of training. It excludes `recipe`, `seed`,
            `train_limit`, `train_on`, `refit` and `hardware`, and restricts `overrides` to inference keys.
        recipe, overrides, judge, seed, train_limit, train_on, refit, hardware, data_dir, runs_dir: As for `train`.
        **task_options: Options of the task, such as `protocol` or `taxonomy`.

    Returns:
        The run. If an engine failed on any example, `result.complete` is False and there are no metrics; the same
        call then retries the failed examples. The run is incomplete too if most of a guard's replies are unreadable.

    Raises:
        InputError: If an argument is invalid, or the recipe does not fit in this machine's memory.
        HarnessError: If the data is unavailable or training fails.
    """
    check_counts(limit=limit, latency=latency, train_limit=train_limit)
    check_run_name(name)
    if folds is not None and (from_run is not None or latency):
        raise InputError("--folds trains one system per fold. Drop --from and --latency.")
    if task is None or (system is None and from_run is None):
        raise InputError("a run needs --task, and --system or --from.")
    if from_run is not None and (recipe or train_limit or train_on or refit or hardware or seed is not None):
        raise InputError(
            "--from reuses a trained system: drop --recipe, --seed, --train-limit, --train-on, --refit and --hardware."
        )
    scored_task, source_task = open_tasks(task, train_on, data_dir, task_options)
    split = resolve_scored_split(scored_task, split, refit=refit, folds=folds, limit=limit)
    request = TrainingRequest(str(system), recipe, overrides, judge, seed or 0, train_limit, refit, hardware)
    if folds is not None:
        plan = RunPlan.from_folds(request, scored_task, source_task, build_folds(scored_task, folds))
    elif from_run is not None:
        overrides = add_judge_override(overrides, judge, scored_task.options.get("judge"))
        trained_system = _open_trained_system(from_run, overrides, system, scored_task)
        plan = RunPlan.from_split(trained_system, scored_task, split, limit)
    else:
        plan = RunPlan.from_split(TrainingPlan(request, scored_task, source_task), scored_task, split, limit)
    plan.log_label_conflicts()
    return plan.execute_run(get_runs_directory(runs_dir), name, latency)


def _open_trained_system(
    run_directory: Path | str, overrides: Mapping[str, Any] | None, expected_system: str | None, task: Task[Any]
) -> TrainedSystem:
    trained_system = TrainedSystem.open(run_directory, overrides)
    trained_system.check_training_trigrams()
    metadata, family = trained_system.metadata, trained_system.system_class.family
    if expected_system not in (None, metadata.system):
        raise InputError(f"{run_directory} holds {metadata.system}, not {expected_system}. Drop --system.")
    if family != task.family:
        raise InputError(f"{run_directory} was trained for {family} tasks, and {task.name} is a {task.family} task.")
    logger.info(f"Recipe {metadata.recipe}: that of the trained system in {run_directory}.")
    return trained_system
