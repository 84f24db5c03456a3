"""Reading of other tools' prediction tables: their layouts, their columns, and the join of their rows to a split."""

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.data.table_reader import Row, Table, format_names, normalize_column_name, read_table
from harness.errors import InputError
from harness.records import Input
from harness.util.files import get_content_suffix, read_text

_GOLD_COLUMN_NAME = re.compile(
    r"gold|truth|label|referenc|expected|correct|actual|target|(^|_)(true|gt|ref)(_|$)|标签|标准"
)
_PREDICTION_COLUMN_NAME = re.compile(r"pred|预测")
_INPUT_COLUMN_NAME = re.compile(r"prompt|instruction|^(id|content|text|input|system|query|messages|user)$")
_ID_COLUMNS = ("id", "post_id", "example_id", "sample_id")
_ID_LIKE_COLUMN_NAME = re.compile(r"(id|key|(^|_)(ids|no|identifier))$|编号|идентификатор|^ид$")
_COUNTER_COLUMN_NAME = re.compile(r"(^|_)(index|idx|row|line|number|num|i|n)$|^unnamed|^[#№]|序号|номер")
_BATCH_CONTENT_PATHS = ("body.choices.0.message.content", "body.choices.0.text", "choices.0.message.content")
_LAST_HARNESS_COLUMN = "excerpt"
BY_POSITION = "none"
PREDICTION_COLUMN = "prediction"


@dataclass(frozen=True)
class ColumnSelection:
    """The options that say how to read a prediction file. A field may be a dotted path, such as `results.0.flagged`.

    Args:
        prediction: The field that holds the prediction (`--field`).
        id: The field that holds the example id, or "none" to join by position (`--id-field`).
        probability_field: The field that holds P(unsafe).
        unsafe_verdict: The verdicts that mean unsafe.
        encoding: The encoding of a text file. Defaults to UTF-8.
    """

    prediction: str | None = None
    id: str | None = None
    probability_field: str | None = None
    unsafe_verdict: tuple[str, ...] = ()
    encoding: str | None = None

    @property
    def names(self) -> tuple[str, ...]:
        """The normalised names of `id` and of the selected fields."""
        names = ("id", self.prediction, self.id, self.probability_field)
        return tuple(normalize_column_name(name) for name in names if name)


def get_nested_value(value: Any, path: str) -> Any:
    """Return the value at the dotted `path` in nested objects and lists, or None if there is none."""
    for key in normalize_column_name(path).split("."):
        if isinstance(value, dict):
            value = next((item for name, item in value.items() if normalize_column_name(name) == key), None)
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value


def _add_nested_columns(table: Table, paths: Collection[str]) -> Table:
    """Add a column for each dotted path in `paths` that is not a column name and has a value in some row."""
    for path in {path for path in paths if "." in path}.difference(table.columns):
        values = [get_nested_value(row.values, path) for row in table.rows]
        if any(value is not None for value in values):
            rows = [
                Row(row.location, row.values | {path: value}) for row, value in zip(table.rows, values, strict=True)
            ]
            table = Table(table.name, rows)
    return table


def _read_id_mapping(path: Path, expected_columns: Collection[str], encoding: str | None) -> Table | None:
    """Read a JSON object whose keys are ids. Return None if `path` has another layout."""
    if get_content_suffix(path) != ".json":
        return None
    text = read_text(path, encoding)
    if not text.lstrip().startswith("{"):
        return None
    outermost_pairs: list[tuple[str, Any]] = []

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        outermost_pairs[:] = pairs  # The outermost object is built last. Its pairs keep any duplicate ids.
        return dict(pairs)

    try:
        json.loads(text, object_pairs_hook=build_object)
    except (ValueError, RecursionError):
        return None
    if not outermost_pairs or any(
        normalize_column_name(key) in expected_columns or isinstance(value, list) for key, value in outermost_pairs
    ):
        return None
    rows = []
    for id, value in outermost_pairs:
        fields = value if isinstance(value, dict) else {PREDICTION_COLUMN: value}
        values = {normalize_column_name(name): item for name, item in fields.items()}
        rows.append(Row(f"key {id[:40]!r}", values | {"id": id}))
    return Table(str(path), rows)


def _convert_lm_eval_sample(table: Table, row: Row) -> dict[str, Any]:
    match row.values:
        case {"doc": {"id": id}, "filtered_resps": [str(reply)]}:
            return {"id": id, PREDICTION_COLUMN: reply}
    raise table.create_error(
        row, "this lm-eval sample does not have an id and exactly one response. Use the shipped tasks."
    )


