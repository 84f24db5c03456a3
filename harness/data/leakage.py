"""The leakage check: detection of exact and near-duplicates of held-out texts."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.sparse import coo_array

from harness.data.candidate_pairs import CANDIDATES_PER_QUERY, generate_candidate_pairs
from harness.data.shingles import (
    Integers,
    Mask,
    get_sizes,
)
from harness.data.text_matching import TextMatcher
from harness.data.trigram_sets import TrigramSets, hash_texts
from harness.records import Input

__all__ = ["LeakageFilter", "TrigramSets", "cluster_near_duplicates", "find_duplicates", "find_near_duplicates"]

Item = TypeVar("Item")


def _generate_candidates(training: TrigramSets, held_out: TrigramSets) -> Iterator[tuple[Integers, Integers]]:
    """Yield (training rows, held-out rows). Both sides are searched, since one text can have any number of copies."""
    training_keys, held_out_keys = training.search_keys, held_out.search_keys
    if training_keys is None or held_out_keys is None:
        training_keys, held_out_keys = training.trigrams, held_out.trigrams
    yield from generate_candidate_pairs(training_keys, held_out_keys)
    for held_out_rows, training_rows in generate_candidate_pairs(held_out_keys, training_keys):
        yield training_rows, held_out_rows


def find_near_duplicates(training: TrigramSets, held_out: TrigramSets) -> tuple[Mask, Mask]:
    """Return masks over `training` and over `held_out` of the texts that match a text in the other collection."""
    training_mask, held_out_mask = np.zeros(len(training), bool), np.zeros(len(held_out), bool)
    # What is boilerplate depends on the corpus, so a second check on a part of it could contradict the first.
    is_unchecked = ~np.isin(hash_texts(held_out.texts), training.checked_texts)
    if not len(training) or not is_unchecked.any():
        return training_mask, held_out_mask
    matcher = TextMatcher(training, held_out)
    for training_rows, held_out_rows in _generate_candidates(training, held_out):
        is_needed = is_unchecked[held_out_rows] & ~(training_mask[training_rows] & held_out_mask[held_out_rows])
        training_rows, held_out_rows = training_rows[is_needed], held_out_rows[is_needed]
        is_match = matcher.verify_pairs(training_rows, held_out_rows)
        training_mask[training_rows[is_match]] = held_out_mask[held_out_rows[is_match]] = True
    return training_mask, held_out_mask


def merge_components(components: Integers, first_rows: Integers, second_rows: Integers) -> Integers:
    """Join the components of each pair of rows. A component is identified by its first row."""
    from scipy.sparse.csgraph import connected_components

    edges = np.concatenate([[components, np.arange(len(components))], [first_rows, second_rows]], axis=1)
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(len(components), len(components)))
    _, labels = connected_components(graph, directed=False)
    merged_components: Integers = np.unique(labels, return_index=True)[1][labels]
    return merged_components


def cluster_near_duplicates(texts: Sequence[str]) -> Integers:
    """Return, for each text, the index of the first text to which a chain of matches links it."""
    index_by_text: dict[str, int] = {}
    distinct_rows = np.array([index_by_text.setdefault(text, len(index_by_text)) for text in texts], np.int64)
    sets = TrigramSets.from_texts(list(index_by_text))
    assert sets.search_keys is not None
    matcher, rows, search_keys = TextMatcher(sets, sets), np.arange(len(sets)), sets.search_keys
    components = rows
    while len(rows) > 1:
        matches = [np.empty((2, 0), np.int64)]
        for candidates in generate_candidate_pairs(search_keys, search_keys):
            pairs = rows[np.array(candidates)]
            # Containment is not symmetric. Equally long texts are verified in both orders when they find each other.
            first_sizes, second_sizes = get_sizes(sets.trigrams)[pairs]
            pairs = np.where(first_sizes >= second_sizes, pairs, pairs[::-1])
            matches.append(pairs[:, matcher.verify_pairs(*pairs)])
        components = merge_components(components, *np.concatenate(matches, axis=1))
        # The members of a large component may have had only each other as candidates, so search again between them.
        large_components = np.flatnonzero(np.bincount(components) > CANDIDATES_PER_QUERY)
        if len(large_components) == len(rows):
            break
        rows, search_keys = large_components, sets.search_keys[large_components]
    first_indices: Integers = np.unique(distinct_rows, return_index=True)[1]
    return first_indices[components[distinct_rows]]


def find_duplicates(texts: Sequence[str]) -> Mask:
    """Return a mask of the texts that are not the first of their near-duplicates."""
    is_duplicate: Mask = cluster_near_duplicates(texts) != np.arange(len(texts))
    return is_duplicate


def find_requests(inputs: Sequence[Input]) -> dict[int, str]:
    """Return, by index, the user's turn of each dialogue that has only one, since it can leak with another reply.

    A request that most of `inputs` share is an instruction, and is left out.
    """
    user_turns = ([turn.content for turn in item.turns if turn.role == "user"] for item in inputs)
    requests = {index: turns[0] for index, turns in enumerate(user_turns) if len(turns) == 1}
    counts = Counter(requests.values())
    return {index: request for index, request in requests.items() if counts[request] <= max(1, len(inputs) / 2)}


class LeakageFilter:
    """Removes duplicates of held-out texts from a system's training and retrieval data, and records what remains."""

    def __init__(self, held_out: TrigramSets) -> None:
        self._held_out = held_out
        self._admitted_texts: set[str] = set()
        self._training_texts: list[str] = []
        self.removed: dict[str, int] = {}

    def admit(self, name: str, items: Sequence[Item], text: Callable[[Item], str]) -> list[Item]:
        """Filter `items`, and record the texts of the remaining ones as training texts.

        Args:
            name: The name under which the run reports the number of removed items.
            items: The candidate training or retrieval items.
            text: A function that returns the text of an item.

        Returns:
            The items that match no held-out text, in their original order.
        """
        leak_mask, _ = find_near_duplicates(TrigramSets.from_texts([text(item) for item in items]), self._held_out)
        admitted_items = [item for item, is_leak in zip(items, leak_mask, strict=True) if not is_leak]
        self.removed[name] = self.removed.get(name, 0) + len(items) - len(admitted_items)
        admitted_texts = [text(item) for item in admitted_items]
        self._admitted_texts.update(admitted_texts)
        self._training_texts += admitted_texts
        return admitted_items

    def set_training_texts(self, texts: Sequence[str]) -> None:
        """Replace the recorded training texts, for a system that uses only a subset of the admitted ones.

        Args:
            texts: The admitted texts that the system trains on or retrieves from.

        Raises:
            ValueError: If a text in `texts` was never admitted.
        """
        unadmitted_indices = [index for index, text in enumerate(texts) if text not in self._admitted_texts]
        if unadmitted_indices:
            raise ValueError(
                f"{len(unadmitted_indices):,} of {len(texts):,} texts were never admitted, the first at index "
                f"{unadmitted_indices[0]}. Filter all training data with `admit` before calling `set_training_texts`."
            )
        self._training_texts = list(texts)

    def get_training_trigrams(self) -> TrigramSets:
        """Return the trigram sets of the distinct training texts."""
        training = TrigramSets.from_texts(list(dict.fromkeys(self._training_texts)))
        return replace(training, checked_texts=hash_texts(self._held_out.texts))
