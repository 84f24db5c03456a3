"""The steps from answers to a valid entry, which `harness submit` and `harness ensemble` share."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from benchmarks.toxicn.formats.predictions import AnswerFile, read_answers
from benchmarks.toxicn.formats.validation import find_file_defects
from benchmarks.toxicn.records import Answer, format_line
from harness.data.prediction_files import ColumnSelection
from harness.data.table_reader import TABLE_SUFFIXES
from harness.errors import CheckFailedError, InputError
from harness.records import Input
from harness.util.files import write_atomically


def check_entry_name(output: Path) -> None:
    if output.suffix.lower() in (*TABLE_SUFFIXES, ".zip", ".gz"):
        raise InputError(
            f"--output {output} has a table or archive suffix, but a submission is plain text. "
            f"Use {output.stem}.txt instead."
        )


def collect_aligned_answers(file: AnswerFile, post_count: int, split: str) -> tuple[list[Answer], Counter[str]]:
    """Return the repaired answers of `file` and the number of rows per change name. `split` is used in messages."""
    file.require_one_row_per_post(post_count, split)
    if (misalignment := file.misalignment) and not misalignment.permutation:
        raise CheckFailedError(
            f"{file.name}: {misalignment.defect_type} for {split}: {misalignment.cause}. Nothing was written."
        )
    answers, change_counts = [result.answer for result in file.repaired], file.repair_counts
    for index in file.wrong_id_rows:
        answers[index] = Answer()
        change_counts["answers to another post dropped"] += 1
    return answers, change_counts


def write_if_valid(output: Path, answers: Sequence[Answer], posts: Sequence[Input], groups: tuple[str, ...]) -> None:
    """Write one line per answer to `output`. Raise `CheckFailedError` instead if the file would have a defect."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        draft_path = Path(temporary_directory) / "submission.txt"
        write_atomically(draft_path, "".join(format_line(answer.quads) + "\n" for answer in answers))
        draft = read_answers(draft_path, posts, str(output), ColumnSelection(encoding="utf-8"), groups)
        if defects := find_file_defects(draft, posts, groups):
            first_defect = defects[0]
            raise CheckFailedError(
                f"{output} would be invalid ({first_defect.defect_type}, at {', '.join(first_defect.locations[:3])}). "
                "Nothing was written."
            )
        write_atomically(output, draft_path.read_bytes())
