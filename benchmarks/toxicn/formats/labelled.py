"""Parsing of a user's labelled posts, in CCL's format (`output`) or STATE-ToxiCN's (`Q1 Target` and so on)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.toxicn.formats.groups import find_misspellings, find_name_defect, split_group_names
from benchmarks.toxicn.formats.repair import repair_label, split_fields, split_items
from benchmarks.toxicn.records import END, GROUP_SEPARATOR, GROUPS, HATE, NON_HATE, NULL, Answer, Quad, build_example
from harness.data.columns import ColumnMapping
from harness.data.inputs import parse_inputs
from harness.data.table_reader import Row, Table, read_table
from harness.errors import InputError, format_unknown_name
from harness.file_tasks.task import list_row_splits, parse_tag
from harness.records import Example, Input
from harness.util.console import logger

_LINE_COLUMNS = ("output", "quadruples", "label", "labels", "answer", "gold")
EXPECTED_COLUMNS = ("id", "content", "text", "q1_target", *_LINE_COLUMNS)

_ROLES = ("id", "text", "label", "split", "cluster", "source", "ignore")
_TAG_COLUMNS = ("topic", "platform")
_NUMBERED_COLUMN = re.compile(r"q(\d+)_(?:target|argument|group|hateful)")
_QUAD_LINE = re.compile(rf"(?i){re.escape(END)}|[|｜][^|｜]*[|｜]\s*(?:non.?)?hate\s*$")
_LINE_FORMAT = "'target | argument | group | hateful [END]'"


@dataclass(frozen=True)
class PostRow:
    """A row of a user's file, with its labels as written."""

    location: str
    """The file and the row, for error messages."""
    post: Input
    quads: tuple[Quad, ...] | None
    """None if the row is unlabelled."""
    cluster: str
    tags: Mapping[str, str]


def has_numbered_quads(table: Table) -> bool:
    """Return True if `table` is in STATE-ToxiCN's format."""
    return any(map(_NUMBERED_COLUMN.fullmatch, table.columns))


def _find_line_column(table: Table, mapping: ColumnMapping) -> str | None:
    """Return the assigned label column, or else the column whose filled cells are mostly in the submission format."""
    if len(mapping.get_columns(table, "label")) > 1:
        raise InputError(f"{table.name}: quadruples are in one column, and --column label= names several. Keep one.")
    candidates = [column for column in table.columns if _holds_quad_lines(table, column)]
    return mapping.find_column(
        table, "label", [name for name in candidates if name in _LINE_COLUMNS], candidates, _LINE_COLUMNS[:2]
    )


def _holds_quad_lines(table: Table, column: str) -> bool:
    cells = [cell for row in table.rows if isinstance(cell := row.values.get(column), str) and cell.strip()]
    return 2 * sum(bool(_QUAD_LINE.search(cell)) for cell in cells) > len(cells)


def has_quad_lines(table: Table, mapping: ColumnMapping) -> bool:
    """Return True if `table` is in CCL's format."""
    return any(_holds_quad_lines(table, column) for column in mapping.columns_by_role.get("label", table.columns))


def _complete_quad(fields: Sequence[str]) -> Quad:
    """Create a quadruple from three or four `fields`. An empty target is NULL."""
    target, argument, group, *hateful = fields
    derived_hateful = NON_HATE if repair_label(group, ()) == NON_HATE else HATE
    return Quad(target or NULL, argument, group, hateful[0] if hateful else derived_hateful)


def _parse_line_quads(table: Table, row: Row, column: str) -> tuple[Quad, ...] | None:
    if isinstance(value := row.values.get(column), dict | list):
        raise table.create_error(row, f"'{column}' must be text such as {_LINE_FORMAT}, not a {type(value).__name__}.")
    if not (line := row.get_text(column).strip()):
        return None
    quads: list[Quad] = []
    for item in split_items(line.splitlines()):
        if len(fields := split_fields(item, 4)) not in (3, 4):
            raise table.create_error(
                row, f"item {len(quads) + 1} of '{column}' has {len(fields)} fields. Write {_LINE_FORMAT}."
            )
        quads.append(_complete_quad(fields))
    return tuple(quads)


def _parse_numbered_quads(row: Row, has_hateful: bool) -> tuple[Quad, ...] | None:
    numbers = sorted({match[1] for column in row.values if (match := _NUMBERED_COLUMN.fullmatch(column))}, key=int)
    field_names = Quad._fields if has_hateful else Quad._fields[:3]
    items = [[row.get_text(f"q{number}_{name}").strip() for name in field_names] for number in numbers]
    return tuple(_complete_quad(fields) for fields in items if any(fields)) or None


