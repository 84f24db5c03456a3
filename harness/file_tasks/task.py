"""The base class of the tasks that read a user's table or a task file."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from harness.cache.fingerprints import compute_digest
from harness.data.columns import ColumnMapping
from harness.data.sources import Source
from harness.data.splits import hold_out_clusters, merge_near_duplicate_clusters
from harness.data.table_reader import Row, Table, format_names, normalize_column_name
from harness.errors import InputError, format_unknown_name
from harness.file_tasks.definition import ALL_ROWS_SPLIT, TaskFiles
from harness.records import Example, Record
from harness.task import Task
from harness.util.console import logger

__all__ = ["FileTask"]

_SPLIT_COLUMNS = ("split", "выборка", "划分")
_SPLIT_BY_NAME = {
    name: split
    for split, names in {
        "train": "train training обучение обучающая 训练 训练集",
        "dev": "dev val valid validation development валидация валидационная 验证 验证集",
        "test": "test testing тест тестовая 测试 测试集",
    }.items()
    for name in names.split()
}
_HELD_OUT_FRACTION = 0.2
_MAX_TAG_CHARACTERS = 200


def parse_tag(row: Row, column: str | None) -> str:
    """Return the value of `column` as the name of a slice. A long value is shortened, and stays distinct."""
    value = row.get_text(column).strip()
    return f"{value[:100]}… {compute_digest(value)}" if len(value) > _MAX_TAG_CHARACTERS else value


def list_row_splits(table: Table, mapping: ColumnMapping) -> list[str] | None:
    """Return the split of each row of `table`, or None if it has no split column."""
    if not (column := mapping.find_column(table, "split", _SPLIT_COLUMNS[:1], _SPLIT_COLUMNS)):
        return None
    row_splits = []
    for row in table.rows:
        if (name := row.get_text(column).strip().casefold()) not in _SPLIT_BY_NAME:
            cause = format_unknown_name("split", name[:40], set(_SPLIT_BY_NAME.values()))
            raise table.create_error(row, f"{cause} If '{column}' is not the split, add --column ignore={column}.")
        row_splits.append(_SPLIT_BY_NAME[name])
    return row_splits


class FileTask(Task[Record]):
    """A task whose name is the path of a table or of a task file, or the entry-point name of a task file.

    A task family subclasses it, and registers the class under an entry-point name that ends in `_file`.
    """

    file_task_type: ClassVar[str]
    """The entry-point name of the class."""
    expected_columns: ClassVar[tuple[str, ...]] = ()
    """The column names that distinguish the header row from title rows above it."""

    @classmethod
    def recognizes_table(cls, table: Table, mapping: ColumnMapping) -> bool:
        """Return whether `table`, which may hold only the first rows of a file, is a dataset of this family."""
        return False

    @abstractmethod
    def parse_examples(self, table: Table) -> Sequence[Example[Record]]:
        """Convert each row of `table`, a value of `tables`, to one example, in order.

        Raises:
            InputError: If the columns are ambiguous or a row is invalid.
        """

    def get_class_name(self, example: Example[Record]) -> str:
        """Return the class of `example`. An automatic split leaves training examples of every class."""
        return ""

    def prepare_tables(self, tables: dict[str, Table]) -> dict[str, Table]:
        """Return the `tables` of the sources, by split, in the form in which `parse_examples` is to receive them."""
        return tables

    @property
    def task_type(self) -> str:
        return self.file_task_type

    @property
    def splits(self) -> tuple[str, ...]:
        return (*super().splits, ALL_ROWS_SPLIT)

    @cached_property
    def files(self) -> TaskFiles:
        return TaskFiles(self.name)

    @cached_property
    def mapping(self) -> ColumnMapping:
        """The column mapping of the task file and the `column` option. The columns of slices count as assigned."""
        mapping = self.files.get_mapping(self.options.get("column"))
        slice_columns = [normalize_column_name(value.column) for value in self.files.definition.slices.values()]
        ignored_columns = (*mapping.columns_by_role.get("ignore", ()), *slice_columns)
        return mapping.merge(ColumnMapping({"ignore": ignored_columns})) if slice_columns else mapping

    @cached_property
    def tables(self) -> dict[str, Table]:
        """The table of each split that has a source, or one table under the key `all`."""
        expected_columns = (*self.expected_columns, *self.mapping.names)
        tables: dict[str, Table] = {
            split: self.files.read_source(split, self.data, expected_columns, self.encoding)
            for split in self.files.definition.sources
        }
        columns = dict.fromkeys(column for table in tables.values() for column in table.columns)
        for column in self.mapping.names:
            if column not in columns:
                raise InputError(f"{self.name}: there is no column '{column}'. Columns: {format_names(columns)}.")
        return self.prepare_tables(tables)

    def get_setting(self, name: str) -> Any:
        """Return the task option `name`, or else the task file's key of that name, or None."""
        return self.options.get(name, getattr(self.files.definition, name))

    def list_sources(self) -> Sequence[Source]:
        return list(self.files.get_downloads().values())

    def list_files(self) -> list[Path]:
        named_paths = [self.files.task_file, self.options.get("taxonomy"), *self.files.get_local_paths().values()]
        return [*super().list_files(), *(Path(path) for path in named_paths if isinstance(path, str | Path))]

    def load(self, split: str) -> Sequence[Example[Record]]:
        if ALL_ROWS_SPLIT in self.tables:
            return self._all_examples if split == ALL_ROWS_SPLIT else self._derived_splits[split]
        if split in self.tables and (split != "train" or "dev" in self.tables):
            return self._parse_source(split)
        if split == ALL_ROWS_SPLIT:
            return [
                replace(example, input=replace(example.input, id=f"{source_split}-{example.input.id}"))
                for source_split in self.tables
                for example in self._parse_source(source_split)
            ]
        return self._derived_splits[split]

    @cached_property
    def _all_examples(self) -> Sequence[Example[Record]]:
        return self._parse_source(ALL_ROWS_SPLIT)

    def _parse_source(self, split: str) -> Sequence[Example[Record]]:
        table = self.tables[split]
        row_splits = set(list_row_splits(table, self.mapping) or ())
        if split != ALL_ROWS_SPLIT and len(row_splits) > 1:
            raise InputError(
                f"{table.name}: the {split} source has rows of the splits {format_names(sorted(row_splits))}. "
                f"Make it the only source, under '{ALL_ROWS_SPLIT}'."
            )
        examples = self.parse_examples(table)
        for name, definition in self.files.definition.slices.items():
            column = normalize_column_name(definition.column)
            slice_names = {str(value): slice_name for value, slice_name in definition.values.items()}
            examples = [
                replace(example, tags={**example.tags, name: slice_names.get(tag, tag)})
                if (tag := parse_tag(row, column))
                else example
                for example, row in zip(examples, table.rows, strict=True)
            ]
        return examples

    @cached_property
    def _derived_splits(self) -> dict[str, Sequence[Example[Record]]]:
        """The splits that have no source of their own, and a train split from which dev is taken."""
        splits: dict[str, list[Example[Record]]] = {"train": [], "dev": [], "test": []}
        is_merged = False
        if ALL_ROWS_SPLIT not in self.tables:
            splits["train"] = list(self._parse_source("train")) if "train" in self.tables else []
        elif row_splits := list_row_splits(self.tables[ALL_ROWS_SPLIT], self.mapping):
            for example, split in zip(self._all_examples, row_splits, strict=True):
                splits[split].append(example)
        else:
            logger.warning(
                f"{self.name} has no 'split' column, so the test split is a seeded {_HELD_OUT_FRACTION:.0%} sample. "
                f"--split {ALL_ROWS_SPLIT} selects every row."
            )
            examples, is_merged = merge_near_duplicate_clusters(self._all_examples), True
            fraction = max(_HELD_OUT_FRACTION, 1 / len(examples))  # At least one row.
            splits["train"], splits["test"] = hold_out_clusters(examples, fraction, "test", self.get_class_name)
        if splits["train"] and not splits["dev"] and "dev" not in self.tables:
            examples = splits["train"] if is_merged else merge_near_duplicate_clusters(splits["train"])
            splits["train"], splits["dev"] = hold_out_clusters(examples, _HELD_OUT_FRACTION, "dev", self.get_class_name)
        return dict(splits)
