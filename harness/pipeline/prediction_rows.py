"""The table rows that `harness predict` prints and writes."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.data.table_reader import normalize_column_name
from harness.records import Input, Prediction, Status
from harness.task import Task

_EXCERPT_COLUMN = "excerpt"
_EXCERPT_LENGTH = 200
_CLASH_PREFIX = "input_"


def format_prediction_row(
    task_class: type[Task[Any]], item: Input, prediction: Prediction[Any], settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the row of one prediction, which includes the system's `get_prediction_settings()`."""
    raw_column = {Status.ERROR: "error", Status.UNPARSED: "raw"}.get(prediction.status)
    return {
        "id": prediction.id,
        **({} if prediction.record is None else task_class.columns(prediction.record)),
        "status": prediction.status.value,
        **settings,
        **({raw_column: prediction.raw} if raw_column else {}),
        **prediction.details,
        _EXCERPT_COLUMN: item.text[:_EXCERPT_LENGTH],
    }


def append_input_columns(
    rows: Sequence[Mapping[str, Any]], input_rows: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """Return `rows`, each with all prediction columns, followed by the columns of the corresponding input row.

    `excerpt` is the last prediction column, which is how `harness score` tells the two groups apart. An input column
    whose name is taken gets the prefix `input_`.
    """
    columns = dict.fromkeys(column for row in sorted(rows, key=len, reverse=True) for column in row)
    columns[_EXCERPT_COLUMN] = columns.pop(_EXCERPT_COLUMN)
    titles = dict.fromkeys(title for input_row in input_rows for title in input_row)
    taken_names = set(map(normalize_column_name, columns))
    input_names = set(map(normalize_column_name, titles))
    new_titles = {}
    for title in titles:
        if title == "id" and all(str(a.get(title)) == b["id"] for a, b in zip(input_rows, rows, strict=True)):
            continue
        new_title = title
        if normalize_column_name(title) in taken_names:
            while normalize_column_name(new_title) in taken_names | input_names:
                new_title = _CLASH_PREFIX + new_title
        taken_names.add(normalize_column_name(new_title))
        new_titles[title] = new_title
    return [
        {column: row.get(column) for column in columns}
        | {new_titles[title]: value for title, value in input_row.items() if title in new_titles}
        for row, input_row in zip(rows, input_rows, strict=True)
    ]
