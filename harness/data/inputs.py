"""Parsing of unlabelled texts and dialogues from a user's file."""

from pathlib import Path
from typing import Any, NamedTuple

from harness.data.columns import ColumnMapping
from harness.data.input_columns import INPUT_COLUMNS, InputColumns, find_input_columns
from harness.data.messages import ROLE_KEYS, parse_messages
from harness.data.table_reader import (
    MAX_TEXT_CHARACTERS,
    TABLE_SUFFIXES,
    Row,
    Table,
    describe_lone_surrogate,
    read_table,
)
from harness.errors import InputError
from harness.records import Input, Turn
from harness.util.files import get_content_suffix, read_text, split_lines


class InputRow(NamedTuple):
    """An input, whose text may be empty, and the values of its row under the file's own column titles."""

    input: Input
    values: dict[str, Any]


def read_inputs(path: Path, column: Any = None, encoding: str | None = None, dialogues: bool = True) -> list[Input]:
    """Read a table, or a text file with one text per line and the line numbers as ids.

    Args:
        path: The file, or a gzip or zip container of it.
        column: The value of the `column` option.
        encoding: The encoding of a text format. By default, UTF-8.
        dialogues: Whether an input may be a dialogue. If not, only the text column is read.

    Raises:
        InputError: If the file is invalid, its columns are ambiguous, or a text is empty or too long.
    """
    return [row.input for row in _read_rows(path, ColumnMapping.parse(column), encoding, dialogues, allow_empty=False)]


def read_input_rows(
    path: Path, column: Any = None, encoding: str | None = None, dialogues: bool = True
) -> list[InputRow]:
    """Read a file as `read_inputs` does, but keep each row's values, and the table rows whose text is empty."""
    return _read_rows(path, ColumnMapping.parse(column), encoding, dialogues, allow_empty=True)


def _read_rows(
    path: Path, mapping: ColumnMapping, encoding: str | None, dialogues: bool, allow_empty: bool
) -> list[InputRow]:
    if get_content_suffix(path) in TABLE_SUFFIXES:
        table = read_table(path, (*INPUT_COLUMNS, *mapping.names), encoding)
        for role in mapping.columns_by_role:
            mapping.get_columns(table, role)  # Raises for a missing column, even of a role that inputs do not have.
        inputs = parse_inputs(table, mapping, dialogues, allow_empty)
        return [InputRow(item, table.restore_row(row)) for item, row in zip(inputs, table.rows, strict=True)]
    if mapping.names:
        raise InputError(f"{path}: --column applies to a table ({', '.join(TABLE_SUFFIXES)}), not to lines of text.")
    rows = [
        InputRow(validate_input(Input(str(line_number), line), f"{path}, line {line_number}"), {"text": line})
        for line_number, line in enumerate(split_lines(read_text(path, encoding)), 1)
        if line.strip()
    ]
    if not rows:
        raise InputError(f"{path}: the file has no text.")
    return rows


def validate_input(item: Input, location: str) -> Input:
    """Return `item`, or raise `InputError` naming `location` if its text is empty, too long or not valid Unicode."""
    if not item.text.strip():
        raise InputError(f"{location}: the text is empty.")
    if len(item.text) > MAX_TEXT_CHARACTERS:
        raise InputError(
            f"{location}: the text is over the limit of {MAX_TEXT_CHARACTERS:,} characters ({len(item.text):,})."
        )
    if cause := describe_lone_surrogate(item.text):
        raise InputError(f"{location}: the text {cause}")
    return item


def parse_inputs(
    table: Table, mapping: ColumnMapping, dialogues: bool = True, allow_empty: bool = False
) -> list[Input]:
    """Parse one input per row. Without an id column, the ids are the row numbers, starting at 1."""
    columns = find_input_columns(table, mapping, dialogues)
    try:
        ids = table.parse_ids(columns.id) if columns.id else map(str, range(1, len(table.rows) + 1))
    except InputError as error:
        raise InputError(f"{error} To number the rows instead, add --column ignore={columns.id}.") from error
    inputs = []
    for id, row in zip(ids, table.rows, strict=True):
        try:
            turns = _parse_turns(row, columns)
        except InputError as error:
            raise table.create_error(row, str(error)) from error
        item = Input.from_turns(id, turns) if any(turn.content.strip() for turn in turns) else Input(id, "")
        inputs.append(validate_input(item, f"{table.name}, {row.location}") if item.text or not allow_empty else item)
    return inputs


def _parse_turns(row: Row, columns: InputColumns) -> tuple[Turn, ...]:
    """Return the system column, the messages, the text column and the reply column of `row` as turns, in order."""
    dialogue = row.values.get(columns.messages or "")
    has_dialogue = isinstance(dialogue, list) or row.get_text(columns.messages).strip()
    messages = parse_messages(dialogue) if has_dialogue else ()
    system, user, assistant = (
        _parse_cell(row, role, column)
        for role, column in (("system", columns.system), ("user", columns.text), ("assistant", columns.assistant))
    )
    if not messages:
        return (*system, *user, *assistant)
    # Datasets often repeat a message in a column of its own.
    contents = {turn.content.strip() for turn in messages}
    before, after = ([turn for turn in turns if turn.content not in contents] for turns in (system, user + assistant))
    return (*before, *messages, *after)


def _parse_cell(row: Row, role: Any, column: str | None) -> tuple[Turn, ...]:
    """Return the turns in a cell that holds a text, a list of content parts or, as TRL's `prompt` does, messages."""
    if column is None:
        return ()
    value = row.values.get(column)
    if isinstance(value, list | dict):
        items = value if isinstance(value, list) else [value]
        has_roles = any(isinstance(item, dict) and not item.keys().isdisjoint(ROLE_KEYS) for item in items)
        return parse_messages(items if has_roles else [{"role": role, "content": items}])
    text = row.get_text(column).strip()
    return (Turn(role, text),) if text else ()


def serialize_input(item: Input) -> dict[str, Any]:
    """Convert `item` to a table row. This is the inverse of `parse_inputs`."""
    if item.turns:
        return {
            "id": item.id,
            "messages": [{"role": turn.role, "content": turn.content} for turn in item.turns],
        }
    return {"id": item.id, "text": item.text}
