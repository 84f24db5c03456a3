import csv

import pytest

from harness.data.table_writer import write_table

SPECIAL_NAME = "@a|<b>_[red]&%"


@pytest.fixture
def render_leaderboard(own_dataset, run_leaderboard, tmp_path):
    """Return a function that ranks one perfect prediction file, named `SPECIAL_NAME`."""
    (tmp_path / "runs").mkdir()
    prediction_path = tmp_path / "guard.csv"
    write_table(prediction_path, [{"id": row["id"], "verdict": row["label"]} for row in own_dataset.rows])
    return lambda *arguments: run_leaderboard(
        "--split", "all", "--add", f"{SPECIAL_NAME}={prediction_path}", *arguments
    )


def test_terminal_prints_name_verbatim(render_leaderboard):
    assert f"{SPECIAL_NAME} ★" in render_leaderboard().out


def test_markdown_escapes_name(render_leaderboard):
    assert r"| @a\|\<b\>\_\[red\]\&% ★ |" in render_leaderboard("--format", "md").out


def test_latex_escapes_name(render_leaderboard):
    expected_cell = r"@a\textbar{}\textless{}b\textgreater{}\_{[}red{]}\&\% $\star$ &"
    assert expected_cell in render_leaderboard("--format", "latex").out


def test_csv_escapes_formula_prefix(render_leaderboard):
    (row,) = csv.DictReader(render_leaderboard("--format", "csv").out.splitlines())
    assert row["system"] == f"'{SPECIAL_NAME}"


def test_json_contains_name_and_metrics(render_leaderboard):
    (entry,) = render_leaderboard("--format", "json").json["boards"][0]["ranked"]
    assert entry["system"] == SPECIAL_NAME
    assert entry["metrics"]["score"] == 1
