"""The predictions that a run or a file contributes to an ensemble or a submission."""

from pathlib import Path
from typing import Any

from harness.cache.fingerprints import compute_digest
from harness.combiner import Member
from harness.data.prediction_files import ColumnSelection
from harness.data.splits import FOLDS_SPLIT
from harness.errors import CheckFailedError, EngineError, InputError
from harness.pipeline.prediction import format_unreadable_error, predict_all
from harness.pipeline.runner import run
from harness.records import Mark, Prediction, Record
from harness.store.result import RESULT_FILE, Run, is_run, load_run
from harness.store.trained_system import TrainedSystem
from harness.task import Task
from harness.util.console import logger


def find_scored_run(source: Path) -> Run | None:
    """Return the run `source`, or None if it was only trained."""
    return load_run(source) if source.is_file() or (source / RESULT_FILE).exists() else None


def is_folds_run(source: Path) -> bool:
    scored_run = find_scored_run(source) if is_run(source) else None
    return scored_run is not None and scored_run.result.split == FOLDS_SPLIT


def _check_predicts_split(source: Path, split: str) -> None:
    if split == FOLDS_SPLIT:
        raise InputError(
            f"{source} has no out-of-fold predictions for this task's train and dev examples. "
            "Pass a finished run of `harness run --folds K` on the same task."
        )
    if is_folds_run(source):
        raise InputError(f"{source} is a run with --folds, so it cannot predict {split}. Pass a run without --folds.")


def collect_run_predictions(
    source: Path, task: Task[Record], split: str, runs_dir: Path | str | None
) -> list[Prediction[Record]]:
    """Return the predictions of the run `source` for a labelled split, from a new run if they are not stored.

    Raises:
        InputError: If the run cannot predict `split`.
        CheckFailedError: If the run's system was trained on examples of `split`.
    """
    examples, scored_run = task.get_examples(split), find_scored_run(source)
    is_same_data = scored_run and scored_run.result.data_fingerprint == compute_digest(examples)
    predictions_by_id = scored_run.predictions() if scored_run and is_same_data else {}
    if not scored_run or len(predictions_by_id) != len(examples):
        _check_predicts_split(source, split)
        scored_run = run(
            task=task.name, split=split, from_run=source, data_dir=task.data.root, runs_dir=runs_dir, **task.options
        )
        predictions_by_id = scored_run.predictions()
    if scored_run.result.leaked:
        raise CheckFailedError(
            f"{source} is leaked: {scored_run.result.marks[Mark.LEAKED]}. Train it with --task {task.name}."
        )
    return [predictions_by_id[example.input.id] for example in examples]


def require_records(source: Path, predictions: list[Prediction[Record]]) -> list[Record]:
    """Return the records of `predictions`. Raise `EngineError` if one is missing."""
    records = [prediction.record for prediction in predictions if prediction.record is not None]
    if failure_count := len(predictions) - len(records):
        raise EngineError(
            f"{source}: {failure_count:,} of {len(predictions):,} inputs have no prediction because the engine failed. "
            "Finish the run first."
        )
    return records


def _predict_unlabelled(source: Path, task: Task[Any], split: str) -> list[Prediction[Any]]:
    _check_predicts_split(source, split)
    trained_system, inputs = TrainedSystem.open(source), task.get_inputs(split)
    if (family := trained_system.system_class.family) != task.family:
        raise InputError(f"{source} has the task family '{family}', and {task.name} has '{task.family}'.")
    if overlap_count := trained_system.count_overlap([item.text for item in inputs]):
        raise CheckFailedError(
            f"{source} is leaked: the system has learned from {overlap_count:,} of these {len(inputs):,} inputs. "
            f"Train it with --task {task.name}."
        )
    return predict_all(trained_system.load_system(), inputs, None)


def load_member(
    source: Path, task: Task[Record], split: str, fields: ColumnSelection, runs_dir: Path | str | None
) -> Member[Record]:
    """Return the predictions of the run or file `source` for `split`. `fields` applies only to a file."""
    if not is_run(source):
        file = task.read_member(source, split, fields)
        for note in file.notes:
            logger.info(f"{source}: {note}")
        return Member(str(source), file.repaired)
    if task.has_gold(split):
        predictions = collect_run_predictions(source, task, split, runs_dir)
    else:
        predictions = _predict_unlabelled(source, task, split)
    records = require_records(source, predictions)
    if error := format_unreadable_error(type(task), predictions):
        raise EngineError(f"{source}: {error}")
    return Member(str(source), records, [prediction.details for prediction in predictions])
