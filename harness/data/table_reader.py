"""Reading of JSON, JSON Lines, CSV, TSV, XLSX and Parquet tables, with detection of the header row."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

from harness.data import table_formats
from harness.data.table_formats import GridRow, ObjectRow
from harness.data.table_formats import convert_to_text as convert_to_text
from harness.data.table_formats import normalize_column_name as normalize_column_name
from harness.errors import InputError, format_unknown_name
from harness.util.files import decode_text, read_bytes, unpack_content

TABLE_SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".xlsx", ".parquet")
MAX_TEXT_CHARACTERS = 200_000
_MAX_LISTED_NAMES = 30
_MAX_LISTED_NAME_CHARACTERS = 40
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class Row:
    location: str
    """The row's position for error messages, such as `line 7` or `item 3`."""
    values: dict[str, Any]
    """The values by normalised column name. A row need not have every column of its table."""

    def get_text(self, column: str | None) -> str:
        return convert_to_text(self.values.get(column or ""))


@dataclass(frozen=True)
class Table:
    name: str
    rows: list[Row]
    titles: Mapping[str, str] = field(default_factory=dict)
    """The file's own spelling of each column name. If it is empty, the columns are the keys of `rows`."""

    @cached_property
    def columns(self) -> list[str]:
        return list(self.titles or dict.fromkeys(column for row in self.rows for column in row.values))

    def restore_row(self, row: Row) -> dict[str, Any]:
        """Return the values of `row` under the file's own column titles."""
        return {self.titles.get(column, column): value for column, value in row.values.items()}

    def create_error(self, row: Row, cause: str) -> InputError:
        return InputError(f"{self.name}, {row.location}: {cause}")

    def require_column(self, column: str) -> str:
        if normalize_column_name(column) not in self.columns:
            raise InputError(f"{self.name}: {format_unknown_name('field', column, self.columns)}")
        return normalize_column_name(column)

    def find_column(self, names: Collection[str], role: str, remedy: str = "Rename or remove one.") -> str | None:
        """Return the column that is in `names`, or None. Raise `InputError` if there are several."""
        matches = [column for column in self.columns if column in names]
        if len(matches) > 1:
            raise InputError(f"{self.name}: '{matches[0]}' and '{matches[1]}' could each be the {role}. {remedy}")
        return matches[0] if matches else None

    def parse_ids(self, column: str) -> list[str]:
        """Return the values of `column` as ids. Raise `InputError` if one is empty or duplicated."""
        location_by_id: dict[str, str] = {}
        for row in self.rows:
            value = row.get_text(column).strip()
            # Spreadsheets and pandas turn 7 into 7.0.
            if value.endswith(".0") and value[:-2].isdecimal():
                value = value[:-2]
            if not value:
                raise self.create_error(row, f"'{column}' is missing. Fill it in, or remove the field from every row.")
            if value in location_by_id:
                raise self.create_error(
                    row, f"duplicate id {value}, first at {location_by_id[value]}. Keep one row per id."
                )
            location_by_id[value] = row.location
        return list(location_by_id)


def format_names(names: Collection[str]) -> str:
    """Return the first few of `names`, quoted and shortened, for an error message."""
    listed = ", ".join(repr(name[:_MAX_LISTED_NAME_CHARACTERS]) for name in islice(names, _MAX_LISTED_NAMES))
    return f"{listed} and {len(names) - _MAX_LISTED_NAMES:,} more" if len(names) > _MAX_LISTED_NAMES else listed


