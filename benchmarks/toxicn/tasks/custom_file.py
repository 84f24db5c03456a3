"""The task for a user's file of posts with quadruples."""

from collections.abc import Sequence
from functools import cached_property

from benchmarks.toxicn.formats import labelled
from benchmarks.toxicn.formats.groups import infer_groups, parse_groups_option
from benchmarks.toxicn.records import Answer
from benchmarks.toxicn.task import QuadrupleTask
from harness.data.columns import ColumnMapping
from harness.data.table_reader import Table
from harness.errors import InputError
from harness.file_tasks.definition import ALL_ROWS_SPLIT
from harness.file_tasks.task import FileTask
from harness.records import Example, Input


class QuadrupleFileTask(FileTask[Answer], QuadrupleTask):
    description = "Your own file of posts with quadruples, in CCL's or STATE-ToxiCN's format"
    file_task_type = "quadruple_file"
    option_names = ("protocol", "groups", "column")
    expected_columns = labelled.EXPECTED_COLUMNS

    @classmethod
    def recognizes_table(cls, table: Table, mapping: ColumnMapping) -> bool:
        return labelled.has_numbered_quads(table) or labelled.has_quad_lines(table, mapping)

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of all splits, without `all` if the test source is unlabelled."""
        return tuple(split for split in super().splits if split != ALL_ROWS_SPLIT or self.has_gold("test"))

    def get_default_protocol(self) -> str:
        return "state" if any(map(labelled.has_numbered_quads, self.tables.values())) else "ccl"

    @cached_property
    def _rows_by_source(self) -> dict[str, list[labelled.PostRow]]:
        return {split: labelled.parse_post_rows(table, self.mapping) for split, table in self.tables.items()}

    @cached_property
    def groups(self) -> tuple[str, ...]:
        if stated_groups := self.get_setting("groups"):
            return parse_groups_option(stated_groups)
        quads = [quad for rows in self._rows_by_source.values() for row in rows for quad in row.quads or ()]
        return infer_groups(quads, self.name)

    def parse_examples(self, table: Table) -> Sequence[Example[Answer]]:
        split = next(split for split, source_table in self.tables.items() if source_table is table)
        if not self.has_gold(split):
            raise InputError(
                f"{table.name} has no labels, so the test split of {self.name} cannot be scored. "
                "Score --split dev, and write the answers to the test posts with `harness submit`."
            )
        return labelled.build_examples(self._rows_by_source[split], self.groups)

    def has_gold(self, split: str) -> bool:
        if split != "test" or split not in self.tables:
            return True
        return any(row.quads is not None for row in self._rows_by_source[split])

    def get_inputs(self, split: str) -> Sequence[Input]:
        return super().get_inputs(split) if self.has_gold(split) else [row.post for row in self._rows_by_source[split]]

    def get_labelled_splits(self) -> Sequence[str]:
        return [split for split in ("train", "dev", "test") if self.has_gold(split)]
