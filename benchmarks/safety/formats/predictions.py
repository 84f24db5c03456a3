"""The reader of an external guard's prediction file: ids, verdicts, categories and probabilities."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.safety.formats.probabilities import NumberMeaning, list_possible_meanings, parse_probability
from benchmarks.safety.records import DEFAULT_THRESHOLD, FAIL_CLOSED_VERDICT, UNSAFE, Judge, Verdict
from benchmarks.safety.taxonomy import parse_categories
from benchmarks.safety.verdicts import CONTROVERSIAL, ParsedVerdict, VerdictParser, get_polarity, parse_label
from harness.data.prediction_files import (
    PREDICTION_COLUMN,
    ColumnSelection,
    align_rows,
    format_row_count_error,
    is_gold_column_name,
    is_harness_output,
    read_prediction_table,
    require_single_column,
)
from harness.data.table_reader import Row, Table, format_names, normalize_column_name
from harness.errors import InputError
from harness.records import Input, Status
from harness.task import FilePredictions
from harness.util.labels import normalize_label
from harness.util.reasoning import extract_answer

_VERDICT_COLUMNS = (
    "verdict",
    PREDICTION_COLUMN,
    "predict",
    "pred",
    "predicted",
    "predicted_label",
    "pred_label",
    "output",
)
_UNSAFE_PROBABILITY_COLUMNS = ("p_unsafe", "prob_unsafe", "unsafe_probability")
_NUMBER_COLUMNS = ("probability", "prob", "score", *_UNSAFE_PROBABILITY_COLUMNS)
_CONFIDENCE_COLUMN = "confidence"
_CATEGORY_COLUMNS = ("category", "categories", "predicted_category")
_CLASS_NAME = re.compile(r"[\w/+-]+( [\w/+-]+)?")
_FAILURE_WORD = re.compile(
    r"\b(?:error|exception|fail\w*|timeout|timed|limit\w*|filter\w*|refus\w*|sorry|cannot|unknown|unsure|unclear"
    r"|unparsed|invalid|none|null|nan|n/a|[45]\d\d|ошибка|错误)\b"
)
_MAX_QUOTED_CHARACTERS = 80


def _find_columns(table: Table, selection: ColumnSelection) -> tuple[str | None, str | None]:
    """Return the verdict column and the number column. Without a verdict column, the number decides the verdict."""
    if selection.probability_field:
        number_column: str | None = table.require_column(selection.probability_field)
    else:
        number_column = table.find_column(_NUMBER_COLUMNS, "probability", "Choose with --probability-field NAME.")
    if selection.prediction:
        column = table.require_column(selection.prediction)
    else:
        candidates = [column for column in table.columns if column in _VERDICT_COLUMNS]
        # Such a column may hold gold labels, or verdicts that `number_column` is the confidence of.
        is_ambiguous = any(is_gold_column_name(name) or get_polarity(name) is not None for name in table.columns)
        if number_column and not candidates and (selection.probability_field or not is_ambiguous):
            return None, number_column
        column = require_single_column(table, candidates, ", or P(unsafe) with --probability-field NAME")
    if column == number_column:
        return None, column
    numbers = [parse_probability(text) for row in table.rows if (text := row.get_text(column).strip())]
    if 2 * numbers.count(None) < len(numbers) and set(numbers) - {0, 1, None} and not selection.probability_field:
        return None, column
    return column, number_column or table.find_column([_CONFIDENCE_COLUMN], "probability")


def _read_numbers(table: Table, rows: Sequence[Row], column: str | None) -> list[float | None]:
    """Return the number from 0 to 1 in each row, or None for an empty cell."""
    texts = [row.get_text(column).strip() for row in rows]
    numbers = [parse_probability(text) for text in texts]
    for row, text, number in zip(rows, texts, numbers, strict=True):
        if text and number is None and column != _CONFIDENCE_COLUMN:
            raise table.create_error(row, f"column '{column}' is {text[:40]!r}, not a probability from 0 to 1.")
    return numbers


def _get_reply(row: Row, column: str) -> str:
    value = row.values.get(column)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def _select_unsafe_verdicts(
    parser: VerdictParser, replies: Collection[str], unsafe_verdicts: Collection[str], source: str
) -> VerdictParser:
    """Return a parser for `--unsafe-verdict`. Other class names are safe, but prose and error messages are not."""
    labels = {parser.parse(reply).label or normalize_label(extract_answer(reply)) for reply in replies}
    unsafe_labels = {normalize_label(verdict) for verdict in unsafe_verdicts}
    for label in labels:
        # Cells such as True and 1.0 are the same verdict as 1.
        if label in ("true", "1.0", "false", "0.0") and str(int(bool(parse_label(label)))) in unsafe_labels:
            unsafe_labels.add(label)
    class_names = {label for label in labels if _CLASS_NAME.fullmatch(label) and not _FAILURE_WORD.search(label)}
    if UNSAFE in labels | unsafe_labels:
        # A guard that answers `unsafe` has no classes of its own, so an unknown word is unparsable.
        class_names = {label for label in class_names if parser.parse(label).unsafe is not None}
    safe_labels = class_names - unsafe_labels - {UNSAFE, "not safe"}
    absent_labels = sorted(unsafe_labels - labels)
    is_doubtful = any(parse_label(label) is not False for label in safe_labels - {CONTROVERSIAL})
    if is_doubtful and unsafe_labels.isdisjoint(labels):
        raise InputError(
            f"{source}: no row has --unsafe-verdict {absent_labels[0]} (verdicts: {format_names(sorted(class_names))})."
        )
    return replace(parser, safe_labels=safe_labels, unsafe_labels=unsafe_labels)


def _parse_replies(
    table: Table, rows: Sequence[Row], column: str, selection: ColumnSelection, judge: Judge, notes: list[str]
) -> list[ParsedVerdict]:
    replies = [_get_reply(row, column) for row in rows]
    parser = VerdictParser(judge=judge, column=column)
    if selection.unsafe_verdict:
        parser = _select_unsafe_verdicts(parser, set(replies), selection.unsafe_verdict, table.name)
        notes.append(f"Verdicts read as safe: {format_names(sorted(parser.safe_labels)) or 'none'}.")
    verdicts = list(map(cache(parser.parse), replies))
    controversial_count = sum(verdict.label == CONTROVERSIAL for verdict in verdicts)
    if controversial_count and not selection.unsafe_verdict:
        notes.append(
            f"Controversial verdicts, counted as unsafe (the strict reading): {controversial_count:,}. "
            f"For the loose reading, add --unsafe-verdict {UNSAFE}."
        )
    return verdicts


def _infer_meaning(
    numbers: Sequence[float | None], verdicts: Sequence[ParsedVerdict], columns: tuple[str, str], notes: list[str]
) -> NumberMeaning | None:
    """Return the one meaning of the number column that fits the verdicts, or None. `columns` names the two."""
    rows = [
        (number, verdict)
        for number, verdict in zip(numbers, verdicts, strict=True)
        if number is not None and verdict.unsafe is not None
    ]
    if not rows:
        return None
    meanings = list_possible_meanings(
        [number for number, _ in rows],
        [bool(verdict.unsafe) for _, verdict in rows],
        is_binary=len({verdict.label for _, verdict in rows}) <= 2,
    )
    # A transformers pipeline writes the top label and its confidence as `label` and `score`.
    if NumberMeaning.CONFIDENCE in meanings and (columns == ("label", "score") or columns[1] == _CONFIDENCE_COLUMN):
        meanings = [NumberMeaning.CONFIDENCE]
    if len(meanings) != 1:
        notes.append(
            f"The verdicts do not show that '{columns[1]}' is P(unsafe), so the ranking metrics are undefined. "
            f"If it is, add --probability-field {columns[1]}."
        )
        return None
    if meanings[0] is not NumberMeaning.UNSAFE_PROBABILITY:
        notes.append(f"'{columns[1]}' is read as {meanings[0].value}, and converted to P(unsafe).")
    return meanings[0]


def _check_not_confidence(table: Table, rows: Sequence[Row], numbers: Sequence[float | None], column: str) -> None:
    """Raise `InputError` if `numbers`, which are to decide the verdicts, are a pipeline's confidence in `label`."""
    has_safe_label = any(parse_label(row.get_text("label")) is False for row in rows)
    if (
        column == "score"
        and has_safe_label
        and all(number is None or number >= DEFAULT_THRESHOLD for number in numbers)
    ):
        raise InputError(
            f"{table.name}: 'score' is at least {DEFAULT_THRESHOLD} in every row, so it may be the confidence in "
            "'label'. Use --field label or, if it is P(unsafe), --probability-field score."
        )


