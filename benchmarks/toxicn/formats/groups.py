"""The set of groups of a user's dataset, stated or inferred from its labels."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from benchmarks.toxicn.formats.repair import repair_label
from benchmarks.toxicn.records import GROUPS, HATE, NON_HATE, NULL, Quad
from harness.data.columns import convert_to_list
from harness.errors import InputError

MAX_GROUP_COUNT = 100
MAX_GROUP_CHARACTERS = 100

_NAME_SEPARATOR = re.compile(r"[,，、;；]")
_RESERVED_CHARACTER = re.compile(r"[|｜\[\]<>{}`\r\n]")
_MISSPELLING_SIMILARITY, _MISSPELLING_RARITY = 0.9, 100


def split_group_names(field: str) -> list[str]:
    return [name for part in _NAME_SEPARATOR.split(field) if (name := part.strip())]


def find_name_defect(name: str) -> str | None:
    """Return the reason why `name` cannot be a group, or None if it can."""
    if len(name) > MAX_GROUP_CHARACTERS:
        return f"the group {name[:40]!r}... is over the limit of {MAX_GROUP_CHARACTERS} characters."
    if repair_label(name, ()) == HATE or name.upper() == NULL or _RESERVED_CHARACTER.search(name):
        return f"{name!r} cannot be a group, because the answer format reserves it or one of its characters."
    return None


def _count_names(quads: Iterable[Quad]) -> Counter[str]:
    return Counter(name for quad in quads for name in split_group_names(quad.group))


def find_misspellings(quads: Iterable[Quad]) -> set[str]:
    """Return the rare names that nearly equal a common built-in group, as `Sexis` in STATE-ToxiCN does."""
    name_counts = _count_names(quads)
    return {
        name
        for name, count in name_counts.items()
        if name not in GROUPS
        for group in get_close_matches(name[:MAX_GROUP_CHARACTERS], GROUPS, 1, _MISSPELLING_SIMILARITY)
        if name_counts[group] >= _MISSPELLING_RARITY * count
    }


def _resolve_groups(names: Iterable[str], source: str) -> tuple[str, ...]:
    """Return the built-in groups if they include all of `names`, or else the distinct `names`, sorted.

    Of several spellings that differ only in case, the first is kept. `source` is used in error messages only.
    """
    name_by_key: dict[str, str] = {}
    for name in names:
        if repair_label(name, ()) != NON_HATE:
            name_by_key.setdefault(name.casefold(), name)
    if len(name_by_key) > MAX_GROUP_COUNT:
        raise InputError(
            f"{source} has {len(name_by_key):,} groups, over the limit of {MAX_GROUP_COUNT}. "
            "Check that the third field of each quadruple is its group."
        )
    return GROUPS if set(name_by_key.values()) <= set(GROUPS) else tuple(sorted(name_by_key.values()))


def infer_groups(quads: Sequence[Quad], source: str) -> tuple[str, ...]:
    """Return the groups of `quads`. An invalid name is left out, so that the error can name its row."""
    misspellings = find_misspellings(quads)
    names = [name for name, _ in _count_names(quads).most_common() if name not in misspellings]
    return _resolve_groups([name for name in names if not find_name_defect(name)], source)


def parse_groups_option(value: object) -> tuple[str, ...]:
    """Parse the `groups` option: comma-separated names, or a list of names."""
    names = [name for item in convert_to_list(value) for name in split_group_names(str(item))]
    if not names:
        raise InputError(f"--groups {value!r} names no group. Write NAME,NAME,...")
    if defect := next(filter(None, map(find_name_defect, names)), None):
        raise InputError(f"--groups: {defect}")
    return _resolve_groups(names, "--groups")
