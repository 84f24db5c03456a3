"""Ensembles of runs and prediction files."""

from collections.abc import Callable, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from harness.combiner import Member
from harness.data.leakage import TrigramSets, find_near_duplicates
from harness.data.prediction_files import ColumnSelection
from harness.data.sources import DataDirectory
from harness.data.splits import FOLDS_SPLIT
from harness.errors import InputError, format_unknown_name
from harness.metrics.outcomes import Outcomes
from harness.metrics.summary import compute_point_estimates
from harness.pipeline.ensemble_members import is_folds_run, load_member
from harness.pipeline.scoring import compute_scores, get_scored_examples
from harness.records import Example, Record
from harness.registry import open_task
from harness.store.overwrite import check_outputs
from harness.store.result import is_run
from harness.task import Task
from harness.util.arrays import Floats

MAX_MEMBERS = 50
_FIT_SPLITS = ("dev", FOLDS_SPLIT)
_FIT_EXPONENTS = (0, 1, 2, 4, 8, 16, 32)


class MemberReport(BaseModel):
    name: str
    weight: float
    """The member's share of the total weight."""
    score: float | None = None
    """The member's own score, after repair. None without gold labels."""
    worth: float | None = None
    """The ensemble's score minus its score without this member. None without gold labels."""


class WeightFit(BaseModel):
    """The data on which the weights were fitted, and the ensemble's score there."""

    split: str
    n: int
    exponent: int
    score: float


class EnsembleReport(BaseModel):
    """The summary of a written ensemble. `metrics` and `intervals` are empty for an unlabelled split."""

    file: str
    task: str
    split: str
    protocol: str | None
    n: int
    members: list[MemberReport]
    fit: WeightFit | None
    marks: dict[str, str]
    metrics: dict[str, float | None] = {}
    intervals: dict[str, tuple[float, float] | None] = {}


def _compute_score(task: Task[Record], examples: Sequence[Example[Record]], records: Sequence[Record]) -> float | None:
    matrix = Outcomes.from_rows(task.outcomes(examples, records)).to_matrix()
    return compute_point_estimates(task.slice_metrics, matrix)["score"]


def _discount_copies(base_weights: Floats, similarity: Floats) -> Floats:
    """Divide each weight by the member's number of copies among the members with a weight, and normalise the sum."""
    weights: Floats = base_weights / np.maximum(similarity @ (base_weights > 0), 1)
    weights /= weights.max()  # The sum of very large weights would overflow.
    weights /= weights.sum()
    return weights


def _check_arguments(member_count: int, weights: Sequence[float] | None, fit_count: int, fit_split: str | None) -> None:
    if not 2 <= member_count <= MAX_MEMBERS:
        raise InputError(f"an ensemble takes 2 to {MAX_MEMBERS} runs or files, got {member_count}.")
    if weights is not None:
        if fit_count:
            raise InputError("--weights conflicts with --fit-on. Pass only one of them.")
        if len(weights) != member_count:
            raise InputError(f"--weights needs one value for each of the {member_count} members, got {len(weights)}.")
        if not all(0 <= weight < np.inf for weight in weights) or not any(weights):
            raise InputError(f"--weights must be finite, not negative and not all 0, got {list(weights)}.")
    if fit_count not in (0, member_count):
        raise InputError(f"--fit-on is needed once for each of the {member_count} members, got {fit_count}.")
    if fit_split and not fit_count:
        raise InputError(f"--fit-split {fit_split} has no effect without --fit-on.")
    if fit_split and fit_split not in _FIT_SPLITS:
        raise InputError(format_unknown_name("--fit-split", fit_split, _FIT_SPLITS))


def _select_fit_rows(task: Task[Any], fit_split: str, split: str) -> list[bool]:
    """Return the mask of the examples of `fit_split` that are not near-duplicates of an input of `split`."""
    fit_texts = [example.input.text for example in get_scored_examples(task, fit_split)]
    predicted_texts = [item.text for item in task.get_inputs(split)]
    is_shared, _ = find_near_duplicates(TrigramSets.from_texts(fit_texts), TrigramSets.from_texts(predicted_texts))
    if split in _FIT_SPLITS or is_shared.all():
        raise InputError(
            f"weights cannot be fitted on {fit_split} to predict {split}, because these splits share their examples. "
            "Predict a test split, or omit --fit-on."
        )
    return [not value for value in is_shared]


def _fit_base_weights(
    task: Task[Record], fit_split: str, mask: Sequence[bool], members: Sequence[Member[Record]], similarity: Floats
) -> tuple[Floats, WeightFit]:
    """Weight each member by a power of its score on `fit_split`, with the exponent that is best for the ensemble."""
    examples = list(compress(task.get_examples(fit_split), mask))
    members = [
        Member(member.name, list(compress(member.records, mask)), list(compress(member.details, mask)))
        for member in members
    ]
    combiner = task.create_combiner([example.input for example in examples], members)
    member_scores = np.array([max(_compute_score(task, examples, member.records) or 0, 0) for member in members])
    if not member_scores.any():
        raise InputError(f"every --fit-on score on {fit_split} is 0 or undefined. Omit --fit-on, or pass --weights.")
    candidates = [(member_scores / member_scores.max()) ** exponent for exponent in _FIT_EXPONENTS]
    scores = [
        _compute_score(task, examples, combiner.combine(_discount_copies(base_weights, similarity))) or 0
        for base_weights in candidates
    ]
    index = int(np.argmax(scores))
    fit = WeightFit(split=fit_split, n=len(examples), exponent=_FIT_EXPONENTS[index], score=scores[index])
    return candidates[index], fit


