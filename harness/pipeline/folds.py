"""The partition of a task's train and dev examples into the folds of a cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from harness.data.leakage import find_requests
from harness.data.splits import FOLDS_SPLIT, assign_folds
from harness.errors import InputError
from harness.file_tasks.task import FileTask
from harness.records import Example
from harness.task import Task


@dataclass(frozen=True)
class Fold:
    """The examples that one system of a cross-validation predicts, and must not learn from.

    Attributes:
        examples: The fold's examples, from the split `FOLDS_SPLIT`.
        source_ids: The split, `train` or `dev`, of each example, and its id in that split.
    """

    examples: Sequence[Example[Any]]
    source_ids: frozenset[tuple[str, str]]

    def exclude_examples(self, split: str, examples: Sequence[Example[Any]]) -> list[Example[Any]]:
        """Return the `examples` of `split` that are not in this fold."""
        return [example for example in examples if (split, example.input.id) not in self.source_ids]

    def list_held_out_texts(self) -> list[str]:
        """Return the fold's texts, and the request of each single-request dialogue."""
        inputs = [example.input for example in self.examples]
        return [*(item.text for item in inputs), *find_requests(inputs).values()]


def build_folds(task: Task[Any], fold_count: int) -> list[Fold]:
    """Partition train plus dev by cluster. No seed affects the partition, so all runs on `task` can be paired.

    Raises:
        InputError: If `fold_count` is below 2, or above the number of clusters.
    """
    if fold_count < 2:
        raise InputError(f"--folds must be at least 2, got {fold_count}.")
    examples = task.get_examples(FOLDS_SPLIT)
    clusters = [example.cluster for example in examples]
    if fold_count > len(set(clusters)):
        raise InputError(
            f"--folds {fold_count} exceeds the {len(set(clusters)):,} clusters in train and dev of {task.name}."
        )
    source_ids = [(split, example.input.id) for split in ("train", "dev") for example in task.get_examples(split)]
    strata = [
        (split, task.get_class_name(example) if isinstance(task, FileTask) else "")
        for (split, _), example in zip(source_ids, examples, strict=True)
    ]
    rows_by_fold: list[list[int]] = [[] for _ in range(fold_count)]
    for row, fold_index in enumerate(assign_folds(clusters, strata, fold_count)):
        rows_by_fold[fold_index].append(row)
    return [Fold([examples[row] for row in rows], frozenset(source_ids[row] for row in rows)) for rows in rows_by_fold]
