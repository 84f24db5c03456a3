"""A token trie of labels, for the engines that have access to the model's log-probabilities."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from harness.errors import EngineError

TokenPrefix = tuple[int, ...]
NAN_LOGITS_MESSAGE = "the model's logits contain NaN or infinity. Try --set engine.dtype=float32."
BOUNDARY_TOP_K = 20
"""The number of most probable tokens after a label that are checked for continuing its last word."""

_MIN_BOUNDARY_PROBABILITY = 1e-13
_WORD_CHARACTER_PATTERN = re.compile(r"[\w\ufffd]")  # U+FFFD is a token that holds part of a multi-byte character.


def continues_word(label: str, continuation: str) -> bool:
    """Return True if there is no word boundary between `label` and `continuation`."""
    return bool(_WORD_CHARACTER_PATTERN.match(label[-1:]) and _WORD_CHARACTER_PATTERN.match(continuation))


class TrieNode(NamedTuple):
    """A query for next-token log-probabilities after the context and `prefix`."""

    prefix: TokenPrefix
    child_ids: list[int]
    """The token ids to score. If empty, the `BOUNDARY_TOP_K` most probable tokens are scored."""


@dataclass(frozen=True)
class LabelTrie:
    """The tokens of a `LabelRequest`."""

    context_ids: list[int]
    label_ids: list[TokenPrefix]
    whole_word_labels: Mapping[TokenPrefix, str]
    """The text of each label that must end at a word boundary, by its token ids."""

    @cached_property
    def nodes(self) -> list[TrieNode]:
        """Each proper prefix of a label, then each whole-word label. A parent precedes its children."""
        children: dict[TokenPrefix, set[int]] = {}
        for token_ids in self.label_ids:
            for depth, token_id in enumerate(token_ids):
                children.setdefault(token_ids[:depth], set()).add(token_id)
        return [
            *(TrieNode(prefix, sorted(child_ids)) for prefix, child_ids in children.items()),
            *(TrieNode(token_ids, []) for token_ids in self.whole_word_labels),
        ]

    @property
    def max_sequence_length(self) -> int:
        return len(self.context_ids) + max(map(len, self.label_ids))

    def sum_log_probabilities(
        self, node_results: Iterator[Mapping[int, float]], decode_token: Callable[[int], str]
    ) -> tuple[float, ...]:
        """Return each label's log-probability. Consume one result, by token id, for each of `nodes`."""
        edges, boundaries = {}, {}
        for node in self.nodes:
            result = next(node_results)
            if any(map(math.isnan, result.values())):
                raise EngineError(NAN_LOGITS_MESSAGE)
            if node.child_ids:
                edges[node.prefix] = result
            else:
                label = self.whole_word_labels[node.prefix]
                continuation_probability = sum(
                    math.exp(value)
                    for token_id, value in result.items()
                    if continues_word(label, decode_token(token_id))
                )
                boundaries[node.prefix] = math.log(max(_MIN_BOUNDARY_PROBABILITY, 1 - continuation_probability))
        return tuple(
            sum(edges[token_ids[:depth]][token_id] for depth, token_id in enumerate(token_ids))
            + boundaries.get(token_ids, 0)
            for token_ids in self.label_ids
        )
