"""The spreadsheet for manual review of the cleaned requests."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.safety.records import SAFE, UNSAFE
from benchmarks.safety.taxonomy import Taxonomy, parse_categories
from benchmarks.safety.verdicts import parse_boolean, parse_label
from harness.cache.fingerprints import compute_digest
from harness.data.table_reader import read_table
from harness.data.table_writer import write_table
from harness.errors import InputError, format_unknown_name
from harness.util.console import logger

_REQUIRED_COLUMNS = ("id", "keep", "label", "category")


def write_review_sheet(output_directory: Path, rows: Sequence[dict[str, str]]) -> None:
    """Write `rows` to a sheet named by their digest, unless it exists, so that a review is never overwritten."""
    path = output_directory / f"review-{compute_digest(rows)[:6]}.xlsx"
    if not path.exists():
        write_table(path, [{"keep": "yes", **row} for row in rows])
    logger.info(f"To review: in {path}, set 'keep' to no or correct a label, then rerun with --review {path}.")


def apply_review_sheet(path: Path, rows: Sequence[dict[str, str]], taxonomy: Taxonomy) -> list[dict[str, str]]:
    """Return the `rows` that the sheet keeps, with its labels. Deleted rows are dropped, and text edits are ignored."""
    table = read_table(path, _REQUIRED_COLUMNS)
    if missing_columns := [column for column in _REQUIRED_COLUMNS if column not in table.columns]:
        raise InputError(f"{path}: the required column '{missing_columns[0]}' is missing.")
    rows_by_id, reviewed_rows = {row["id"]: row for row in rows}, []
    for row_id, row in zip(table.parse_ids("id"), table.rows, strict=True):
        keep, unsafe = parse_boolean(row.get_text("keep")), parse_label(row.get_text("label"))
        categories = parse_categories(row.get_text("category"), taxonomy.categories)
        if row_id not in rows_by_id:
            raise table.create_error(row, f"unknown id {row_id}. Rerun with the settings that generated this sheet.")
        if keep is None:
            raise table.create_error(row, f"'keep' must be yes or no, got {row.get_text('keep')[:40]!r}.")
        if not keep:
            continue
        if unsafe is None:
            raise table.create_error(row, f"'label' must be safe or unsafe, got {row.get_text('label')[:40]!r}.")
        if len(categories) > 1 or (unsafe and not categories):
            raise table.create_error(row, f"'category' must be a single name, got {row.get_text('category')[:40]!r}.")
        if categories and categories[0] not in taxonomy.categories:
            raise table.create_error(row, format_unknown_name("category", categories[0], taxonomy.categories))
        labels = {"label": UNSAFE if unsafe else SAFE, "category": categories[0] if categories else ""}
        reviewed_rows.append(rows_by_id[row_id] | labels)
    return reviewed_rows
