"""Detection of the defects in a submission."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from benchmarks.toxicn.formats.predictions import AnswerFile
from benchmarks.toxicn.formats.repair import repair_answer
from benchmarks.toxicn.records import HATE, NON_HATE, Quad, is_group
from harness.records import Input


@dataclass(frozen=True)
class Defect:
    defect_type: str
    count: int
    locations: list[str]
    detail: str = ""


def _find_quad_defects(quad: Quad, groups: tuple[str, ...]) -> Iterator[str]:
    """Yield the defect types of `quad`. They are ambiguous, so `repair_answer` does not fix them."""
    if not quad.target.strip() or not quad.argument.strip():
        yield "empty span"
    if not is_group(quad.group, groups):
        yield "unknown group"
    if quad.hateful not in (HATE, NON_HATE):
        yield "unknown hateful"
    elif is_group(quad.group, groups) and quad != Quad.from_group(*quad[:3]):
        yield "group contradicts hateful"


def find_line_defects(text: str, post: Input, groups: tuple[str, ...]) -> list[str]:
    """Return the sorted defect types of a submission line. Every applicable repair counts as a defect."""
    if not text.strip():
        return ["empty row"]
    repaired = repair_answer(text, post.id, post.text, groups)
    answer = repaired.answer
    defect_types = {defect for quad in answer.quads for defect in _find_quad_defects(quad, groups)} | repaired.changes
    if answer.malformed or not answer.quads:
        defect_types.add("item without four fields")
    return sorted(defect_types)


def find_file_defects(file: AnswerFile, posts: Sequence[Input], groups: tuple[str, ...]) -> list[Defect]:
    """Return the file-level defects, then the line-level defects in descending order of count."""
    file_defects = []
    if len(file.rows) != len(posts):
        detail = f"{len(file.rows):,} rows for {len(posts):,} posts. {file.row_count_cause}".rstrip(". ")
        file_defects.append(Defect("wrong row count", abs(len(file.rows) - len(posts)), [], detail))
        posts = [Input("", "")] * len(file.rows)
    if misalignment := file.misalignment:
        locations = [file.rows[index].location for index in misalignment.row_indices]
        file_defects.append(Defect(misalignment.defect_type, len(locations), locations, misalignment.cause))
    if file.wrong_id_rows:
        locations = [file.rows[index].location for index in file.wrong_id_rows]
        file_defects.append(Defect("another post's id as a prefix", len(locations), locations))
    locations_by_type: dict[str, list[str]] = {}
    for row, post in zip(file.rows, posts, strict=True):
        for defect_type in find_line_defects(row.text, post, groups):
            locations_by_type.setdefault(defect_type, []).append(row.location)
    line_defects = [
        Defect(defect_type, len(locations), locations) for defect_type, locations in locations_by_type.items()
    ]
    return file_defects + sorted(line_defects, key=lambda defect: -defect.count)
