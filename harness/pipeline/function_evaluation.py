"""Evaluation of any Python callable as a system."""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from harness.cache.fingerprints import compute_digest
from harness.data.sources import DataDirectory
from harness.errors import EngineError, InputError
from harness.pipeline.latency import summarise_latency
from harness.pipeline.prediction import format_unreadable_error
from harness.pipeline.run_results import check_counts, compute_task_digest, format_run_name, score_predictions
from harness.pipeline.scoring import get_scored_examples
from harness.records import Input, Prediction, Turn
from harness.registry import open_task
from harness.store.prediction_log import PredictionLog
from harness.store.result import PREDICTIONS_FILE, Leakage, Result, TaskDescription, get_runs_directory
from harness.store.run_start import RunStart
from harness.task import Task
from harness.util.console import track_progress

_RECIPE_NAME = "function"
_MAX_NAME_LENGTH = 60


class Evaluation(Result):
    """The result of `evaluate`.

    Attributes:
        predictions: The parsed output of the function, by example id.
        folder: The run directory, or None if the result was not stored.
    """

    predictions: dict[str, Prediction[Any]] = Field(exclude=True, repr=False)
    folder: Path | None = Field(exclude=True)


def evaluate(
    function: Callable[[Any], Any],
    task: Path | str,
    split: str | None = None,
    *,
    name: str | None = None,
    batch_size: int | None = None,
    messages: bool = False,
    limit: int | None = None,
    latency: bool = False,
    data_dir: Path | str | None = None,
    runs_dir: Path | str | None = None,
    **task_options: object,
) -> Evaluation:
    """Call `function` on each input of a split, and score its answers. Nothing is cached.

    Args:
        function: Receives a text, which for a dialogue is its transcript. For a safety task it returns a bool (True
            for unsafe), P(unsafe), a label string or a `Verdict`. For a quadruple task it returns a line in the
            submission format or an `Answer`.
        task: The name of a task, or the path of a task file or dataset.
        split: The split to score. Defaults to the task's first test split.
        name: If given, the result is stored as a run of a system with this name, for `leaderboard`, `compare` and
            `check`.
        batch_size: If given, `function` receives a list of at most this many inputs, and returns one answer for each.
        messages: Whether each input is a list of `{"role": ..., "content": ...}` messages instead of a text.
        limit: The maximum number of examples to score, taken from the start of the split.
        latency: Whether to record the duration of the calls, except the first. It makes no additional call.
        data_dir, runs_dir: As for `train`.
        **task_options: Options of the task, such as `column` or `taxonomy`.

    Returns:
        The result, with `metrics`, `intervals`, `slices`, `statuses` and `predictions`.

    Raises:
        InputError: If an argument is invalid, or a batch has the wrong number of answers.
        EngineError: If `function` raises an exception, which is then the `__cause__`, or if most of a guard's answers
            are unreadable. There is no score in either case.
    """
    check_counts(limit=limit, batch_size=batch_size)
    if latency and (batch_size or 1) > 1:
        raise InputError(f"latency=True times single requests, so it cannot be used with batch_size={batch_size}.")
    if runs_dir is not None and name is None:
        raise InputError("runs_dir requires name, because only a named result is stored.")
    if name is not None and not (name.strip() and name.isprintable() and len(name) <= _MAX_NAME_LENGTH):
        raise InputError(f"name must have 1 to {_MAX_NAME_LENGTH} printable characters, got {name!r}.")
    scored_task = open_task(task, DataDirectory(data_dir), task_options)
    if (judge := scored_task.options.get("judge", "all")) != "all" and not messages:
        raise InputError(f"judge={judge} requires messages=True, so that the function can select those turns.")
    split = scored_task.resolve_split(split)
    examples = get_scored_examples(scored_task, split)[:limit]

    description = TaskDescription.from_task(scored_task, split)
    provenance: dict[str, Any] = {
        "system": name or _RECIPE_NAME,
        "recipe": _RECIPE_NAME,
        "overrides": {},
        "seed": 0,
        "trained_on": description.task,
    }
    start = RunStart(**dict(description), **provenance)
    # A function's behaviour cannot be hashed, so every call is a run of its own.
    identity = compute_digest([name, compute_task_digest(scored_task, split, examples), start.started_at])
    run_directory = None
    if name is not None:
        directory_name = format_run_name(re.sub(r"\W", "_", name), _RECIPE_NAME, scored_task, split, identity)
        run_directory = get_runs_directory(runs_dir) / directory_name
        start.save(run_directory)

    inputs = [example.input for example in examples]
    predictions, durations_seconds = _call_function(function, scored_task, inputs, batch_size, messages)
    evaluation = Evaluation(
        **score_predictions(scored_task, split, examples, predictions),
        **provenance,
        identity=identity,
        settings={},
        fingerprints={"predictions": compute_digest(predictions)},
        training={},
        leakage=Leakage(removed=0, removed_by_source={}, overlap=0),
        seconds={"train": 0, "predict": sum(durations_seconds)},
        tokens={},
        latency=summarise_latency(durations_seconds[1:] or durations_seconds) if latency else None,
        predictions={prediction.id: prediction for prediction in predictions},
        folder=run_directory,
    )
    if run_directory:
        PredictionLog(run_directory / PREDICTIONS_FILE, scored_task.record_type).rewrite(predictions)
        evaluation.save(run_directory)
    if error := format_unreadable_error(type(scored_task), predictions):
        raise EngineError(error)
    return evaluation


def _format_messages(item: Input) -> list[dict[str, str]]:
    return [{"role": turn.role, "content": turn.content} for turn in item.turns or (Turn("user", item.text),)]


def _call_function(
    function: Callable[[Any], Any], task: Task[Any], inputs: Sequence[Input], batch_size: int | None, messages: bool
) -> tuple[list[Prediction[Any]], list[float]]:
    """Return one prediction per input, and the duration of each call in seconds."""
    predictions, durations_seconds = list[Prediction[Any]](), []
    with track_progress("Predicting", len(inputs)) as advance:
        for start in range(0, len(inputs), batch_size or 1):
            batch = inputs[start : start + (batch_size or 1)]
            arguments = [_format_messages(item) if messages else item.text for item in batch]
            start_time = time.perf_counter()
            try:
                answers = _collect_answers(function(arguments)) if batch_size else [function(arguments[0])]
            except Exception as error:
                location = f"{'the batch that starts at ' if batch_size else ''}example {batch[0].id}"
                raise EngineError(
                    f"the function raised {type(error).__name__} on {location}, so there is no score."
                ) from error
            durations_seconds.append(time.perf_counter() - start_time)
            if answers is None or len(answers) != len(batch):
                raise InputError(
                    f"with batch_size={batch_size}, the function must return a list with one answer per input. "
                    f"For {len(batch)} inputs it returned {'no list' if answers is None else len(answers)}."
                )
            predictions += map(task.parse_output, batch, answers)
            advance(len(batch))
    return predictions, durations_seconds


def _collect_answers(output: object) -> list[object] | None:
    """Return the items of `output`, or None if it is not an ordered collection of answers."""
    if isinstance(output, str | bytes | Mapping | set) or not isinstance(output, Iterable):
        return None
    return list(output)
