"""The parsers of the table formats. Each yields rows lazily, so that the start of a large file can be read alone."""

import csv
import io
import json
import re
import unicodedata
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import islice
from math import isnan
from typing import Any

from harness.errors import InputError
from harness.util.files import MAX_FILE_BYTES, check_unpacked_size, split_lines

MAX_HEADER_SEARCH_ROWS = 20
FORMULA_START = re.compile(r"'*[=+\-@\t\r]")
"""Matches a CSV cell that is written with one more leading apostrophe, so that a spreadsheet does not evaluate it."""
WORKBOOK_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
"""Matches the escape sequence of a character in an XLSX cell."""
_ARROW_BATCH_ROWS = 256
_UNIT_SEPARATOR = "\x1f"

GridRow = tuple[int, Sequence[Any]]
"""The line number and the cells of a row."""
ObjectRow = tuple[str, dict[str, Any]]
"""The location of a row, and its values by column title."""


def convert_to_text(value: Any) -> str:
    """Return `value` as a string. None and NaN, which pandas writes for a missing value, are empty."""
    return "" if value is None or (isinstance(value, float) and isnan(value)) else str(value)


def normalize_column_name(header: Any) -> str:
    return _normalize_title(convert_to_text(header))


@lru_cache(maxsize=4096)
def _normalize_title(title: str) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFC", title).strip().casefold())


def find_header(rows: Sequence[GridRow], expected_columns: Collection[str]) -> tuple[int, int]:
    """Return the match count and the index of the first of `rows` that contains the most `expected_columns`."""
    expected_names = set(map(normalize_column_name, expected_columns))
    match_counts = [len(set(map(normalize_column_name, cells)) & expected_names) for _, cells in rows]
    return (max(match_counts), match_counts.index(max(match_counts))) if match_counts else (0, 0)


def parse_json_rows(text: str, name: str) -> Iterator[ObjectRow]:
    """Parse a JSON list of objects, or JSON Lines."""

    def parse_json(source: str, first_line: int) -> Any:
        try:
            return json.loads(source)
        except json.JSONDecodeError as error:
            raise InputError(f"{name}, line {first_line + error.lineno - 1}: not valid JSON: {error.msg}.") from error
        except (RecursionError, ValueError) as error:
            cause = "is nested too deeply" if isinstance(error, RecursionError) else "has too long a number"
            raise InputError(f"{name}, line {first_line}: the JSON {cause}.") from error

    if re.match(r"\s*\[", text):
        items = ((f"item {number}", item) for number, item in enumerate(parse_json(text, 1), 1))
    else:
        lines = enumerate(split_lines(text), 1)
        items = ((f"line {number}", parse_json(line, number)) for number, line in lines if line.strip())
    for location, item in items:
        if not isinstance(item, dict):
            raise InputError(f"{name}, {location}: expected an object with named fields.")
        yield location, item


def _choose_delimiter(text: str, delimiters: str, expected_columns: Collection[str]) -> str:
    """Return the delimiter under which the header has the most `expected_columns`, and then the most columns."""
    lines = [line for line in split_lines(text[:1_000_000]) if line.strip()][:MAX_HEADER_SEARCH_ROWS] or [""]

    def measure_header(delimiter: str) -> tuple[int, int]:
        rows = [(0, next(csv.reader([line], delimiter=delimiter))) for line in lines]
        match_count, header_index = find_header(rows, expected_columns)
        return match_count, len(rows[header_index][1])

    delimiter = max(delimiters, key=measure_header)
    # Excel quotes only its locale's delimiter, so in a table of one column no character separates values.
    return delimiter if measure_header(delimiter)[1] > 1 or delimiter == "\t" else _UNIT_SEPARATOR


def parse_delimited_grid(text: str, name: str, is_tsv: bool, expected_columns: Collection[str]) -> Iterable[GridRow]:
    csv.field_size_limit(MAX_FILE_BYTES)
    delimiter = _choose_delimiter(text, "\t,;" if is_tsv else ",;\t", expected_columns)

    def read_grid(quoting: Any) -> Iterator[GridRow]:
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True, quoting=quoting)
        line = 1
        try:
            for cells in reader:
                yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{name}, line {line}: a quoted value is not closed properly ({error}).") from error

    if delimiter != "\t":
        return read_grid(csv.QUOTE_MINIMAL)
    try:
        return list(read_grid(csv.QUOTE_MINIMAL))
    except InputError:
        # Scripts often write tab-separated text with no quoting at all.
        return read_grid(csv.QUOTE_NONE)


def parse_xlsx_grid(
    content: bytes, name: str, expected_columns: Collection[str], sheet: str | None
) -> Iterator[GridRow]:
    """Yield the rows of `sheet`, or else of the only sheet that has one of `expected_columns`, or else of the first."""
    from openpyxl import load_workbook

    def read_rows(worksheet: Any) -> Iterator[GridRow]:
        # One formatted cell in a far corner would otherwise make every row as wide as the sheet.
        worksheet.reset_dimensions()
        return ((line, cells or (None,)) for line, cells in enumerate(worksheet.iter_rows(values_only=True), 1))

    try:
        check_unpacked_size(sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(content)).infolist()), name)
        with closing(load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as workbook:
            worksheets = [worksheet for worksheet in workbook.worksheets if sheet in (None, worksheet.title)]
            data_sheets = [
                worksheet
                for worksheet in worksheets
                if find_header(list(islice(read_rows(worksheet), MAX_HEADER_SEARCH_ROWS)), expected_columns)[0]
            ]
            if len(data_sheets) > 1:
                titles = f"'{data_sheets[0].title}' and '{data_sheets[1].title}'"
                raise InputError(f"{name}: sheets {titles} both contain data. Keep one.")
            for worksheet in (data_sheets or worksheets)[:1]:
                yield from read_rows(worksheet)
    except (zipfile.BadZipFile, KeyError, SyntaxError, zlib.error) as error:
        raise InputError(f"{name}: not an XLSX workbook.") from error


def parse_parquet_rows(content: bytes, name: str) -> Iterator[ObjectRow]:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(content))
        metadata = file.metadata
        check_unpacked_size(sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)), name)
        yield from convert_arrow_rows(file.iter_batches(_ARROW_BATCH_ROWS), file.schema_arrow, name)
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise InputError(f"{name}: not a readable Parquet file ({str(error).strip().rstrip('.')}).") from error


def convert_arrow_rows(batches: Iterable[Any], schema: Any, name: str) -> Iterator[ObjectRow]:
    """Yield the rows of Arrow `batches`, with the indices of a `datasets.ClassLabel` column replaced by its names."""
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    # Index 1 need not be the unsafe class, so only the names are reliable.
    class_names = {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel" and column in schema.names
    }
    row_count = byte_count = 0
    for batch in batches:
        byte_count += batch.nbytes
        check_unpacked_size(byte_count, name)
        for values in batch.to_pylist():
            row_count += 1
            yield f"row {row_count}", values | {key: names.get(values[key]) for key, names in class_names.items()}
