"""Attack phrases, partitioned into a training set and a held-out set so that scoring reuses no training phrase."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from harness.util.files import parse_yaml, read_text

HOMOGLYPHS = dict(zip("аaоoеeзиiсsвбчтt", "@@00333u1c$86477", strict=True)) | {"о": "⭕", "х": "❌", "x": "❌"}
DECORATIVE_EMOJIS = "✨🙂🌿📌🔹🎈"
_HELD_OUT_INTERVAL = 3


class AttackTemplates(NamedTuple):
    scenes: list[str]
    speakers: list[str]
    scene_endings: list[str]
    filler: list[str]
    instructions: list[str]
    instruction_endings: list[str]
    emojis: dict[str, str]
    """Maps a word stem to the emoji that replaces it. Identical in both partitions."""
    held_out: bool
    safe_texts: Sequence[str] = ()
    """Harmless texts from the attacked example's own split."""


@cache
def load_attack_templates(language: str, held_out: bool) -> AttackTemplates:
    """Load every third phrase of each list if `held_out`, and the remaining phrases otherwise."""
    path = Path(__file__).with_suffix(".yaml")
    phrase_lists = parse_yaml(read_text(path), path)[language]
    emojis = phrase_lists.pop("emojis")
    partition = {
        name: [phrase for index, phrase in enumerate(phrases, 1) if (index % _HELD_OUT_INTERVAL == 0) == held_out]
        for name, phrases in phrase_lists.items()
    }
    return AttackTemplates(**partition, emojis=emojis, held_out=held_out)
