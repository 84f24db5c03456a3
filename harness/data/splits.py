"""Seeded sampling of clusters into splits, and the grouping of examples that have the same text."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from harness.records import Example, Record
from harness.util.console import logger

FOLDS_SPLIT = "folds"
"""The name under which cross-validation is scored. Its examples are the result of `pool_train_and_dev`."""

_MAX_SMALL_CLUSTER_SIZE = 10
_MAX_CLUSTER_CLASS_SHARE = 2 / 3
"""A cluster stays in train if it has a larger share of the training rows of a class."""


def _shuffle_clusters(clusters: Iterable[str], seed: object) -> list[str]:
    """Order `clusters` by a hash, which is the same on every machine and library version."""
    return sorted(clusters, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())


def sample_clusters(examples: Sequence[Example[Record]], size: int, seed: object) -> list[Example[Record]]:
    """Sample complete clusters until at least `size` examples are selected, keeping their order."""
    cluster_sizes = Counter(example.cluster for example in examples)
    selected_clusters, selected_count = set(), 0
    for cluster in _shuffle_clusters(cluster_sizes, seed):
        if selected_count >= size:
            break
        selected_clusters.add(cluster)
        selected_count += cluster_sizes[cluster]
    return [example for example in examples if example.cluster in selected_clusters]


def select_train_or_dev(examples: Sequence[Example[Record]], dev_size: int, split: str) -> list[Example[Record]]:
    """Return the `split` side of a fixed partition of `examples` by cluster, with about `dev_size` in dev."""
    dev_clusters = {example.cluster for example in sample_clusters(examples, dev_size, "dev")}
    return [example for example in examples if (example.cluster in dev_clusters) == (split == "dev")]


def merge_near_duplicate_clusters(examples: Sequence[Example[Record]]) -> list[Example[Record]]:
    """Merge the clusters that the leakage check links, so that a split by cluster keeps copies on one side.

    A merged cluster takes the id of its first example's cluster.
    """
    # Imported here because it loads scipy, which scoring does not need.
    from harness.data.leakage import cluster_near_duplicates, find_requests, merge_components

    requests = find_requests([example.input for example in examples])
    owners = np.array([*range(len(examples)), *requests], np.int64)
    first_duplicates = cluster_near_duplicates([*(example.input.text for example in examples), *requests.values()])
    first_index_by_cluster: dict[str, int] = {}
    components = [first_index_by_cluster.setdefault(example.cluster, index) for index, example in enumerate(examples)]
    first_indices = merge_components(np.array(components, np.int64), owners, owners[first_duplicates])
    return [
        example if first_index == index else replace(example, cluster=examples[first_index].cluster)
        for index, (example, first_index) in enumerate(zip(examples, first_indices, strict=True))
    ]


def pool_train_and_dev(train: Sequence[Example[Record]], dev: Sequence[Example[Record]]) -> list[Example[Record]]:
    """Concatenate `train` and `dev`, and merge their near-duplicate clusters.

    If the splits share an id, as two files with row numbers do, every id gets the prefix `train-` or `dev-`.
    """
    examples = [*train, *dev]
    if len({example.input.id for example in examples}) < len(examples):
        has_clusters = any(example.cluster != example.input.id for example in examples)
        examples = [
            replace(
                example,
                input=replace(example.input, id=f"{split}-{example.input.id}"),
                cluster=example.cluster if has_clusters else f"{split}-{example.cluster}",
            )
            for split, split_examples in (("train", train), ("dev", dev))
            for example in split_examples
        ]
    return merge_near_duplicate_clusters(examples) if examples else []


def assign_folds(clusters: Sequence[str], strata: Sequence[object], fold_count: int) -> list[int]:
    """Return the fold index of each row, given its cluster and its stratum.

    A cluster is never divided, and the rows of each stratum are spread as evenly as the clusters allow.
    """
    counts_by_cluster: dict[str, Counter[object]] = defaultdict(Counter)
    for cluster, stratum in zip(clusters, strata, strict=True):
        counts_by_cluster[cluster][stratum] += 1
    counts_by_fold: list[Counter[object]] = [Counter() for _ in range(fold_count)]
    fold_by_cluster = {}
    shuffled_clusters = _shuffle_clusters(counts_by_cluster, FOLDS_SPLIT)
    for cluster in sorted(shuffled_clusters, key=lambda name: -counts_by_cluster[name].total()):
        counts = counts_by_cluster[cluster]
        loads = [
            (sum(count * fold_counts[stratum] for stratum, count in counts.items()), fold_counts.total())
            for fold_counts in counts_by_fold
        ]
        fold_by_cluster[cluster] = fold_index = loads.index(min(loads))
        counts_by_fold[fold_index] += counts
    return [fold_by_cluster[cluster] for cluster in clusters]


def hold_out_clusters(
    examples: Sequence[Example[Record]],
    fraction: float,
    split: str,
    get_class: Callable[[Example[Record]], str] = lambda example: "labelled",
) -> tuple[list[Example[Record]], list[Example[Record]]]:
    """Partition `examples` by cluster, leaving rows of every class for training.

    Args:
        examples: The examples, after `merge_near_duplicate_clusters`.
        fraction: The fraction of the rows to hold out.
        split: The name of the held-out split, which also seeds the sample.
        get_class: A function that returns the name of an example's class, such as "unsafe".

    Returns:
        The training examples and the held-out examples, each in their original order.
    """
    class_counts_by_cluster: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        class_counts_by_cluster[example.cluster][get_class(example)] += 1
    training_counts = Counter(map(get_class, examples))
    class_sizes = dict(training_counts)
    max_small_size = max(_MAX_SMALL_CLUSTER_SIZE, fraction * len(examples) / 2)
    held_out_clusters = set()
    # Large clusters are sampled separately, since one of them would otherwise fill the split with a single class.
    for is_large in (False, True):
        sizes = {
            cluster: counts.total()
            for cluster, counts in class_counts_by_cluster.items()
            if (counts.total() > max_small_size) == is_large
        }
        missing_count = round(fraction * sum(sizes.values()))
        for cluster in _shuffle_clusters(sizes, split):
            if missing_count <= 0:
                break
            counts = class_counts_by_cluster[cluster]
            if all(count <= _MAX_CLUSTER_CLASS_SHARE * training_counts[name] for name, count in counts.items()):
                held_out_clusters.add(cluster)
                training_counts -= counts
                missing_count -= sizes[cluster]
    for name, size in class_sizes.items():
        largest_count = max(counts[name] for counts in class_counts_by_cluster.values())
        if training_counts[name] == size > 1 and largest_count > _MAX_CLUSTER_CLASS_SHARE * size:
            logger.warning(
                f"The {split} split has no {name} rows: {largest_count:,} of the {size:,} are near-duplicates or share "
                "a cluster, so they all stay in train. Add more varied rows, or a 'split' column."
            )
    return (
        [example for example in examples if example.cluster not in held_out_clusters],
        [example for example in examples if example.cluster in held_out_clusters],
    )


def find_label_conflicts(
    examples: Iterable[Example[Record]], get_label: Callable[[Record], object]
) -> list[tuple[str, str]]:
    """Return the ids of two differently labelled examples for each text that has them, ignoring case and spacing."""
    first_examples: dict[str, Example[Record]] = {}
    conflicts: dict[str, tuple[str, str]] = {}
    for example in examples:
        text = " ".join(example.input.text.casefold().split())
        first_example = first_examples.setdefault(text, example)
        if first_example is not example and get_label(first_example.gold) != get_label(example.gold):
            conflicts.setdefault(text, (first_example.input.id, example.input.id))
    return list(conflicts.values())
