import shutil
from pathlib import Path

import pytest

import harness
from harness.data.table_writer import write_table


@pytest.fixture
def run_system(own_dataset):
    """Return a function that calls `harness.run` on the custom dataset."""
    return lambda system, **options: harness.run(system, own_dataset.file, taxonomy=own_dataset.taxonomy, **options)


@pytest.fixture
def run_leaderboard(own_dataset, cli, tmp_path):
    """Return a function that runs `harness leaderboard` on the test's runs of the custom dataset."""
    return lambda *arguments: cli("leaderboard", tmp_path / "runs", *own_dataset.arguments, *arguments)


@pytest.fixture
def guard_file(own_dataset, tmp_path):
    """An outside guard's verdicts on the whole custom dataset, with 2 false alarms among the 40 safe rows."""
    rows = [{"id": row["id"], "decision": row["label"]} for row in own_dataset.rows]
    rows[0]["decision"] = rows[2]["decision"] = "unsafe"
    write_table(tmp_path / "guard.csv", rows)
    return tmp_path / "guard.csv"


@pytest.fixture
def old_run(tmp_path):
    """A copy of a tfidf run that version 0.1.0 stored, in the test's directory of runs."""
    source = Path(__file__).parents[1] / "integration/stored/format_1/trained/tfidf_safety"
    return shutil.copytree(source, tmp_path / "runs" / "tfidf-cpu-own-test-0123456789")
