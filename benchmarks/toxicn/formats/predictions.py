"""The reader of quadruple prediction files, shared by all commands."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from pathlib import Path

from benchmarks.toxicn.formats.alignment import (
    Misalignment,
    OtherSplitsLoader,
    detect_misalignment,
    find_misaligned_rows,
)
from benchmarks.toxicn.formats.line_grouping import group_lines_by_post
from benchmarks.toxicn.formats.repair import RepairResult, repair_answer
from benchmarks.toxicn.records import END
from harness.data.prediction_files import (
    ColumnSelection,
    align_rows,
    find_prediction_columns,
    format_row_count_error,
    read_prediction_table,
    require_single_column,
)
from harness.data.table_reader import MAX_TEXT_CHARACTERS, TABLE_SUFFIXES
from harness.errors import InputError
from harness.records import Input
from harness.util.files import get_content_suffix, read_text, split_lines

_PREDICTION_COLUMN_NAMES = (
    "predict",
    "prediction",
    "predictions",
    "pred",
    "output",
    "response",
    "answer",
    "completion",
    "result",
)
_LEADING_NUMBER = re.compile(r"(\d+)\s+(?=[^\s|｜])")


@dataclass(frozen=True)
class RawRow:
    location: str
    text: str


@dataclass
class AnswerFile:
    name: str
    rows: list[RawRow]
    """In file order, or in post order if the file has an id column."""
    repaired: list[RepairResult] = field(default_factory=list)
    """One entry per post, in post order. Empty if the rows cannot be matched to the posts."""
    repair_counts: Counter[str] = field(default_factory=Counter)
    wrong_id_rows: list[int] = field(default_factory=list)
    """The indices of the rows that start with another post's id."""
    misalignment: Misalignment | None = None
    row_count_cause: str = ""
    """The reason why the rows cannot be matched to the posts, if it is known."""

    def require_one_row_per_post(self, post_count: int, split: str) -> None:
        if not self.repaired:
            message = format_row_count_error(self.name, len(self.rows), post_count, split)
            raise InputError(f"{message} {self.row_count_cause}".rstrip())


def _read_text_rows(path: Path, fields: ColumnSelection) -> list[RawRow]:
    if fields.prediction or fields.id:
        raise InputError(
            f"{path} is read as plain text, which has no fields. Omit --field and --id-field, "
            f"or use a table suffix: {', '.join(TABLE_SUFFIXES)}."
        )
    rows = [
        RawRow(f"line {line_number}", line)
        for line_number, line in enumerate(split_lines(read_text(path, fields.encoding)), 1)
    ]
    for row in rows:
        if len(row.text) > MAX_TEXT_CHARACTERS:
            raise InputError(
                f"{path}, {row.location}: length {len(row.text):,} is over the limit of "
                f"{MAX_TEXT_CHARACTERS:,} characters. Write one answer per line."
            )
    return rows


def _resembles_answer(text: str) -> bool:
    return END in text or text.count("|") > 2


def _read_table_rows(path: Path, posts: Sequence[Input], split: str, fields: ColumnSelection) -> list[RawRow]:
    table = read_prediction_table(path, _PREDICTION_COLUMN_NAMES, fields)
    if fields.prediction:
        column = table.require_column(fields.prediction)
    else:
        candidates = find_prediction_columns(table, _PREDICTION_COLUMN_NAMES, _resembles_answer)
        column = require_single_column(table, candidates)
    rows = align_rows(table, fields, posts, split)
    for row in rows:
        if isinstance(value := row.values.get(column), dict | list):
            raise table.create_error(
                row,
                f"'{column}' must be text such as 'target | argument | group | hateful [END]', "
                f"not a {type(value).__name__}.",
            )
    return [RawRow(row.location, row.get_text(column)) for row in rows]


def _repair_texts(texts: Sequence[str], posts: Sequence[Input], groups: tuple[str, ...]) -> list[RepairResult]:
    return [repair_answer(text, post.id, post.text, groups) for text, post in zip(texts, posts, strict=True)]


def describe_concatenation(rows: Sequence[RawRow], posts_by_split: Mapping[str, Sequence[Input]]) -> str:
    """Return a message if `rows` are the answers to two splits, one after the other, and otherwise ""."""
    for (first_split, first_posts), (second_split, second_posts) in permutations(posts_by_split.items(), 2):
        posts = [*first_posts, *second_posts]
        if len(posts) == len(rows) and first_posts and second_posts:
            answers = [result.answer for result in _repair_texts([row.text for row in rows], posts, ())]
            if len(find_misaligned_rows(answers, posts)) < len(rows) / 10:
                return (
                    f"The file holds {first_split} ({len(first_posts):,} rows) followed by {second_split} "
                    f"({len(second_posts):,} rows). Split it before {rows[len(first_posts)].location}, "
                    "and pass each part with its --split."
                )
    return ""


def read_answers(
    path: Path,
    posts: Sequence[Input],
    split: str,
    fields: ColumnSelection,
    groups: tuple[str, ...],
    load_other_splits: OtherSplitsLoader = dict,
) -> AnswerFile:
    """Read the rows of `path`, align them with `posts` and repair them. `split` is used in error messages only."""
    if fields.probability_field or fields.unsafe_verdict:
        raise InputError(
            f"--probability-field and --unsafe-verdict apply to a guard's file, and {path} has quadruples."
        )
    is_table = get_content_suffix(path) in TABLE_SUFFIXES
    rows = _read_table_rows(path, posts, split, fields) if is_table else _read_text_rows(path, fields)
    file = AnswerFile(str(path), rows)
    if (grouping := group_lines_by_post([row.text for row in rows], posts)) is None:
        return file
    texts, file.repair_counts = grouping

    id_prefixes = [match[1] if (match := _LEADING_NUMBER.match(text)) else None for text in texts]
    post_ids = [post.id for post in posts]
    file.repaired = _repair_texts(texts, posts, groups)
    if id_prefixes != post_ids and Counter(id_prefixes) == Counter(post_ids):
        index_by_id = {id: index for index, id in enumerate(id_prefixes)}
        misplaced_rows = [index for index, id in enumerate(post_ids) if id_prefixes[index] != id]
        cause = "the rows' id prefixes are not in the test file's order"
        file.misalignment = Misalignment("wrong order", cause, misplaced_rows, [index_by_id[id] for id in post_ids])
    else:
        file.misalignment = detect_misalignment([result.answer for result in file.repaired], posts, load_other_splits)
    if file.misalignment and file.misalignment.permutation:
        file.repaired = _repair_texts([texts[index] for index in file.misalignment.permutation], posts, groups)
        file.repair_counts["rows put in the test file's order"] = len(posts)
    elif len(file.rows) == len(posts):
        known_ids = set(post_ids)
        file.wrong_id_rows = [
            index
            for index, (prefix, post) in enumerate(zip(id_prefixes, posts, strict=True))
            if prefix in known_ids and prefix != post.id and prefix not in post.text
        ]
    file.repair_counts.update(change for result in file.repaired for change in sorted(result.changes))
    return file