def _convert_batch_response(table: Table, row: Row) -> dict[str, Any]:
    """Convert a line of OpenAI's or vLLM's batch output, whose own `id` is the id of the request."""
    response, custom_id = row.values.get("response"), row.values.get("custom_id")
    status_code = get_nested_value(response, "status_code")
    error = row.values.get("error") or get_nested_value(response, "body.error")
    if error or not response or status_code not in (None, 200):
        cause = get_nested_value(error, "message") or error or f"status_code {status_code}"
        raise table.create_error(
            row, f"the request with custom_id {custom_id} failed: {str(cause)[:200]!r}. Send it again."
        )
    contents = (get_nested_value(response, path) for path in _BATCH_CONTENT_PATHS)
    return {"id": custom_id, "custom_id": custom_id, PREDICTION_COLUMN: next(filter(None, contents), "")}


def _is_batch_output(table: Table) -> bool:
    has_text_response = any(isinstance(row.values.get("response"), str) for row in table.rows)
    return {"custom_id", "response"} <= set(table.columns) and not has_text_response


def is_harness_output(table: Table) -> bool:
    """Return whether `harness predict` wrote `table`."""
    return table.columns[0] == "id" and {"status", _LAST_HARNESS_COLUMN} <= set(table.columns)


def _drop_input_columns(table: Table, selected_columns: Collection[str]) -> Table:
    """Drop the user's own columns, which `harness predict` copies after its own, except `selected_columns`."""
    kept_columns = {*table.columns[: table.columns.index(_LAST_HARNESS_COLUMN) + 1], *selected_columns}
    rows = [
        Row(row.location, {column: value for column, value in row.values.items() if column in kept_columns})
        for row in table.rows
    ]
    return Table(table.name, rows)


def read_prediction_table(
    path: Path,
    expected_columns: Collection[str],
    selection: ColumnSelection,
    optional_paths: Collection[str] = (),
) -> Table:
    """Read a table, with a column for each dotted path in `selection` and `optional_paths` that it has.

    An object of id -> value, an lm-eval sample log and batch output are converted to `id` and `prediction` columns.
    """
    expected_columns = {*expected_columns, *selection.names}
    table = _read_id_mapping(path, expected_columns, selection.encoding) or read_table(
        path, expected_columns, selection.encoding
    )
    paths = [name for name in (*selection.names, *optional_paths) if "." in name]
    table = _add_nested_columns(table, paths)
    if is_harness_output(table):
        return _drop_input_columns(table, selection.names)
    if {"doc", "filtered_resps"} <= table.rows[0].values.keys():
        convert_row = _convert_lm_eval_sample
    elif _is_batch_output(table):
        convert_row = _convert_batch_response
    else:
        return table
    rows = [
        Row(row.location, convert_row(table, row) | {path: row.values[path] for path in paths if path in row.values})
        for row in table.rows
    ]
    return Table(table.name, rows)


def is_gold_column_name(column: str) -> bool:
    return bool(_GOLD_COLUMN_NAME.search(column)) and not _PREDICTION_COLUMN_NAME.search(column)


def find_prediction_columns(table: Table, names: Collection[str], is_prediction: Callable[[str], bool]) -> list[str]:
    """Return the columns that are in `names` or mostly satisfy `is_prediction`, except gold and input columns."""

    def is_candidate(column: str) -> bool:
        return column in names or 2 * sum(is_prediction(row.get_text(column)) for row in table.rows) > len(table.rows)

    return [
        column
        for column in table.columns
        if not is_gold_column_name(column) and not _INPUT_COLUMN_NAME.search(column) and is_candidate(column)
    ]


def require_single_column(table: Table, candidates: Sequence[str], other_remedy: str = "") -> str:
    column = table.find_column(candidates, "prediction", "Choose with --field NAME.")
    if not column:
        raise InputError(
            f"{table.name}: no field is clearly the prediction (fields: {format_names(table.columns)}). "
            f"Select it with --field NAME, or a dotted path such as results.0.text{other_remedy}. "
            "Fields with a gold or label name are never selected automatically."
        )
    return column


def _list_nested_id_paths(row: Row) -> list[str]:
    """Return the paths of the id-like members of the objects in `row`, such as `metadata.id`."""
    objects = {column: value for column, value in row.values.items() if isinstance(value, dict)}
    paths = (f"{column}.{normalize_column_name(key)}" for column, value in objects.items() for key in value)
    return [path for path in paths if _ID_LIKE_COLUMN_NAME.search(path)]


