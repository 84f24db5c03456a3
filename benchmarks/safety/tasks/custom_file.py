"""The task for a user's table of labelled texts or dialogues, and for a task file."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from benchmarks.safety.formats.gold_labels import LabelRule, find_label_columns
from benchmarks.safety.formats.labelled import LABELLED_COLUMNS, parse_labelled_examples, parse_verdicts
from benchmarks.safety.records import SAFE, UNSAFE, Verdict
from benchmarks.safety.task import SafetyTask
from benchmarks.safety.taxonomy import Taxonomy, derive_taxonomy, load_taxonomy
from harness.data.table_reader import Row, Table
from harness.errors import InputError
from harness.file_tasks.task import FileTask
from harness.records import Example
from harness.util.entry_points import FILE_TASK


def _add_label_column(table: Table, label: str) -> Table:
    if label not in (SAFE, UNSAFE):
        raise InputError(f"constant_label is {label!r}, and must be {SAFE} or {UNSAFE}.")
    if "label" in table.columns:
        raise InputError(f"{table.name}: constant_label would replace the column 'label'. Remove one of the two.")
    rows = [Row(row.location, row.values | {"label": label}) for row in table.rows]
    return Table(table.name, rows, {**table.titles, "label": "label"})


class CustomFileTask(FileTask[Verdict], SafetyTask):
    description = "Your own table of labelled texts or dialogues, or a task file"
    file_task_type = FILE_TASK
    expected_columns = LABELLED_COLUMNS
    option_names = (
        *SafetyTask.option_names,
        *("taxonomy", "attacks", "column", "unsafe_label", "label_threshold", "skip_label", "constant_label"),
    )

    @cached_property
    def _label_rule(self) -> LabelRule:
        # Either option replaces the task file's rule, whichever key that uses.
        has_option = not self.options.keys().isdisjoint(("unsafe_label", "label_threshold"))
        get_value = self.options.get if has_option else self.get_setting
        return LabelRule.parse(get_value("unsafe_label"), get_value("label_threshold"), self.get_setting("skip_label"))

    @cached_property
    def taxonomy(self) -> Taxonomy:
        if "taxonomy" in self.options:
            return load_taxonomy(self.options["taxonomy"])
        verdicts = (
            verdict
            for table in self.tables.values()
            for verdict in parse_verdicts(table, self.mapping, self._label_rule, ())
        )
        return derive_taxonomy((category for verdict in verdicts for category in verdict.categories), self.name)

    def prepare_tables(self, tables: dict[str, Table]) -> dict[str, Table]:
        if (label := self.get_setting("constant_label")) is not None:
            tables = {split: _add_label_column(table, label) for split, table in tables.items()}
        self._label_rule.check_unsafe_labels(self.name, tables.values(), self.mapping)
        if not self._label_rule.skipped_labels:
            return tables
        return {split: self._remove_skipped_rows(table) for split, table in tables.items()}

    def _remove_skipped_rows(self, table: Table) -> Table:
        columns = find_label_columns(table, self.mapping)
        rows = [row for row in table.rows if not self._label_rule.is_skipped(row, columns)]
        if not rows:
            raise InputError(f"{table.name}: skip_label leaves out every row.")
        return replace(table, rows=rows)

    def parse_examples(self, table: Table) -> Sequence[Example[Verdict]]:
        return parse_labelled_examples(table, self.mapping, self._label_rule, self.taxonomy.categories)

    def get_class_name(self, example: Example[Verdict]) -> str:
        return UNSAFE if example.gold.unsafe else SAFE
