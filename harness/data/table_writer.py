"""Serialisation of rows as JSON, JSON Lines, CSV, TSV, XLSX or Parquet, which `read_table` reads back exactly."""

import csv
import io
import json
import re
from collections.abc import Sequence
from datetime import date, time
from pathlib import Path
from typing import Any

from harness.data.table_formats import FORMULA_START
from harness.data.table_reader import check_suffix
from harness.errors import InputError
from harness.util.files import format_json_lines, write_atomically

_MAX_WORKBOOK_ROWS, _MAX_WORKBOOK_COLUMNS, _MAX_WORKBOOK_CELL_UNITS = 1_048_576, 16_384, 32_767
_MAX_EXACT_WORKBOOK_INTEGER = 10**15
_NON_XML_CHARACTER = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_WORKBOOK_ESCAPED_CHARACTER = re.compile(r"\r|_(?=x[0-9A-Fa-f]{4}[_\r])")
_FORMAT_REMEDY = "Write .csv or .jsonl instead."


def write_table(path: Path, rows: Sequence[dict[str, Any]]) -> None:
    """Write `rows` in the format of the suffix of `path`, escaping text that a spreadsheet would evaluate.

    Raises:
        InputError: If the suffix is not a table format, or that format cannot hold a value. Nothing is written.
    """
    suffix = check_suffix(path)
    if suffix == ".json":
        return write_atomically(path, json.dumps(list(rows), ensure_ascii=False, indent=1, default=str))
    if suffix in (".jsonl", ".ndjson"):
        return write_atomically(path, format_json_lines(rows))
    if suffix == ".xlsx":
        return write_atomically(path, _serialize_workbook(_build_grid(rows), path))
    if suffix == ".parquet":
        return write_atomically(path, _serialize_parquet(rows, path))
    # Excel detects UTF-8 only if the file has a BOM.
    return write_atomically(path, format_delimited(rows, "\t" if suffix == ".tsv" else ",").encode("utf-8-sig"))


def format_delimited(rows: Sequence[dict[str, Any]], delimiter: str) -> str:
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(map(_escape_formula, cells) for cells in _build_grid(rows))
    return buffer.getvalue()


def _list_columns(rows: Sequence[dict[str, Any]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def _build_grid(rows: Sequence[dict[str, Any]]) -> list[list[Any]]:
    header = _list_columns(rows)
    return [header, *([_serialize_cell(row.get(column)) for column in header] for row in rows)]


def _serialize_cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list | tuple) else value


def _escape_formula(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and FORMULA_START.match(value) else value


def _describe_workbook_fault(text: str) -> str | None:
    if character := _NON_XML_CHARACTER.search(text):
        return f"contains U+{ord(character[0]):04X}, which XLSX cannot store"
    # Excel counts UTF-16 code units, and openpyxl silently truncates a longer text.
    if len(text.encode("utf-16-le")) // 2 > _MAX_WORKBOOK_CELL_UNITS:
        return f"is over the XLSX limit of {_MAX_WORKBOOK_CELL_UNITS:,} characters in a cell"
    return None


def _serialize_workbook(grid: Sequence[Sequence[Any]], path: Path) -> bytes:
    from openpyxl import Workbook

    header = grid[0]
    if len(grid) > _MAX_WORKBOOK_ROWS or len(header) > _MAX_WORKBOOK_COLUMNS:
        raise InputError(
            f"{path}: {len(grid):,} rows of {len(header):,} columns are over the XLSX limit of "
            f"{_MAX_WORKBOOK_ROWS:,} rows and {_MAX_WORKBOOK_COLUMNS:,} columns. {_FORMAT_REMEDY}"
        )
    workbook = Workbook()
    worksheet = workbook.worksheets[0]
    for row_index, cells in enumerate(grid):
        for column_index, value in enumerate(cells):
            is_long_integer = isinstance(value, int) and abs(value) >= _MAX_EXACT_WORKBOOK_INTEGER
            if value is None or (isinstance(value, int | float) and not is_long_integer) or _is_local_time(value):
                worksheet.cell(row_index + 1, column_index + 1, value)
                continue
            # XML parsers turn a carriage return into a line feed, so it is escaped as Excel escapes it.
            text = _WORKBOOK_ESCAPED_CHARACTER.sub(lambda match: f"_x{ord(match[0]):04X}_", str(value))
            if cause := _describe_workbook_fault(text):
                location = f"row {row_index}" if row_index else "the header"
                if row_index and "id" in header:
                    location += f" (id {str(cells[header.index('id')])[:40]})"
                raise InputError(f"{path}, {location}: '{header[column_index][:40]}' {cause}. {_FORMAT_REMEDY}")
            worksheet.cell(row_index + 1, column_index + 1, text).data_type = "s"
    buffer = io.BytesIO()
    workbook.save(buffer)
    return buffer.getvalue()


def _is_local_time(value: Any) -> bool:
    return isinstance(value, date | time) and getattr(value, "tzinfo", None) is None


def _serialize_parquet(rows: Sequence[dict[str, Any]], path: Path) -> bytes:
    import pyarrow
    import pyarrow.parquet

    buffer = io.BytesIO()
    try:
        columns = {column: [row.get(column) for row in rows] for column in _list_columns(rows)}
        pyarrow.parquet.write_table(pyarrow.table(columns), buffer)
    except (pyarrow.ArrowException, OverflowError) as error:
        raise InputError(f"{path}: Parquet needs one type in each column ({error}). {_FORMAT_REMEDY}") from error
    return buffer.getvalue()
