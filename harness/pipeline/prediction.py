"""Resumable prediction in chunks."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.cache.fingerprints import compute_digest
from harness.config.recipe import add_judge_override
from harness.data.inputs import validate_input
from harness.data.messages import parse_messages
from harness.errors import EngineError, InputError
from harness.pipeline.identity import compute_inference_digests
from harness.records import Input, Prediction, Status
from harness.store.prediction_log import PredictionLog
from harness.store.trained_system import TrainedSystem
from harness.system import System
from harness.task import Task
from harness.util.console import logger, redirect_stdout_to_stderr, track_progress
from harness.util.machine import get_library_versions

_REPLY_EXCERPT_LENGTH = 300

Message = Mapping[str, Any]
Inputs = str | Sequence[Message] | Sequence[str | Input | Sequence[Message]]


def format_unreadable_error(task_class: type[Task[Any]], predictions: Sequence[Prediction[Any]]) -> str | None:
    """Return an error message that quotes a reply, if most `predictions` are fallbacks for unreadable replies."""
    unparsed = [prediction for prediction in predictions if prediction.status is Status.UNPARSED]
    if task_class.unparsed_is_wrong or 2 * len(unparsed) <= len(predictions):
        return None
    example = next((prediction for prediction in unparsed if prediction.raw), unparsed[0])
    return (
        f"{len(unparsed):,} of {len(predictions):,} replies are unreadable. The reply for example {example.id} is "
        f"{example.raw[:_REPLY_EXCERPT_LENGTH]!r}. Check the model, its prompt and its labels."
    )


def predict_all(system: System[Any, Any], inputs: Sequence[Input], log: PredictionLog | None) -> list[Prediction[Any]]:
    """Return one prediction per input. With a `log`, resume from it and append to it; the ids must then be unique."""
    if log is None:
        return predict_remaining(system, inputs, {}, lambda _: None)
    return predict_remaining(system, inputs, log.recover(), log.append)


def predict_remaining(
    system: System[Any, Any],
    inputs: Sequence[Input],
    stored_predictions: Mapping[str, Prediction[Any]],
    save_chunk: Callable[[Sequence[Prediction[Any]]], None],
) -> list[Prediction[Any]]:
    """Return one prediction per input, reusing the successful `stored_predictions` of each complete chunk."""
    predictions = {
        index: stored_predictions[item.id] for index, item in enumerate(inputs) if item.id in stored_predictions
    }
    # A resumed run keeps the chunk boundaries, because the composition of a batch can change the last bits in bf16.
    pending_chunks = []
    for start in range(0, len(inputs), system.chunk_size):
        indices = list(range(start, min(start + system.chunk_size, len(inputs))))
        if all(index in predictions for index in indices):
            indices = [index for index in indices if predictions[index].status is Status.ERROR]
        if indices:
            pending_chunks.append(indices)
    with track_progress("Predicting", len(inputs), len(inputs) - sum(map(len, pending_chunks))) as advance:
        for indices in pending_chunks:
            chunk_predictions = _predict_chunk(system, [inputs[index] for index in indices])
            predictions.update(zip(indices, chunk_predictions, strict=True))
            save_chunk(chunk_predictions)
            advance(len(indices))
    return [predictions[index] for index in range(len(inputs))]


def _predict_chunk(system: System[Any, Any], chunk: Sequence[Input]) -> Sequence[Prediction[Any]]:
    try:
        with redirect_stdout_to_stderr():
            predictions = system.predict(chunk)
    except EngineError as error:
        logger.warning(f"{len(chunk)} examples failed: {error}")
        return [Prediction(item.id, None, str(error), Status.ERROR) for item in chunk]
    if [prediction.id for prediction in predictions] != [item.id for item in chunk]:
        raise InputError(
            f"{type(system).__name__}.predict must return one prediction per input, with the same ids in the same "
            f"order. It returned {len(predictions)} predictions for {len(chunk)} inputs."
        )
    return predictions


def create_partial_log(output_path: Path, trained_system: TrainedSystem, inputs: Sequence[Input]) -> PredictionLog:
    """Return a hidden log beside `output_path`, which holds the predictions until that file is written."""
    task_class = trained_system.metadata.task_class
    key = compute_digest(
        [
            trained_system.manifest["digest"],
            trained_system.recipe.dump_identity(),
            compute_inference_digests(trained_system, task_class),
            get_library_versions(),
            inputs,
        ]
    )
    return PredictionLog(output_path.with_name(f".{output_path.name}.{key}.part"), task_class.record_type)


def _convert_input(item: object, position: int) -> Input:
    if isinstance(item, Input):
        return item
    if isinstance(item, str):
        return validate_input(Input(str(position), item), f"text {position}")
    try:
        turns = parse_messages(item)
    except InputError as error:
        raise InputError(f"input {position} is neither a text nor a valid list of messages: {error}") from error
    return validate_input(Input.from_turns(str(position), turns), f"dialogue {position}")


class LoadedSystem:
    """A trained system that stays in memory between calls."""

    def __init__(self, system: System[Any, Any]) -> None:
        self._system = system

    def predict(self, inputs: Inputs) -> list[Prediction[Any]]:
        """Label texts and dialogues.

        Args:
            inputs: Texts, dialogues or `Input` records, or a single text or dialogue. A dialogue is a list of
                `{"role": ..., "content": ...}` messages. The id of a text or dialogue is its position, starting at 1.

        Returns:
            One prediction per input, in order. After an engine failure, its status is `error` and its record is None.

        Raises:
            InputError: If a text is empty or too long, or a message is invalid.
        """
        items: list[object] = [inputs] if isinstance(inputs, str | Input | Mapping) else list(inputs)
        if items and all(isinstance(item, Mapping) for item in items):
            items = [items]
        records = [_convert_input(item, position) for position, item in enumerate(items, 1)]
        return predict_all(self._system, records, None)


def load_system(
    run: Path | str, *, overrides: Mapping[str, Any] | None = None, judge: str | None = None
) -> LoadedSystem:
    """Load a trained system for repeated prediction.

    Args:
        run: A directory created by `harness.run` or `harness.train`.
        overrides: New values for the recipe's inference keys, by dotted key.
        judge: The turns that a guard judges: `all`, `prompt` or `response`. Defaults to the run's setting.

    Returns:
        The system. Its files are verified once, here.

    Raises:
        InputError: If `run` holds no intact trained system, a pretrained model that it needs has changed, or an
            override is invalid or is not an inference key.
    """
    return LoadedSystem(TrainedSystem.open(run, add_judge_override(overrides, judge)).load_system())


def predict(
    run: Path | str, inputs: Inputs, *, overrides: Mapping[str, Any] | None = None, judge: str | None = None
) -> list[Prediction[Any]]:
    """Label texts and dialogues with a trained system. Each call loads the system; `load_system` does so once.

    Args:
        run, overrides, judge: As for `load_system`.
        inputs: As for `LoadedSystem.predict`.

    Returns:
        One prediction per input, in order. After an engine failure, its status is `error` and its record is None.

    Raises:
        InputError: If `load_system` or `LoadedSystem.predict` rejects its argument.
    """
    return load_system(run, overrides=overrides, judge=judge).predict(inputs)
