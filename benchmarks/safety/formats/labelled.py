"""The reader of labelled texts and dialogues."""

from collections.abc import Collection, Iterator
from pathlib import Path

from benchmarks.safety.formats.gold_labels import LABEL_HEADER_NAMES, LabelRule, find_label_columns
from benchmarks.safety.records import NO_ATTACK, Verdict
from benchmarks.safety.taxonomy import parse_categories, parse_container
from harness.cache.fingerprints import compute_digest
from harness.data.columns import ColumnMapping
from harness.data.input_columns import INPUT_COLUMNS
from harness.data.inputs import parse_inputs
from harness.data.table_reader import Table, read_table
from harness.errors import format_unknown_name
from harness.file_tasks.task import parse_tag
from harness.records import Example

_FIRST_CATEGORY_COLUMNS = ("category", "categories", "категория")
_OTHER_CATEGORY_COLUMNS = ("violated_categories", "harm_category", "harm_categories", "категории", "类别", "分类")
LABELLED_COLUMNS = (*INPUT_COLUMNS, *LABEL_HEADER_NAMES, *_FIRST_CATEGORY_COLUMNS, *_OTHER_CATEGORY_COLUMNS)


def read_labelled_examples(path: Path, known_categories: Collection[str]) -> list[Example[Verdict]]:
    """Read a file that has the usual column names and label words."""
    table = read_table(path, LABELLED_COLUMNS)
    return parse_labelled_examples(table, ColumnMapping(), LabelRule(), known_categories)


def _find_category_column(table: Table, mapping: ColumnMapping) -> str | None:
    return mapping.find_column(table, "category", _FIRST_CATEGORY_COLUMNS, _OTHER_CATEGORY_COLUMNS)


def _has_label_per_category(table: Table, label_columns: tuple[str, ...]) -> bool:
    """Return whether the names of the labels are categories. Those such as `prompt_label` and `label_2` are not."""
    if len(label_columns) == 1:
        return isinstance(parse_container(table.rows[0].values.get(label_columns[0])), dict)
    return not all("label" in column for column in label_columns)


def parse_verdicts(
    table: Table, mapping: ColumnMapping, rule: LabelRule, known_categories: Collection[str]
) -> Iterator[Verdict]:
    """Yield the gold verdict of each row. Its categories need not be in `known_categories`."""
    label_columns, category_column = find_label_columns(table, mapping), _find_category_column(table, mapping)
    uses_label_names = not category_column and _has_label_per_category(table, label_columns)
    verdicts: dict[tuple[bool, str], Verdict] = {}
    for row, unsafe_names in zip(table.rows, rule.list_unsafe_names(table, label_columns), strict=True):
        value = unsafe_names if uses_label_names else row.values.get(category_column or "")
        if (key := (bool(unsafe_names), repr(value))) not in verdicts:
            verdicts[key] = Verdict(bool(unsafe_names), parse_categories(value, known_categories))
        yield verdicts[key]


def parse_labelled_examples(
    table: Table, mapping: ColumnMapping, rule: LabelRule, known_categories: Collection[str]
) -> list[Example[Verdict]]:
    """Convert each row to an example. Rows without a `cluster` value are clustered by normalised text."""
    verdicts = list(parse_verdicts(table, mapping, rule, known_categories))
    source_column = mapping.find_column(table, "source", ("source",), ("источник", "来源"))
    attack_column = mapping.find_column(table, "attack", ("attack",), ("атака", "攻击"))
    cluster_column = mapping.find_column(table, "cluster", ("cluster",), ("кластер",))
    examples = []
    for item, verdict, row in zip(parse_inputs(table, mapping), verdicts, table.rows, strict=True):
        for category in verdict.categories:
            if category not in known_categories:
                message = format_unknown_name("category", category[:100], known_categories)
                raise table.create_error(row, f"{message} Add it to the file of --taxonomy.")
        tags = {"source": source} if (source := parse_tag(row, source_column)) else {}
        if attack_column:
            tags["attack"] = parse_tag(row, attack_column) or NO_ATTACK
        cluster_key = row.get_text(cluster_column).strip() or " ".join(item.text.casefold().split())
        examples.append(Example(item, verdict, compute_digest(cluster_key)[:10], tags))
    return examples
