"""Auxiliary Chinese data: ToxiCN's posts and the two lexicons."""

import json
from itertools import compress

from benchmarks.toxicn.records import GROUPS
from benchmarks.toxicn.sources import STATE_SLANG, TOXICN_LEXICON, TOXICN_POSTS
from harness.data.sources import DataDirectory


def load_toxicn_posts(data: DataDirectory) -> list[tuple[str, frozenset[str]]]:
    """Return the text and the targeted groups of each post.

    The corpus contains nearly every test post, so training code must use `load_auxiliary_posts` instead.
    """
    return [
        (row.get_text("content"), frozenset(compress(GROUPS, json.loads(row.get_text("target")))))
        for row in data.read_table(TOXICN_POSTS, ("content",)).rows
    ]


def load_insult_lexicon(data: DataDirectory) -> dict[str, list[str]]:
    """Map each term of ToxiCN's lexicon to the groups that list it."""
    groups_by_term: dict[str, list[str]] = {}
    for group, source in TOXICN_LEXICON.items():
        for term in json.loads(data.read(source)):
            groups_by_term.setdefault(term, []).append(group)
    return groups_by_term


def load_slang_meanings(data: DataDirectory) -> dict[str, str]:
    """Map each term of STATE-ToxiCN's slang lexicon to its definition."""
    return {str(entry["term"]): entry["definition"] for entry in json.loads(data.read(STATE_SLANG))["terms"]}
