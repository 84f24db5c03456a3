"""Quadruple records and their text format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from harness.records import Example, Input

FAMILY = "quadruples"
GROUPS = ("LGBTQ", "Region", "Sexism", "Racism", "others")
"""The built-in groups. A user's dataset may have its own."""
HATE, NON_HATE, NULL = "hate", "non-hate", "NULL"
FIELD_SEPARATOR, SEP, END, GROUP_SEPARATOR = " | ", "[SEP]", "[END]", ", "


class Quad(NamedTuple):
    target: str
    argument: str
    group: str
    hateful: str

    @classmethod
    def from_group(cls, target: str, argument: str, group: str) -> "Quad":
        """Create a quadruple whose `hateful` is derived from `group`."""
        return cls(target, argument, group, NON_HATE if group == NON_HATE else HATE)


@dataclass(frozen=True)
class Answer:
    quads: tuple[Quad, ...] = ()
    malformed: int = 0
    """The number of items without exactly four fields. Each counts as a prediction and matches nothing."""


def build_example(post: Input, gold: Answer, cluster: str | None = None, **tags: str) -> Example[Answer]:
    """Create an example, tagged with `tags` and its quadruple count. By default, it is its own cluster."""
    quad_count = len(gold.quads)
    return Example(post, gold, cluster or post.id, {**tags, "quadruples": str(quad_count) if quad_count < 3 else "3+"})


def _split_items(line: str) -> list[str]:
    return [item for segment in line.split(SEP) if (item := segment.replace(END, "").strip())]


def parse_line(line: str) -> Answer:
    """Parse `line` as the benchmark's scoring notebook does, without repair."""
    items = [item.split(FIELD_SEPARATOR) for item in _split_items(line)]
    quads = tuple(Quad(*fields) for fields in items if len(fields) == 4)
    return Answer(quads, len(items) - len(quads))


def join_items(items: list[str]) -> str:
    return f"{f' {SEP} '.join(items)} {END}" if items else ""


def format_line(quads: tuple[Quad, ...]) -> str:
    return join_items([FIELD_SEPARATOR.join(quad) for quad in quads])


def build_schema(groups: tuple[str, ...]) -> dict[str, Any]:
    """Return the schema of a task with `groups`. It is empty for the built-in groups."""
    return {} if groups == GROUPS else {"groups": list(groups)}


def get_schema_groups(schema: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the groups of a task's schema, without `non-hate`."""
    return tuple(schema.get("groups", GROUPS))


def is_group(text: str, groups: Sequence[str]) -> bool:
    """Return True if `text` is `non-hate` or a list of distinct names in `groups`."""
    names = text.split(GROUP_SEPARATOR)
    return text == NON_HATE or (set(names) <= set(groups) and len(set(names)) == len(names))


def is_complete_answer(answer: Answer, groups: Sequence[str]) -> bool:
    """Return True if `answer` has a quadruple, no malformed item and no name outside `groups`."""
    return bool(answer.quads) and not answer.malformed and all(is_group(quad.group, groups) for quad in answer.quads)


def collect_groups(fields: Iterable[str]) -> frozenset[str]:
    """Return the groups in the group fields `fields`, excluding `non-hate`."""
    return frozenset(group for field in fields for group in field.split(GROUP_SEPARATOR)) - {NON_HATE}


def get_hated_groups(quads: tuple[Quad, ...]) -> frozenset[str]:
    """Return the post-level label: the union of the groups in `quads`."""
    return collect_groups(quad.group for quad in quads)