def _compute_worth(
    score: float | None, base_weights: Floats, index: int, score_weights: Callable[[Floats], float | None]
) -> float | None:
    other_weights = base_weights * (np.arange(len(base_weights)) != index)
    other_score = score_weights(other_weights) if other_weights.any() else None
    return None if score is None or other_score is None else score - other_score


def ensemble(
    members: Sequence[Path | str],
    output: Path | str,
    task: Path | str,
    split: str | None = None,
    *,
    weights: Sequence[float] | None = None,
    fit_on: Sequence[Path | str] | None = None,
    fit_split: str | None = None,
    field: str | None = None,
    id_field: str | None = None,
    probability_field: str | None = None,
    unsafe_verdict: Sequence[str] | None = None,
    data_dir: Path | str | None = None,
    runs_dir: Path | str | None = None,
    **task_options: object,
) -> EnsembleReport:
    """Combine runs and prediction files into one entry. The gold labels of `split` affect only the report.

    Args:
        members: Run directories and prediction files. A run predicts `split` if it has not done so.
        output: The file to write: a submission for quadruples, and a table for safety.
        task: A task name, or the path of a labelled file or task file.
        split: The split to predict, which may be unlabelled. Defaults to the task's first test split.
        weights: One weight per member, used as given. By default, they are equal, and near copies share one.
        fit_on: For each member, in order, a run or a file with its predictions on `fit_split`, to fit the weights on.
        fit_split: `dev` or `folds`. Defaults to `folds` if `fit_on` has a run with folds, and otherwise to `dev`.
        field, id_field, probability_field, unsafe_verdict: As for `harness.score`. They apply to every file.
        data_dir: The data directory. Defaults to `HARNESS_DATA_DIR`, then the user's cache directory.
        runs_dir: The parent of the runs that are created for members without stored predictions.
        **task_options: Options that the task declares, such as `protocol`. None values are ignored.

    Returns:
        Each member's weight and, if `split` has gold labels, its score and worth, and the ensemble's metrics.

    Raises:
        InputError: If an argument is invalid, a member cannot be read, or `output` is one of the inputs.
        CheckFailedError: If a run was trained on the inputs that it predicts, or a file answers other inputs.
        EngineError: If a run's engine fails on an input.
    """
    paths = [Path(members)] if isinstance(members, str | Path) else list(map(Path, members))
    fit_paths = [Path(fit_on)] if isinstance(fit_on, str | Path) else list(map(Path, fit_on or ()))
    _check_arguments(len(paths), weights, len(fit_paths), fit_split)
    task_instance = open_task(task, DataDirectory(data_dir), task_options)
    split = task_instance.resolve_split(split)
    check_outputs([output], [*paths, *fit_paths, *task_instance.list_files()])
    task_instance.check_entry_name(Path(output))
    unsafe_verdicts = (unsafe_verdict,) if isinstance(unsafe_verdict, str) else tuple(unsafe_verdict or ())
    fields = ColumnSelection(field, id_field, probability_field, unsafe_verdicts, task_instance.encoding)
    if (field or id_field or probability_field or unsafe_verdict) and all(map(is_run, [*paths, *fit_paths])):
        raise InputError("--field and its related options apply to a prediction file, and every member is a run.")
    if not (inputs := task_instance.get_inputs(split)):
        raise InputError(f"{task_instance.name} has no {split} examples. Choose another split with --split.")
    fit_split = fit_split or (FOLDS_SPLIT if any(map(is_folds_run, fit_paths)) else "dev")
    fit_mask = _select_fit_rows(task_instance, fit_split, split) if fit_paths else []

    loaded_members = [load_member(path, task_instance, split, fields, runs_dir) for path in paths]
    combiner = task_instance.create_combiner(inputs, loaded_members)
    similarity = combiner.compute_similarity() if weights is None else np.eye(len(paths))
    base_weights, fit = np.ones(len(paths)) if weights is None else np.array(weights, float), None
    if fit_paths:
        fit_members = [load_member(path, task_instance, fit_split, fields, runs_dir) for path in fit_paths]
        base_weights, fit = _fit_base_weights(task_instance, fit_split, fit_mask, fit_members, similarity)
    final_weights = _discount_copies(base_weights, similarity)
    records = combiner.combine(final_weights)
    task_instance.write_entry(Path(output), split, records)

    report = EnsembleReport(
        file=str(output),
        task=Path(task_instance.name).name,
        split=split,
        protocol=task_instance.protocol,
        n=len(inputs),
        members=[MemberReport(name=str(path), weight=w) for path, w in zip(paths, final_weights, strict=True)],
        fit=fit,
        marks=task_instance.get_marks(split),
    )
    if task_instance.has_gold(split):
        examples = task_instance.get_examples(split)
        scores = compute_scores(task_instance, split, examples, records)
        report.metrics, report.intervals = scores.metrics, scores.intervals

        def score_weights(candidate: Floats) -> float | None:
            return _compute_score(task_instance, examples, combiner.combine(_discount_copies(candidate, similarity)))

        for index, (member, row) in enumerate(zip(loaded_members, report.members, strict=True)):
            row.score = _compute_score(task_instance, examples, member.records)
            row.worth = _compute_worth(scores.metrics["score"], base_weights, index, score_weights)
    return report
