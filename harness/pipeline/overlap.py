"""The overlap between a task's test splits and the corpora that a system might train on, and within its splits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from harness.data.leakage import TrigramSets, find_near_duplicates
from harness.data.splits import find_label_conflicts
from harness.task import Task


class Overlap(NamedTuple):
    """How many texts of the split `held_out` occur in the corpus `found_in`. The fields are `--json` keys."""

    held_out: str
    found_in: str
    identical: int
    matching: int
    """The number of exact and near-duplicates, as defined by the leakage check."""


def count_overlaps(task: Task[Any], related_tasks: Sequence[Task[Any]]) -> list[Overlap]:
    """Compare each test split with the related corpora, and with train+dev of `task` and `related_tasks`."""
    corpora = {
        f"{source_task.name} train+dev": [
            item.text for split in ("train", "dev") for item in source_task.get_inputs(split)
        ]
        for source_task in (task, *related_tasks)
    }
    corpora |= task.load_related_corpora()
    indexed_corpora = {name: (set(texts), TrigramSets.from_texts(texts)) for name, texts in corpora.items()}
    overlaps = []
    for split in task.test_splits:
        texts = [item.text for item in task.get_inputs(split)]
        held_out = TrigramSets.from_texts(texts)
        for name, (corpus_texts, corpus_trigrams) in indexed_corpora.items():
            match_count = int(find_near_duplicates(corpus_trigrams, held_out)[1].sum())
            overlaps.append(
                Overlap(f"{task.name} {split}", name, sum(text in corpus_texts for text in texts), match_count)
            )
    return overlaps


def format_label_conflicts(task: Task[Any], splits: Sequence[str] | None = None) -> str | None:
    """Describe the texts that have different labels within `splits`, by default all. Return None if there are none."""
    examples = (example for split in splits or task.splits for example in task.get_examples(split))
    conflicts = find_label_conflicts(examples, lambda gold: next(iter(task.columns(gold).values())))
    if not conflicts:
        return None
    id_pairs = "; ".join(f"{first_id} and {second_id}" for first_id, second_id in conflicts[:3])
    return f"Texts labelled both ways in {task.name}: {len(conflicts):,}, first at ids {id_pairs}."