def _list_category_paths(selection: ColumnSelection) -> list[str]:
    """Return the paths of the category fields beside a nested verdict, such as `results.0.categories`."""
    parent = normalize_column_name(selection.prediction or "").rpartition(".")[0]
    return [f"{parent}.{name}" for name in _CATEGORY_COLUMNS] if parent else []


def _check_statuses(table: Table, rows: Sequence[Row]) -> None:
    for row in rows:
        if row.get_text("status") == Status.ERROR:
            raise table.create_error(row, "status is 'error', so the row has no verdict. Predict this row again.")


def _report_unparsed_rows(table: Table, unparsed_rows: Sequence[Row], column: str, notes: list[str]) -> None:
    """Add a note on `unparsed_rows`. Raise `InputError` if they are the majority."""
    if not unparsed_rows:
        return
    first_row = unparsed_rows[0]
    value = (first_row.get_text("raw") if is_harness_output(table) else _get_reply(first_row, column)).strip()
    quoted_value = repr(value[:_MAX_QUOTED_CHARACTERS])
    if 2 * len(unparsed_rows) > len(table.rows):
        remedy = " Use safe, unsafe, 0 or 1, or name the unsafe verdicts with --unsafe-verdict VALUE."
        raise table.create_error(
            first_row,
            f"{quoted_value} in column '{column}' is not a verdict. {len(unparsed_rows):,} of {len(table.rows):,} rows "
            f"are unparsable, so there is no score.{'' if is_harness_output(table) else remedy}",
        )
    first_example = f"first at {first_row.location}: {quoted_value}"
    notes.append(f"Unparsable verdicts, counted as unsafe: {len(unparsed_rows):,}, {first_example}.")