def parse_post_rows(table: Table, mapping: ColumnMapping) -> list[PostRow]:
    """Parse each row of `table`, which may be unlabelled."""
    for role in mapping.columns_by_role:
        if role not in _ROLES:
            raise InputError(
                f"{table.name}: --column {role}= does not apply to quadruples. Roles: {', '.join(_ROLES)}."
            )
    is_numbered = "label" not in mapping.columns_by_role and has_numbered_quads(table)
    has_hateful = any(column.endswith("_hateful") for column in table.columns)
    # The label column of a task file's mapping is absent from an unlabelled test source.
    lacks_labels = not set(mapping.columns_by_role.get("label", ())) <= set(table.columns)
    line_column = None if is_numbered or lacks_labels else _find_line_column(table, mapping)
    cluster_column = mapping.find_column(table, "cluster", ("cluster",))
    tag_columns: dict[str, str | None] = {name: name for name in mapping.list_unassigned(table, _TAG_COLUMNS)}
    tag_columns["source"] = mapping.find_column(table, "source", ("source",))
    post_rows = []
    for post, row in zip(parse_inputs(table, mapping, dialogues=False), table.rows, strict=True):
        if is_numbered:
            quads = _parse_numbered_quads(row, has_hateful)
        else:
            quads = _parse_line_quads(table, row, line_column) if line_column else None
        tags = {name: tag for name, column in tag_columns.items() if (tag := parse_tag(row, column))}
        post_rows.append(PostRow(f"{table.name}, {row.location}", post, quads, parse_tag(row, cluster_column), tags))
    return post_rows


def _normalize_quad(quad: Quad, groups: tuple[str, ...], misspellings: set[str], location: str) -> Quad:
    if not quad.argument or not split_group_names(quad.group):
        raise InputError(f"{location}: a quadruple has an empty argument or group. Write {_LINE_FORMAT}.")
    names = list(dict.fromkeys(repair_label(name, groups) for name in split_group_names(quad.group)))
    for name in names:
        if name not in groups and name not in misspellings and names != [NON_HATE]:
            cause = f"{format_unknown_name('group', name, groups)} List every group of the task with --groups."
            if name == NON_HATE:
                cause = f"the group {quad.group!r} combines non-hate with a group. Keep one."
            raise InputError(f"{location}: {find_name_defect(name) or cause}")
    # STATE-ToxiCN has a few quadruples whose `hateful` is missing or NULL.
    if (hateful := repair_label(quad.hateful, ())) not in (HATE, NON_HATE, NULL, ""):
        raise InputError(f"{location}: {format_unknown_name('value of hateful', hateful, (HATE, NON_HATE))}")
    return quad._replace(group=GROUP_SEPARATOR.join(names), hateful=hateful)


def build_examples(rows: Sequence[PostRow], groups: tuple[str, ...]) -> list[Example[Answer]]:
    """Convert labelled `rows`, spelling each label as `groups` does. Raise `InputError` for an invalid label."""
    misspellings = find_misspellings(quad for row in rows for quad in row.quads or ())
    examples, hated_groups = [], set()
    location_by_non_hate_group: dict[str, str] = {}
    for row in rows:
        if row.quads is None:
            raise InputError(
                f"{row.location}: the post has no quadruples. Give it an 'output' such as {_LINE_FORMAT} "
                "(or select that column with --column label=NAME), or write [END] alone for none."
            )
        quads = tuple(_normalize_quad(quad, groups, misspellings, row.location) for quad in row.quads)
        for quad in quads:
            if quad.hateful != NON_HATE:
                hated_groups.update(quad.group.split(GROUP_SEPARATOR))
            elif quad.group in groups and quad.group not in GROUPS:
                location_by_non_hate_group.setdefault(quad.group, row.location)
        examples.append(build_example(row.post, Answer(quads), row.cluster, **row.tags))
    for group, location in location_by_non_hate_group.items():
        if group not in hated_groups:
            raise InputError(
                f"{location}: the group {group!r} occurs only with hateful=non-hate, but a system predicts hate "
                "for every group. Write non-hate as the group of a quadruple that is not hateful."
            )
    return examples


def read_training_examples(path: Path, groups: tuple[str, ...]) -> list[Example[Answer]]:
    """Read the labelled posts in `path`, except the rows that its `split` column assigns to dev or test."""
    table, mapping = read_table(path, EXPECTED_COLUMNS), ColumnMapping()
    rows = parse_post_rows(table, mapping)
    splits = list_row_splits(table, mapping) or ["train"] * len(rows)
    training_rows = [row for row, split in zip(rows, splits, strict=True) if split == "train"]
    if len(training_rows) < len(rows):
        logger.info(f"{path}: skipping {len(rows) - len(training_rows):,} rows of the dev and test splits.")
    return build_examples(training_rows, groups)
