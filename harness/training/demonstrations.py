"""Supervised examples for chat models. The dry run uses this module, so it must not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from rapidfuzz.distance import Prefix

from harness.engines.contract import Chat


@dataclass(frozen=True)
class Demonstration:
    chat: Chat
    answer: str
    finished: bool = True
    """False if `answer` is only a prefix of the full answer. No end-of-sequence token is then appended."""
    source: str = ""
    """The packing key of demonstrations with a common prefix, such as those built from one post."""
    weight: int = 1
    """The multiplier of this demonstration's loss."""

    @property
    def text(self) -> str:
        return "".join(message.content for message in self.chat) + self.answer


def build_row_texts(demonstrations: Sequence[Demonstration], pack: bool) -> list[str]:
    """Return the text of each training row. With `pack`, a row holds the common prefix of its demonstrations once.

    This is the dry run's character-level estimate of `packing.pack_rows`, which needs a tokenizer. Both must group
    demonstrations by `source` in the same way, or the estimated step count is wrong.
    """
    row_texts: dict[str | int, str] = {}
    for index, demonstration in enumerate(demonstrations):
        key = (pack and demonstration.source) or index
        row_text = row_texts.get(key, "")
        row_texts[key] = row_text + demonstration.text[Prefix.similarity(row_text, demonstration.text) :]
    return list(row_texts.values())
