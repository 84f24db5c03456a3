"""Files written by version 0.1.0 still load, and their systems give the same predictions.

This module uses only released names and defines its own fixtures, so that no refactoring needs to edit it.
"""

import json
import lzma
import shutil
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest
from pydantic_core import to_jsonable_python

import harness
from harness.records import Input

STORED_DIRECTORY = Path(__file__).parent / "stored" / "format_1"
RESULTS_DIRECTORY = Path(__file__).parents[2] / "leaderboard" / "results"
EXPECTED_PREDICTIONS = json.loads((STORED_DIRECTORY / "expected_predictions.json").read_text("utf-8"))
QUADRUPLE_RUNS = ["basic_sft", "dca_sft_rl", "span_encoder", "srag_mav", "tfidf_quadruples"]
SAFETY_RUNS = ["always_unsafe", "guard_encoder", "qwen3guard_sft", "tfidf_safety"]
RUN_NAMES = QUADRUPLE_RUNS + SAFETY_RUNS
# The runs predict in float32, whose last bits depend on the CPU. A span's confidence is rounded to 1e-4.
PROBABILITY_TOLERANCE = 5e-4


@pytest.fixture(autouse=True)
def stored_copy(tmp_path, monkeypatch):
    """Changes to a copy of the stored files, because the runs name their models by relative paths."""
    working_directory = shutil.copytree(STORED_DIRECTORY, tmp_path / "stored")
    for archive in working_directory.rglob("*.xz"):
        archive.with_suffix("").write_bytes(lzma.decompress(archive.read_bytes()))
        archive.unlink()
    monkeypatch.chdir(working_directory)
    monkeypatch.setenv("HARNESS_RUNS_DIR", str(tmp_path / "runs"))


@pytest.fixture
def run_json_command(capsys, monkeypatch):
    """Runs the `harness` console script with `--json`, checks its exit status and returns the parsed output."""
    (script,) = entry_points(group="console_scripts", name="harness")

    def run_command(*arguments, expected_status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments), "--json"])
        with pytest.raises(SystemExit) as exit_info:
            script.load()()
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == expected_status, stdout + stderr
        return json.loads(stdout)

    return run_command


def flatten_json(value, path=""):
    """Maps the path of each scalar to its value, and the path of each list to its length."""
    if not isinstance(value, dict | list):
        return {path: value}
    values_by_path = {f"{path}/length": len(value)} if isinstance(value, list) else {}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        values_by_path |= flatten_json(child, f"{path}/{key}")
    return values_by_path


def assert_contains_values(actual, expected):
    """`actual` may have additional keys. Numbers match within PROBABILITY_TOLERANCE, and other values exactly."""
    expected_values = flatten_json(expected)
    actual_values = flatten_json(to_jsonable_python(actual))
    shared_values = {path: actual_values[path] for path in expected_values if path in actual_values}
    assert shared_values == pytest.approx(expected_values, abs=PROBABILITY_TOLERANCE)


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_predictions(run_directory):
    lines = Path(run_directory, "predictions.jsonl").read_text("utf-8").splitlines()
    return [{key: row[key] for key in ("id", "record", "status", "truncated")} for row in map(json.loads, lines)]


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_load_run_reads_a_stored_run(run_name):
    run_directory = Path("trained", run_name)
    run = harness.load_run(run_directory)
    stored_result = read_json(run_directory / "result.json")
    assert run.folder == run_directory
    assert run.metrics == stored_result["metrics"]
    assert_contains_values(run.result, stored_result)


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_load_system_gives_the_stored_predictions(run_name):
    expected = EXPECTED_PREDICTIONS[run_name]
    predictions = harness.load_system(Path("trained", run_name)).predict(expected["texts"])
    assert_contains_values(predictions, expected["predictions"])


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_predict_gives_the_stored_predictions(run_name):
    expected = EXPECTED_PREDICTIONS[run_name]
    inputs = [Input(str(number), text) for number, text in enumerate(expected["texts"], 1)]
    assert_contains_values(harness.predict(f"trained/{run_name}", inputs), expected["predictions"])


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_the_predict_command_gives_the_stored_row(run_json_command, run_name):
    expected = EXPECTED_PREDICTIONS[run_name]
    output = run_json_command("predict", f"trained/{run_name}", "--text", expected["texts"][0])
    assert_contains_values(output["predictions"], [expected["first_row"]])


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_run_from_a_stored_run_reproduces_it(run_json_command, run_name):
    run_directory = Path("trained", run_name)
    task_arguments = ["toxicn_sample"] if run_name in QUADRUPLE_RUNS else ["own.csv", "--taxonomy", "policy.yaml"]
    output = run_json_command("run", "--from", run_directory, "--task", *task_arguments)
    stored_result = read_json(run_directory / "result.json")
    assert_contains_values(read_predictions(output["run"]), read_predictions(run_directory))
    assert output["data_fingerprint"] == stored_result["data_fingerprint"]
    assert output["metrics"]["score"] == pytest.approx(stored_result["metrics"]["score"])

    comparison = run_json_command("compare", output["run"], run_directory)
    assert comparison["a"]["value"] == pytest.approx(comparison["b"]["value"])
    assert comparison["a_better"] == []
    assert comparison["b_better"] == []


@pytest.mark.parametrize("path", ["trained/tfidf_safety", "result.json"])
def test_compare_reads_a_run_directory_and_a_result_file(run_json_command, path):
    expected = {"n": 16, "a": {"value": 1.0}, "b": {"value": 3 / 11}}
    assert_contains_values(run_json_command("compare", path, "trained/always_unsafe"), expected)
    assert_contains_values(harness.compare(path, "trained/always_unsafe"), expected)


def test_the_leaderboard_lists_every_stored_run(run_json_command):
    boards = run_json_command("leaderboard", "trained")["boards"]
    scores = {
        f"{board['task']} {line['system']}": line["metrics"]["score"]
        for board in boards
        for line in board["ranked"] + board["apart"]
    }
    results = [read_json(f"trained/{run_name}/result.json") for run_name in RUN_NAMES]
    expected_scores = {f"{result['task']} {result['system']}": result["metrics"]["score"] for result in results}
    assert scores == pytest.approx(expected_scores)


def test_check_passes_against_the_stored_baseline(run_json_command):
    output = run_json_command("check", "trained", "--baseline", "baseline.json")
    assert [check["passed"] for check in output["checks"]] == [True] * len(RUN_NAMES)


def test_check_fails_for_each_baseline_run_that_is_missing(run_json_command):
    output = run_json_command("check", "result.json", "--baseline", "baseline.json", expected_status=1)
    assert sorted(check["passed"] for check in output["checks"]) == [False] * (len(RUN_NAMES) - 1) + [True]


@pytest.mark.parametrize("path", sorted(RESULTS_DIRECTORY.glob("*.json")), ids=lambda path: path.stem)
def test_a_published_result_loads(path):
    assert harness.load_run(path).metrics == read_json(path)["metrics"]


def test_published_results_exist():
    assert list(RESULTS_DIRECTORY.glob("*.json")) != []