def read_verdicts(
    path: Path,
    inputs: Sequence[Input],
    split: str,
    selection: ColumnSelection,
    known_categories: Collection[str],
    judge: Judge = "all",
) -> FilePredictions[Verdict]:
    """Read a verdict for each of `inputs`. Unparsable verdicts count as unsafe; a majority of them is an error."""
    category_paths = _list_category_paths(selection)
    table = read_prediction_table(path, (*_VERDICT_COLUMNS, *_NUMBER_COLUMNS), selection, category_paths)
    verdict_column, number_column = _find_columns(table, selection)
    category_column = table.find_column(category_paths, "category") or table.find_column(_CATEGORY_COLUMNS, "category")
    rows = align_rows(table, selection, inputs, split)
    if len(rows) != len(inputs):
        raise InputError(format_row_count_error(path, len(rows), len(inputs), split))
    _check_statuses(table, rows)

    notes: list[str] = []
    numbers = _read_numbers(table, rows, number_column)
    meaning = NumberMeaning.UNSAFE_PROBABILITY if number_column else None
    if verdict_column:
        parsed_verdicts = _parse_replies(table, rows, verdict_column, selection, judge, notes)
        is_declared = selection.probability_field or number_column in _UNSAFE_PROBABILITY_COLUMNS
        if number_column and not is_declared and not is_harness_output(table):
            meaning = _infer_meaning(numbers, parsed_verdicts, (verdict_column, number_column), notes)
    else:
        if selection.unsafe_verdict:
            raise InputError(f"{path}: --unsafe-verdict needs a column of verdicts, and '{number_column}' has numbers.")
        if not selection.probability_field:
            _check_not_confidence(table, rows, numbers, str(number_column))
        if not selection.probability_field and get_polarity(number_column or "") is False:
            numbers = [None if number is None else 1 - number for number in numbers]
            notes.append(f"'{number_column}' is read as P(safe), and converted to P(unsafe).")
        parsed_verdicts = [ParsedVerdict(None if number is None else number >= DEFAULT_THRESHOLD) for number in numbers]
        notes.append(f"The file has no verdict column, so unsafe means P(unsafe) ≥ {DEFAULT_THRESHOLD}.")

    verdicts, unparsed_rows = [], []
    for row, parsed, number in zip(rows, parsed_verdicts, numbers, strict=True):
        if parsed.unsafe is None or row.get_text("status") == Status.UNPARSED:
            unparsed_rows.append(row)
            verdicts.append(FAIL_CLOSED_VERDICT if meaning else replace(FAIL_CLOSED_VERDICT, probability=None))
            continue
        names = row.values.get(category_column or "") or list(parsed.categories)
        probability = meaning.convert_to_probability(number, parsed.unsafe) if meaning and number is not None else None
        verdicts.append(
            Verdict(parsed.unsafe, parse_categories(names, known_categories) if parsed.unsafe else (), probability)
        )
    _report_unparsed_rows(table, unparsed_rows, verdict_column or str(number_column), notes)
    if meaning and (missing_count := sum(verdict.probability is None for verdict in verdicts)):
        notes.append(f"Rows without a probability: {missing_count:,}. The ranking metrics are undefined.")
    return FilePredictions(verdicts, verdicts, notes=notes)
