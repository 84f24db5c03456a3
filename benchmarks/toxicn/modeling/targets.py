"""Normalised training targets for quadruple systems."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress

from benchmarks.toxicn.corpora import load_toxicn_posts
from benchmarks.toxicn.records import GROUP_SEPARATOR, Answer, Quad, is_group
from harness.data.leakage import TrigramSets, find_near_duplicates
from harness.records import Example
from harness.system import Training

MAX_QUADRUPLES = 6


class GroupOrder:
    """Maps a group field to the most frequent ordering of the same groups in the training data.

    The scorer compares group fields as strings, so the order affects the score.
    """

    def __init__(self, fields: Iterable[str]) -> None:
        self._field_by_group_set: dict[frozenset[str], str] = {}
        for field, _ in Counter(fields).most_common():
            self._field_by_group_set.setdefault(frozenset(field.split(GROUP_SEPARATOR)), field)

    @classmethod
    def from_examples(cls, examples: Iterable[Example[Answer]], groups: Sequence[str]) -> "GroupOrder":
        """Count the orderings in the gold of `examples`, ignoring fields with a name that is not in `groups`."""
        return cls(quad.group for example in examples for quad in example.gold.quads if is_group(quad.group, groups))

    def __call__(self, group: str) -> str:
        return self._field_by_group_set.get(frozenset(group.split(GROUP_SEPARATOR)), group)

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(self._field_by_group_set.values())


@dataclass(frozen=True)
class Post:
    id: str
    text: str
    quads: tuple[Quad, ...]


def build_training_posts(examples: Sequence[Example[Answer]], groups: Sequence[str]) -> list[Post]:
    """Normalise the gold for training: drop quadruples with unknown groups, order groups, derive `hateful`."""
    group_order = GroupOrder.from_examples(examples, groups)
    posts = []
    for example in examples:
        quads = [
            Quad.from_group(quad.target, quad.argument, group_order(quad.group))
            for quad in example.gold.quads
            if is_group(quad.group, groups)
        ]
        if quads:
            posts.append(Post(example.input.id, example.input.text, tuple(dict.fromkeys(quads))))
    return posts


def load_auxiliary_posts(training: Training[Answer], labelled_texts: Sequence[str]) -> dict[str, frozenset[str]]:
    """Map ToxiCN's post texts to their groups, excluding held-out texts and near-duplicates of `labelled_texts`."""
    groups_by_text = dict(load_toxicn_posts(training.data))
    texts = training.leaks.admit("ToxiCN", list(groups_by_text), str)
    is_duplicate, _ = find_near_duplicates(TrigramSets.from_texts(texts), TrigramSets.from_texts(labelled_texts))
    return {text: groups_by_text[text] for text in compress(texts, ~is_duplicate)}