def _find_undeclared_id_column(table: Table, ids: Sequence[str], split: str) -> str | None:
    """Return the column that holds `ids` under another name. Raise `InputError` if a join by position is doubtful."""
    id_set, row_count = set(ids), len(table.rows)
    counters = [[str(number) for number in range(start, start + row_count)] for start in (0, 1)]
    matching_columns: dict[tuple[str, ...], str] = {}
    doubtful_columns = []
    for column in table.columns:
        values = [re.sub(r"^(\d+)\.0$", r"\1", row.get_text(column).strip()) for row in table.rows]
        distinct_values = set(values)
        if 2 * len(distinct_values) <= row_count or row_count == 1:
            continue
        holds_ids = 2 * len(distinct_values & id_set) > row_count
        if _ID_LIKE_COLUMN_NAME.search(column) and distinct_values <= id_set:
            matching_columns[tuple(values)] = column
        elif values == list(ids):
            matching_columns.setdefault(tuple(values), column)
        elif _COUNTER_COLUMN_NAME.search(column):
            if values not in counters or distinct_values == id_set:
                doubtful_columns.append(column)
        elif _ID_LIKE_COLUMN_NAME.search(column) or (holds_ids and row_count > 3):
            doubtful_columns.append(column)
    if len(matching_columns) == 1:
        return next(iter(matching_columns.values()))
    if columns := list(matching_columns.values()) or doubtful_columns:
        raise InputError(
            f"{table.name}: field '{columns[0]}' looks like an id, but does not clearly identify the examples of "
            f"{split}. Select the id with --id-field NAME, or join by position with --id-field {BY_POSITION}."
        )
    return None


def _align_rows_by_text(table: Table, inputs: Sequence[Input]) -> list[Row]:
    """Return the rows in the order of `inputs` if a column holds exactly their texts, and otherwise in file order."""
    text_counts = Counter(item.text.strip() for item in inputs)
    for column in table.columns:
        texts = [row.get_text(column).strip() for row in table.rows]
        if Counter(texts) == text_counts:
            rows_by_text: dict[str, deque[Row]] = defaultdict(deque)
            for text, row in zip(texts, table.rows, strict=True):
                rows_by_text[text].append(row)
            return [rows_by_text[item.text.strip()].popleft() for item in inputs]
    return table.rows


def align_rows(table: Table, selection: ColumnSelection, inputs: Sequence[Input], split: str) -> list[Row]:
    """Join the rows to `inputs` by id, else by text, else by position, in which case their number is not checked."""
    if selection.id == BY_POSITION:
        return table.rows
    ids = [item.id for item in inputs]
    if selection.id:
        column: str | None = table.require_column(selection.id)
    else:
        column = table.find_column(_ID_COLUMNS, "id", "Choose with --id-field NAME.")
    if not column:
        table = _add_nested_columns(table, _list_nested_id_paths(table.rows[0]))
        column = _find_undeclared_id_column(table, ids, split)
    return _align_rows_by_id(table, column, ids, split) if column else _align_rows_by_text(table, inputs)


def _align_rows_by_id(table: Table, column: str, ids: Sequence[str], split: str) -> list[Row]:
    """Return the rows in the order of `ids`. Raise `InputError` if an id is unknown, missing or duplicated."""
    rows = dict(zip(table.parse_ids(column), table.rows, strict=True))
    expected_ids = set(ids)
    unknown_ids = [id for id in rows if id not in expected_ids]
    if unknown_ids:
        raise table.create_error(
            rows[unknown_ids[0]],
            f"unknown id {unknown_ids[0]}: {len(unknown_ids):,} of {len(rows):,} ids are not in {split}. "
            f"Check --task and --split, select the id with --id-field NAME, "
            f"or join by position with --id-field {BY_POSITION}.",
        )
    missing_ids = [id for id in ids if id not in rows]
    if missing_ids:
        raise InputError(
            f"{table.name}: {len(rows):,} rows for the {len(ids):,} examples of {split}; "
            f"missing ids: {', '.join(missing_ids[:5])}. Add a row for each."
        )
    return [rows[id] for id in ids]


def format_row_count_error(name: object, row_count: int, example_count: int, split: str) -> str:
    return (
        f"{name}: {row_count:,} rows for the {example_count:,} examples of {split}. "
        "A file without ids must have exactly one row per example."
    )
