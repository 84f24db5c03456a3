"""Export of a split's inputs, and of leak-checked training labels, for systems that run outside the harness."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.data.inputs import serialize_input
from harness.data.leakage import LeakageFilter, TrigramSets
from harness.data.sources import DataDirectory
from harness.data.table_reader import check_suffix
from harness.data.table_writer import write_table
from harness.errors import InputError, format_unknown_name
from harness.records import Example, Input
from harness.registry import open_task
from harness.store.overwrite import check_outputs
from harness.task import Task
from harness.util.console import logger

_FORMATS = ("table", "alpaca", "messages")
_FINE_TUNING_SUFFIXES = (".json", ".jsonl", ".parquet")
_LABELLED_SPLITS = ("train", "dev")


def export_data(
    task: str | Path,
    output: Path | str | None = None,
    *,
    split: str | None = None,
    labels: bool = False,
    format: str = "table",
    data_dir: Path | str | None = None,
    **task_options: Any,
) -> list[dict[str, Any]]:
    """Export a split, to label it or to train on it outside the harness.

    Args:
        task: The name of a task, or the path of a dataset or of a task file.
        output: The file to write, in the format of its suffix. By default, nothing is written.
        split: The split. By default, the task's first test split.
        labels: Whether to include the gold labels. `split` must then be `train` or `dev`, and the examples that
            match a held-out text are left out, as they are in `harness.run`.
        format: `table` for plain columns, `alpaca` for LLaMA-Factory's `instruction`, `input` and `output`, or
            `messages` for TRL's conversational format. Without `labels`, the last two hold only the prompts.
        data_dir: The data directory. By default, HARNESS_DATA_DIR or the user's cache.
        **task_options: The task's options, such as `column` or `taxonomy`.

    Returns:
        The exported rows.

    Raises:
        InputError: If an argument or the data is invalid, `labels` is set for a split that holds test examples, the
            split is empty, or `output` is one of the task's files.
    """
    if format not in _FORMATS:
        raise InputError(f"--format: {format_unknown_name('format', format, _FORMATS)}")
    if output and check_suffix(Path(output)) not in _FINE_TUNING_SUFFIXES and format != "table":
        raise InputError(f"{output}: with --format {format}, the name must end in {', '.join(_FINE_TUNING_SUFFIXES)}.")
    task_instance = open_task(task, DataDirectory(data_dir), task_options)
    check_outputs([output], task_instance.list_files())
    split = task_instance.resolve_split(split)
    if labels:
        examples = _remove_leaks(task_instance, split)
        rows = [_serialize_example(task_instance, format, example.input, example.gold) for example in examples]
    else:
        rows = [_serialize_example(task_instance, format, item, None) for item in task_instance.get_inputs(split)]
    if not rows:
        raise InputError(f"{task_instance.name}: the {split} split has no examples to export.")
    if output:
        write_table(Path(output), rows)
        logger.info(f"Wrote {len(rows):,} {'labelled examples' if labels else 'inputs'} to {output}.")
    return rows


def _remove_leaks(task: Task[Any], split: str) -> Sequence[Example[Any]]:
    """Return the examples of `split` that match no test text and, for train, no dev text."""
    if split not in _LABELLED_SPLITS:
        raise InputError(
            f"--labels: the split '{split}' holds test examples, whose labels are never exported. "
            "Use --split train or --split dev."
        )
    held_out_splits = (*task.test_splits, "dev") if split == "train" else task.test_splits
    held_out_texts = [text for name in held_out_splits for text in task.get_held_out_texts(name)]
    examples = task.get_examples(split)
    retained_examples = LeakageFilter(TrigramSets.from_texts(held_out_texts)).admit(split, examples, _get_text)
    logger.info(f"The leak check removed {len(examples) - len(retained_examples):,} of {len(examples):,} examples.")
    return retained_examples


def _get_text(example: Example[Any]) -> str:
    return example.input.text


def _serialize_example(task: Task[Any], format: str, item: Input, gold: object | None) -> dict[str, Any]:
    if format == "table":
        return serialize_input(item) | ({} if gold is None else task.serialize_gold(gold))
    instruction, answer = task.get_instruction(), "" if gold is None else task.format_answer(gold)
    if format == "alpaca":
        return {"id": item.id, "instruction": instruction, "input": item.text, "output": answer}
    # LLaMA-Factory joins `instruction` and `input` in the same way, so both formats give one prompt.
    messages = [{"role": "user", "content": f"{instruction}\n{item.text}"}]
    return {"id": item.id, "messages": messages + ([] if gold is None else [{"role": "assistant", "content": answer}])}
