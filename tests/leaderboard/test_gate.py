import json
import os
import shutil

import pytest

from harness.data.table_writer import write_table


@pytest.fixture
def check_runs(cli, tmp_path):
    """Return a function that checks the test's directory of runs against a baseline inside it."""
    return lambda *arguments: cli("check", tmp_path / "runs", "--baseline", tmp_path / "runs" / "base.json", *arguments)


@pytest.fixture
def check_file(cli, own_dataset, guard_file):
    file_arguments = [*own_dataset.arguments, "--split", "all", "--field", "decision"]
    return lambda *arguments: cli("check", guard_file, *file_arguments, *arguments)


def test_newest_run_is_checked_and_baseline_is_not_a_run(run_system, check_runs, cli, tmp_path):
    run_system("tfidf")
    assert check_runs("--update").status == 0
    assert check_runs().status == 0
    run_system("tfidf", overrides={"threshold": 1.0})
    assert check_runs().status == 1
    run_system("tfidf")
    assert check_runs().status == 0
    assert cli("leaderboard", tmp_path / "runs").status == 0


def test_unfinished_newest_run_fails(run_system, check_runs, cli):
    run_system("tfidf")
    check_runs("--update")
    killed_directory = run_system("tfidf", overrides={"strength": 5}).folder
    (killed_directory / "result.json").unlink()
    for result in (check_runs(), cli("check", killed_directory, "--require", "score>=0")):
        assert result.status == 1
        assert "unfinished" in result.out
    assert check_runs("--update").status == 2
    run_system("tfidf", overrides={"strength": 5})
    assert check_runs().status == 0


def test_new_run_is_checked_after_upgrade(old_run, run_system, check_runs):
    assert check_runs("--update").status == 0
    run_system("tfidf")
    assert check_runs("--watch", "mcc=0").status == 0
    run_system("tfidf", overrides={"threshold": 1.0})
    (old_run / "result.json").touch()
    assert check_runs().status == 1


def test_unfinished_run_of_old_version_fails_only_if_newest(old_run, check_runs):
    check_runs("--update")
    killed_directory = old_run.with_name("tfidf-cpu-own-test-abcdef0123")
    killed_directory.mkdir()
    assert check_runs().status == 1
    os.utime(killed_directory, (0, 0))
    assert check_runs().status == 0


def test_damaged_result_file_is_not_skipped(old_run, cli, tmp_path):
    path = shutil.copy(old_run / "result.json", tmp_path / "runs" / "copy.json")
    path.write_bytes(path.read_bytes()[:-100])
    result = cli("check", tmp_path / "runs", "--require", "score>=0")
    assert result.status == 2
    assert "copy.json is damaged" in result.err


@pytest.mark.parametrize(
    ("limits", "expected_results"),
    [
        (["fpr<=0.05", "recall >= 1", "category/spam/recall>0.9", "mcc>-1"], [True] * 4),
        (["fpr<0.05", "fpr<=1e-2", "score>=0.9"], [False, False, True]),
        (["auroc>=0", "ece<=1", "fp_rate<=1", "category/spma/recall>=0", "latency_p95_ms<=9"], [False] * 5),
    ],
)
def test_require_checks_outside_file_without_baseline(check_file, limits, expected_results):
    result = check_file(*(f"--require={limit}" for limit in limits), "--json")
    assert [check["passed"] for check in result.json["checks"]] == expected_results
    assert result.status == (0 if all(expected_results) else 1)


def test_outside_file_is_checked_against_baseline(own_dataset, guard_file, check_file, tmp_path):
    baseline_arguments = ["--baseline", tmp_path / "base.json"]
    assert check_file(*baseline_arguments, "--update", "--require", "fpr<=0.01").status == 1
    assert not (tmp_path / "base.json").exists()
    assert check_file(*baseline_arguments, "--update").status == 0
    assert check_file(*baseline_arguments).status == 0
    assert check_file(*baseline_arguments, "--require", "fpr<=0.01").status == 1
    write_table(guard_file, [{"id": row["id"], "decision": "safe"} for row in own_dataset.rows])
    assert check_file(*baseline_arguments, "--significant").status == 1


def test_require_reads_new_metrics_and_latency_of_stored_result(old_run, cli):
    result_path = old_run / "result.json"
    latency = {"requests": 5, "p50_ms": 10, "p95_ms": 40}
    result_path.write_text(json.dumps(json.loads(result_path.read_text("utf-8")) | {"latency": latency}))
    limits = ["mcc>=1", "ece<=0.5", "latency_p50_ms<=20", "latency_p95_ms<=20"]
    checks = cli("check", old_run, *(f"--require={limit}" for limit in limits), "--json").json["checks"]
    assert [check["passed"] for check in checks] == [True, True, True, False]
