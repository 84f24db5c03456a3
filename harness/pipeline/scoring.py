"""Scoring of predictions, from a run or from a prediction file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.cache.fingerprints import compute_digest
from harness.data.prediction_files import ColumnSelection
from harness.data.sources import DataDirectory
from harness.errors import InputError
from harness.metrics.outcomes import Outcomes
from harness.metrics.summary import Summary, compute_point_estimates, compute_summary
from harness.records import Example, Record
from harness.registry import open_task
from harness.store.result import Scores, TaskDescription
from harness.task import Task


class FileScores(Scores):
    """The scores of a prediction file as written (the inherited fields), and after repair."""

    file: str
    repaired: dict[str, float | None]
    after_repair: Scores
    repairs: dict[str, int]
    notes: list[str]


def get_scored_examples(task: Task[Record], split: str) -> Sequence[Example[Record]]:
    examples = task.get_examples(split)
    if not examples:
        raise InputError(f"{task.name} has no {split} examples. Choose another split with --split.")
    return examples


def compute_scores(
    task: Task[Record], split: str, examples: Sequence[Example[Record]], records: Sequence[Record] | None
) -> Scores:
    """Score `records` against `examples`. If `records` is None, the result describes the split and has no metrics."""
    summary_fields: dict[str, Any] = dict(Summary(n=len(examples)))
    if records is not None:
        outcomes = Outcomes.from_rows(task.outcomes(examples, records))
        mistake_counts = Counter(
            error_type
            for example, record in zip(examples, records, strict=True)
            for error_type in task.explain(example.gold, record)
        )
        summary_fields = dict(compute_summary(outcomes, task))
        summary_fields |= {"outcomes": outcomes, "mistakes": dict(mistake_counts.most_common())}
        summary_fields["breakdown"] = task.compute_breakdown(examples, records)
    baseline_metrics = {}
    for name, baseline_records in task.get_baseline_predictions(examples).items():
        matrix = Outcomes.from_rows(task.outcomes(examples, baseline_records)).to_matrix()
        metrics = compute_point_estimates(task.metrics, matrix)
        baseline_metrics[name] = {metric: value for metric, value in metrics.items() if "/" not in metric}
    return Scores(
        **dict(TaskDescription.from_task(task, split)),
        data_fingerprint=compute_digest(examples),
        marks=task.get_marks(split),
        references=baseline_metrics,
        **summary_fields,
    )


def score(
    file: Path | str,
    task: Path | str,
    split: str | None = None,
    *,
    field: str | None = None,
    id_field: str | None = None,
    probability_field: str | None = None,
    unsafe_verdict: Sequence[str] | None = None,
    data_dir: Path | str | None = None,
    **task_options: object,
) -> FileScores:
    """Score a prediction file, as written and after repair.

    Args:
        file: The prediction file.
        task: A task name, or the path of a labelled file.
        split: The split that `file` predicts. Defaults to the task's first test split.
        field: The field that holds the prediction. Detected by default.
        id_field: The field that holds the example id, or "none" to join rows by position. Detected by default.
        probability_field: The field that holds a guard's P(unsafe). Detected by default.
        unsafe_verdict: The verdicts that mean unsafe. Defaults to the usual words.
        data_dir: The data directory. Defaults to `HARNESS_DATA_DIR`, then the user's cache directory.
        **task_options: Options that the task declares, such as `protocol` or `taxonomy`. None values are ignored.

    Returns:
        The scores. `metrics` holds those of the file as written, and `repaired` those after repair. If the file can
        be scored only after repair, every value in `metrics` is None.

    Raises:
        InputError: If the task, split or an option is unknown, the split is empty or its data is unavailable, or
            `file` cannot be read or aligned with the split.
    """
    task_instance = open_task(task, DataDirectory(data_dir), task_options)
    split = task_instance.resolve_split(split)
    examples = get_scored_examples(task_instance, split)
    unsafe_verdicts = (unsafe_verdict,) if isinstance(unsafe_verdict, str) else tuple(unsafe_verdict or ())
    selection = ColumnSelection(field, id_field, probability_field, unsafe_verdicts, task_instance.encoding)
    predictions = task_instance.read_predictions(Path(file), split, selection)
    repaired_scores = compute_scores(task_instance, split, examples, predictions.repaired)
    if predictions.as_written == predictions.repaired:
        raw_scores = repaired_scores
    else:
        raw_scores = compute_scores(task_instance, split, examples, predictions.as_written)
    if predictions.as_written is None:
        raw_scores.metrics = dict.fromkeys(repaired_scores.metrics)
    return FileScores(
        **dict(raw_scores),
        file=str(file),
        repaired=repaired_scores.metrics,
        after_repair=repaired_scores,
        repairs=dict(predictions.repairs),
        notes=list(predictions.notes),
    )