def check_suffix(path: Path) -> str:
    """Return the lowercase suffix of the output file `path`. Raise `InputError` if it is not a table format."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"{path}: the name must end in one of {', '.join(TABLE_SUFFIXES)}.")
    return path.suffix.lower()


def read_table(
    path: Path, expected_columns: Collection[str], encoding: str | None = None, max_rows: int | None = None
) -> Table:
    """Read and validate a user's table, undoing the escapes of `write_table`.

    Args:
        path: The table, or a gzip or zip container of it.
        expected_columns: The names that distinguish the header row from title rows above it.
        encoding: The encoding of a text format. By default, UTF-8.
        max_rows: The number of rows to read. By default, all.

    Raises:
        InputError: If the file is unreadable, malformed, empty or over a size limit.
    """
    content = read_bytes(path)
    return validate_table(
        parse_table(content, str(path), expected_columns, encoding=encoding, max_rows=max_rows, unescape=True)
    )


def validate_table(table: Table) -> Table:
    """Return `table`. Raise `InputError` if it is empty, or a value is too long or is not valid Unicode."""
    if not table.rows:
        raise InputError(f"{table.name}: the file has no rows.")
    for row in table.rows:
        for column, value in row.values.items():
            if isinstance(value, str) and len(value) > MAX_TEXT_CHARACTERS:
                raise table.create_error(row, f"'{column}' is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
            if isinstance(value, str) and (cause := describe_lone_surrogate(value)):
                raise table.create_error(row, f"column '{column}' {cause}")
    return table


def describe_lone_surrogate(text: str) -> str | None:
    """Return the end of the error message for a `text` that cannot be encoded as UTF-8, or None if it can."""
    surrogate = None if text.isascii() else _LONE_SURROGATE.search(text)
    return surrogate and (
        f"contains the unpaired UTF-16 surrogate U+{ord(surrogate[0]):04X} at offset {surrogate.start()}. "
        "Remove it, or restore the pair."
    )


def parse_table(
    content: bytes,
    name: str,
    expected_columns: Collection[str],
    sheet: str | None = None,
    keep_empty: bool = False,
    *,
    encoding: str | None = None,
    max_rows: int | None = None,
    unescape: bool = False,
) -> Table:
    """Parse `content` by the suffix of `name`. `keep_empty` keeps empty rows, to preserve the publisher's indices."""
    content, suffix = unpack_content(content, name)
    if suffix not in TABLE_SUFFIXES:
        raise InputError(f"{name}: a table's name must end in one of {', '.join(TABLE_SUFFIXES)}, even in .gz or .zip.")
    if suffix == ".parquet":
        return build_object_table(islice(table_formats.parse_parquet_rows(content, name), max_rows), name)
    grid: Iterable[GridRow]
    if suffix == ".xlsx":
        grid = table_formats.parse_xlsx_grid(content, name, expected_columns, sheet)
        unescape_cell = _unescape_workbook_cell
    elif suffix in (".csv", ".tsv"):
        text = decode_text(content, name, encoding)
        grid = table_formats.parse_delimited_grid(text, name, suffix == ".tsv", expected_columns)
        unescape_cell = _unescape_formula
    else:
        json_rows = table_formats.parse_json_rows(decode_text(content, name, encoding), name)
        return build_object_table(islice(json_rows, max_rows), name)
    content_rows = ((line, cells) for line, cells in grid if (keep_empty and cells) or _has_content(cells))
    return _build_grid_table(content_rows, name, expected_columns, unescape_cell if unescape else None, max_rows)


def _unescape_formula(cell: Any) -> Any:
    return cell[1:] if cell.startswith("'") and table_formats.FORMULA_START.match(cell) else cell


def _unescape_workbook_cell(cell: Any) -> Any:
    if not isinstance(cell, str):
        return cell
    return table_formats.WORKBOOK_ESCAPE.sub(lambda match: chr(int(match[1], 16)), cell)


def _has_content(cells: Sequence[Any]) -> bool:
    return any(convert_to_text(cell).strip() for cell in cells)


def _check_distinct(columns: Iterable[str], location: str) -> None:
    for column, count in Counter(columns).items():
        if count > 1:
            raise InputError(f"{location}: two columns are named '{column}'. Rename one.")


def build_object_table(object_rows: Iterable[ObjectRow], name: str) -> Table:
    """Create a table from rows that name their own columns."""
    rows, titles = [], dict[str, str]()
    for location, item in object_rows:
        values = {normalize_column_name(title): value for title, value in item.items()}
        if len(values) < len(item):
            _check_distinct(map(normalize_column_name, item), f"{name}, {location}")
        if not values.keys() <= titles.keys():
            for column, title in zip(values, item, strict=True):
                titles.setdefault(column, title)
        rows.append(Row(location, values))
    return Table(name, rows, titles)


def _is_empty_or_row_numbers(rows: list[Row], column: str) -> bool:
    """Return whether `column` only counts the rows, as pandas' index does. A shuffled index identifies them."""
    texts = [text for row in rows if (text := row.get_text(column).strip())]
    return all(map(str.isdecimal, texts)) and all(float(first) < float(second) for first, second in pairwise(texts))


def _build_grid_table(
    grid: Iterable[GridRow],
    name: str,
    expected_columns: Collection[str],
    unescape_cell: Callable[[Any], Any] | None,
    max_rows: int | None,
) -> Table:
    grid = ((line, list(map(unescape_cell, cells))) for line, cells in grid) if unescape_cell else iter(grid)
    first_rows = list(islice(grid, table_formats.MAX_HEADER_SEARCH_ROWS))
    if not first_rows:
        return Table(name, [])
    _, header_index = table_formats.find_header(first_rows, expected_columns)
    header_line, header_cells = first_rows[header_index]
    titles = [convert_to_text(cell).strip() or f"unnamed_{number}" for number, cell in enumerate(header_cells, 1)]
    header = list(map(normalize_column_name, titles))
    _check_distinct(header, f"{name}, line {header_line}")
    rows = []
    for line, cells in islice(chain(first_rows[header_index + 1 :], grid), max_rows):
        if len(cells) > len(header) and _has_content(cells[len(header) :]):
            raise InputError(f"{name}, line {line}: more values than columns. Quote values that contain the delimiter.")
        rows.append(Row(f"line {line}", dict(zip(header, cells, strict=False))))
    untitled_columns = [column for column, cell in zip(header, header_cells, strict=True) if not _has_content([cell])]
    dropped_columns = {column for column in untitled_columns if _is_empty_or_row_numbers(rows, column)}
    for row in rows if dropped_columns else ():
        for column in row.values.keys() & dropped_columns:
            del row.values[column]
    return Table(
        name, rows, {key: title for key, title in zip(header, titles, strict=True) if key not in dropped_columns}
    )
