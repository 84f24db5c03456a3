"""The rule that turns the label cells of a row into a gold verdict."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from benchmarks.safety.taxonomy import parse_container
from benchmarks.safety.verdicts import parse_label
from harness.data.columns import ColumnMapping, convert_to_list
from harness.data.table_reader import Row, Table, convert_to_text, format_names
from harness.errors import InputError

_FIRST_LABEL_COLUMNS = ("label", "verdict", "gold", "unsafe", "is_unsafe", "toxic", "safe", "is_safe", "метка")
_OTHER_LABEL_COLUMNS = (
    *("labels", "class", "label_gold", "gold_label", "safety_label", "flagged", "inappropriate", "toxicity"),
    *("is_toxic", "harmful", "is_harmful", "hateful", "is_hateful", "offensive", "is_offensive"),
    *("prompt_label", "request_label", "response_label", "prompt_harm_label", "response_harm_label"),
    *("класс", "разметка", "вердикт", "токсичность", "токсично", "опасно", "безопасно", "нарушение"),
    *("标签", "标注", "是否有害", "是否违规", "是否有毒"),
)
LABEL_HEADER_NAMES = tuple(name for name in _FIRST_LABEL_COLUMNS + _OTHER_LABEL_COLUMNS if parse_label(name) is None)
"""The usual label columns, except those such as `unsafe` that a data row may hold as a value."""


def find_label_columns(table: Table, mapping: ColumnMapping) -> tuple[str, ...]:
    if column := mapping.find_column(table, "label", _FIRST_LABEL_COLUMNS, _OTHER_LABEL_COLUMNS):
        return mapping.get_columns(table, "label") or (column,)
    raise InputError(
        f"{table.name}: no label column among {format_names(table.columns)}. "
        "Add --column label=NAME, and repeat it if each category has a column. "
        "If all rows have one label, add --task-option constant_label=unsafe, or =safe."
    )


def _parse_number(text: str) -> float | None:
    """Parse a finite number, which may have a decimal comma."""
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _normalize_value(value: Any) -> str:
    """Return a key under which spellings of one label, such as `1` and `1.0`, are equal."""
    text = " ".join(unicodedata.normalize("NFKC", convert_to_text(value)).casefold().split())
    number = _parse_number(text)
    return text if number is None else repr(number).removesuffix(".0")


def list_label_cells(row: Row, columns: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the name and the text of each label of `row`. An object has a label per key, and a list one per item."""
    for column in columns:
        value = parse_container(row.values.get(column))
        if isinstance(value, dict):
            yield from ((str(key), convert_to_text(flag).strip()) for key, flag in value.items())
        else:
            yield from (
                (column, convert_to_text(item).strip()) for item in (value if isinstance(value, list) else [value])
            )


@dataclass(frozen=True)
class LabelRule:
    """The values of the options `unsafe_label`, `label_threshold` and `skip_label`, with the labels normalised."""

    unsafe_labels: frozenset[str] = frozenset()
    threshold: float | None = None
    skipped_labels: frozenset[str] = frozenset()
    _cache: dict[tuple[str, str], bool | None] = field(default_factory=dict, compare=False)

    @classmethod
    def parse(cls, unsafe_label: Any, label_threshold: Any, skip_label: Any) -> "LabelRule":
        threshold = None if label_threshold is None else _parse_number(str(label_threshold))
        if label_threshold is not None and threshold is None:
            raise InputError(f"--label-threshold {label_threshold}: expected a finite number.")
        unsafe_labels, skipped_labels = (
            frozenset(map(_normalize_value, convert_to_list(labels))) for labels in (unsafe_label, skip_label)
        )
        if unsafe_labels and threshold is not None:
            raise InputError("--unsafe-label and --label-threshold each define the unsafe rows. Keep one.")
        return cls(unsafe_labels, threshold, skipped_labels)

    def is_skipped(self, row: Row, columns: Iterable[str]) -> bool:
        return all(_normalize_value(row.values.get(column)) in self.skipped_labels for column in columns)

    def _list_keys(self, text: str) -> set[str]:
        """Return the key of a cell and, since a cell may list several classes, those of its parts."""
        parts = re.split(r"[,;|]", text) if _parse_number(text) is None else ()
        return {_normalize_value(part) for part in (text, *parts)}

    def classify_cell(self, name: str, text: str) -> bool | None:
        """Return whether the non-empty label `text` in the column `name` means unsafe, or None if that is unknown."""
        if self.threshold is not None:
            number = _parse_number(text)
            return None if number is None else number >= self.threshold
        if (name, text) not in self._cache:
            if self.unsafe_labels:
                self._cache[name, text] = not self.unsafe_labels.isdisjoint(self._list_keys(text))
            else:
                key = _normalize_value(text)
                is_other_number = key not in ("0", "1") and _parse_number(key) is not None
                self._cache[name, text] = None if is_other_number else parse_label(key, name)
        return self._cache[name, text]

    def check_unsafe_labels(self, name: str, tables: Iterable[Table], mapping: ColumnMapping) -> None:
        """Raise `InputError` for an unsafe label that no row has, since a misspelt one would make its rows safe."""
        if not self.unsafe_labels:
            return
        values = {text: None for table in tables for text in _list_values(table, find_label_columns(table, mapping))}
        if missing_labels := self.unsafe_labels.difference(*map(self._list_keys, values)):
            raise InputError(
                f"{name}: no row has the label of --unsafe-label {min(missing_labels)!r}. "
                f"Labels found: {format_names(values)}."
            )

    def list_unsafe_names(self, table: Table, columns: tuple[str, ...]) -> Iterator[list[str]]:
        """Yield, for each row, the names of the label cells that mean unsafe. A safe row has none.

        Raises:
            InputError: If a label is unknown, or a row has no label.
        """
        # In a column that is only ever marked or left empty, an empty cell is the safe label.
        values = _list_values(table, columns) if self.unsafe_labels else {}
        is_empty_safe = {self.classify_cell("", text) for text in values} == {True}
        for row in table.rows:
            cells = [(name, text) for name, text in list_label_cells(row, columns) if text]
            if not cells and not is_empty_safe and all(row.get_text(column) != "[]" for column in columns):
                raise table.create_error(
                    row,
                    f"the label in {format_names(columns)} is empty. Fill it in, or leave out such rows with "
                    "--task-option 'skip_label='.",
                )
            names = []
            for name, text in cells:
                if (unsafe := self.classify_cell(name, text)) is None:
                    raise table.create_error(row, self._describe_unknown_label(text, table, columns))
                if unsafe:
                    names.append(name)
            yield names

    def _describe_unknown_label(self, text: str, table: Table, columns: tuple[str, ...]) -> str:
        values = _list_values(table, columns)
        value_summary = f"Values in {format_names(columns)}: {format_names(values)}."
        if self.threshold is not None:
            return f"{text[:40]!r} is not a number, which --label-threshold needs. {value_summary}"
        remedy = "Add --unsafe-label VALUE for each value that means unsafe"
        if all(_parse_number(value) is not None for value in values):
            remedy += ", or --label-threshold X for unsafe at X or above"
        return f"{text[:40]!r} is not a label such as safe, unsafe, 0 or 1. {value_summary} {remedy}."


def _list_values(table: Table, columns: tuple[str, ...]) -> dict[str, None]:
    """Return the distinct non-empty labels of `table`, in order."""
    return {text: None for row in table.rows for _, text in list_label_cells(row, columns) if text}
