"""The identity, the predictions and the result of a run, for trained systems and for functions alike."""

import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness.cache.fingerprints import compute_digest
from harness.data.splits import FOLDS_SPLIT
from harness.errors import InputError
from harness.metrics.outcomes import Outcomes
from harness.metrics.summary import compute_point_estimates
from harness.pipeline.prediction import format_unreadable_error, predict_remaining
from harness.pipeline.scoring import compute_scores
from harness.records import Example, Mark, Prediction, Status
from harness.store.prediction_log import PredictionLog
from harness.store.result import COST_FILE, PREDICTIONS_FILE, Leakage, Result
from harness.store.trained_system import TrainedSystem
from harness.task import Task
from harness.util import machine
from harness.util.files import write_json

_DIRECTORY_DIGEST_LENGTH = 10
_MAX_NAME_LENGTH = 200
# These options are hashed by their effect: as the task's protocol, its schema and the recipe's key.
_RESOLVED_OPTIONS = ("protocol", "taxonomy", "judge")
_COST_ADAPTER = TypeAdapter(dict[str, int | float])


@dataclass(frozen=True)
class SystemOutput:
    """The predictions of one trained system for `examples`, and their total `cost` in seconds and tokens."""

    trained_system: TrainedSystem
    examples: Sequence[Example[Any]]
    predictions: Sequence[Prediction[Any]]
    cost: Mapping[str, Any]


def check_counts(**counts: int | None) -> None:
    """Raise `InputError`, naming the option, if one of `counts` is below 1."""
    for name, value in counts.items():
        if value is not None and value < 1:
            raise InputError(f"--{name.replace('_', '-')} must be at least 1, got {value}.")


def check_seeds(seeds: Sequence[int]) -> None:
    """Raise `InputError` if a seed is repeated."""
    if len(set(seeds)) < len(seeds):
        raise InputError(f"--seed {max(seeds, key=seeds.count)} is given twice. Remove one.")


def check_run_name(name: str | None) -> None:
    """Raise `InputError` if `name` is blank, too long or not a single line."""
    if name is not None and not (name.strip() and len(name) <= _MAX_NAME_LENGTH and name.splitlines() == [name]):
        raise InputError(f"a run's name must be one line of 1 to {_MAX_NAME_LENGTH} characters, got {name[:40]!r}.")


def resolve_scored_split(
    task: Task[Any], split: str | None, *, refit: bool = False, folds: int | None = None, limit: int | None = None
) -> str:
    """Return the split that a run with these options scores. Raise `InputError` if the options contradict."""
    if folds is not None:
        if split not in (None, FOLDS_SPLIT) or limit:
            raise InputError("--folds scores all of train plus dev. Drop --split and --limit.")
        return FOLDS_SPLIT
    if split == FOLDS_SPLIT:
        raise InputError(f"--split {FOLDS_SPLIT} needs the number of folds. Use --folds K.")
    if refit and split == "dev":
        raise InputError("--refit trains on dev, so dev cannot be scored. Drop --refit, or use another --split.")
    return task.resolve_split(split)


def compute_task_digest(task: Task[Any], split: str, examples: Sequence[Example[Any]]) -> str:
    """Return the digest of everything in `task` that can change a score on `examples`."""
    options = {name: value for name, value in task.options.items() if name not in _RESOLVED_OPTIONS}
    return compute_digest([Path(task.name).name, split, task.protocol, task.get_schema(), options, examples])


def format_run_name(system: str, recipe: str, task: Task[Any], split: str, identity: str) -> str:
    return f"{system}-{recipe}-{Path(task.name).stem}-{split}-{identity[:_DIRECTORY_DIGEST_LENGTH]}"


def predict_with_log(
    trained_system: TrainedSystem, examples: Sequence[Example[Any]], runs_directory: Path, record_type: type[Any]
) -> SystemOutput:
    """Predict the inputs of `examples`, resuming from the prediction log beside the trained system."""
    run_directory = trained_system.directory.parent
    log, cost_path = PredictionLog(run_directory / PREDICTIONS_FILE, record_type), run_directory / COST_FILE
    stored_predictions = log.recover()
    try:
        previous_cost = _COST_ADAPTER.validate_json(cost_path.read_bytes()) if stored_predictions else {}
    except (OSError, ValueError):
        # Reusing predictions whose cost is lost would understate the cost of the run.
        previous_cost, stored_predictions = {}, {}
        log.remove()
    system, start_time = trained_system.load_system(runs_directory), time.monotonic()

    def save_cost() -> dict[str, int | float]:
        cost = {"seconds": time.monotonic() - start_time, **asdict(system.usage)}
        total_cost = {name: value + previous_cost.get(name, 0) for name, value in cost.items()}
        write_json(cost_path, total_cost)
        return total_cost

    def save_chunk(chunk_predictions: Sequence[Prediction[Any]]) -> None:
        log.append(chunk_predictions)
        save_cost()

    save_cost()
    predictions = predict_remaining(system, [example.input for example in examples], stored_predictions, save_chunk)
    cost = save_cost()
    log.rewrite(predictions)
    return SystemOutput(trained_system, examples, predictions, cost)


def score_predictions(
    task: Task[Any], split: str, examples: Sequence[Example[Any]], predictions: Sequence[Prediction[Any]]
) -> dict[str, Any]:
    """Score the predictions of the first examples of `split`. Return the `Result` fields that no system affects."""
    statuses = Counter(prediction.status for prediction in predictions)
    marks = {}
    if failure_count := sum(item.status is Status.ERROR or item.record is None for item in predictions):
        marks[Mark.INCOMPLETE.value] = f"{failure_count:,} examples failed; repeat the command to retry them"
    elif format_unreadable_error(type(task), predictions):
        marks[Mark.INCOMPLETE.value] = (
            f"{statuses[Status.UNPARSED]:,} of {len(predictions):,} replies are unreadable, so there is no score"
        )
    scores = compute_scores(task, split, examples, None if marks else [item.record for item in predictions])
    if statuses[Status.UNPARSED] and not statuses[Status.OK] and not marks:
        marks[Mark.UNPARSED.value] = f"none of the {len(predictions):,} answers could be read in full"
    if len(examples) < (split_size := len(task.get_examples(split))):
        marks[Mark.PARTIAL.value] = f"scored on the first {len(examples):,} of {split_size:,} examples"
    return dict(scores) | {
        "marks": scores.marks | marks,
        "versions": machine.get_library_versions(),
        "hardware": machine.describe_machine(),
        "statuses": {status.value: count for status, count in statuses.items()},
        "truncated": sum(prediction.truncated for prediction in predictions),
    }


def _sum_counts(counts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    for values in counts:
        totals.update(values)
    return dict(totals)


def _merge_fingerprints(systems: Sequence[TrainedSystem]) -> dict[str, str]:
    """Return the fingerprints of `systems`. One that differs between them is replaced by the digest of its values."""
    fingerprints = [system.metadata.fingerprints | {"trained_system": system.manifest["digest"]} for system in systems]
    digests_by_name = {name: [values[name] for values in fingerprints] for name in fingerprints[0]}
    return {
        name: digests[0] if len(set(digests)) == 1 else compute_digest(digests)
        for name, digests in digests_by_name.items()
    }


def _build_fold_report(task: Task[Any], outputs: Sequence[SystemOutput], has_scores: bool) -> dict[str, Any]:
    """Return the training report of a cross-validation: one row per fold, and the mean number of examples."""
    rows: list[dict[str, Any]] = []
    for number, output in enumerate(outputs, 1):
        example_count = output.trained_system.metadata.report["examples"]
        rows.append({"fold": number, "examples": example_count, "n": len(output.examples)})
        if has_scores:
            outcomes = Outcomes.from_rows(task.outcomes(output.examples, [item.record for item in output.predictions]))
            rows[-1]["score"] = compute_point_estimates(task.metrics, outcomes.to_matrix())["score"]
    return {"examples": round(sum(row["examples"] for row in rows) / len(rows)), "folds": rows}


def build_result(
    identity: str,
    outputs: Sequence[SystemOutput],
    task: Task[Any],
    split: str,
    examples: Sequence[Example[Any]],
    predictions: Sequence[Prediction[Any]],
) -> Result:
    """Score `predictions`, which come from one of `outputs` per fold, or from a single one. Costs are summed."""
    systems = [output.trained_system for output in outputs]
    metadata, scores = systems[0].metadata, score_predictions(task, split, examples, predictions)
    overlap_count = sum(
        output.trained_system.count_overlap([example.input.text for example in output.examples]) for output in outputs
    )
    removed_counts = _sum_counts(system.metadata.removed for system in systems)
    cost = _sum_counts(output.cost for output in outputs)
    result = Result(
        **scores,
        **metadata.model_dump(include={"system", "recipe", "overrides", "settings", "seed", "trained_on"}),
        identity=identity,
        fingerprints=_merge_fingerprints(systems),
        training=_build_fold_report(task, outputs, bool(scores["metrics"])) if len(outputs) > 1 else metadata.report,
        leakage=Leakage(removed=sum(removed_counts.values()), removed_by_source=removed_counts, overlap=overlap_count),
        parameters=systems[0].load_system().parameters(),
        seconds={"train": sum(system.manifest["seconds"] for system in systems), "predict": cost["seconds"]},
        tokens={name: count for name, count in cost.items() if name != "seconds"},
    )
    result.hardware |= metadata.hardware
    for name, reason in dict(mark for system in systems for mark in system.metadata.marks.items()).items():
        result.marks[name] = "; ".join(filter(None, [reason, result.marks.get(name)]))
    if metadata.task_schema != task.get_schema():
        result.marks[Mark.OTHER_TAXONOMY] = (
            f"the system keeps the categories of {metadata.trained_on}, on which it was trained"
        )
    if overlap_count:
        result.marks[Mark.LEAKED] = f"the system has learned from {overlap_count:,} of these {len(examples):,} examples"
    return result
