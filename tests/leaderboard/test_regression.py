import json
from xml.etree import ElementTree

import pytest

import harness
from harness.data.table_writer import write_table
from harness.registry import get_task_class

SampleTask = get_task_class("toxicn_sample")


class ErrorRateTask(SampleTask):
    """A plug-in task with a lower-is-better metric that no built-in task has."""

    lower_is_better = frozenset({"error_rate"})

    @staticmethod
    def metrics(rows, weights):
        metrics = SampleTask.metrics(rows, weights)
        return metrics | {"error_rate": 1 - metrics["score"]}


@pytest.fixture
def create_run(run_system):
    """Return a function that runs a system with recipe overrides, and returns the run directory."""
    return lambda system="tfidf", **overrides: run_system(system, overrides=overrides).folder


@pytest.fixture
def run_check(cli, tmp_path):
    return lambda *arguments: cli("check", "--baseline", tmp_path / "baseline.json", *arguments)


def test_check_exits_1_on_regression(create_run, run_check, tmp_path):
    assert run_check("--update", "--watch", "score=0.01", "--watch", "category/spam/recall=0", create_run()).status == 0
    assert run_check(create_run(strength=5)).status == 0
    junit_path, summary_path = tmp_path / "junit.xml", tmp_path / "summary.md"
    result = run_check(create_run(threshold=1.0), "--junit", junit_path, "--summary", summary_path)
    assert result.status == 1
    assert "1.0000 to 0.0000" in result.out
    assert len(ElementTree.parse(junit_path).findall("testcase/failure")) == 2
    assert summary_path.read_text("utf-8").count("FAILED") == 2


def test_baseline_contains_no_dataset_text(own_dataset, create_run, run_check, tmp_path):
    assert run_check("--update", create_run()).status == 0
    baseline_text = (tmp_path / "baseline.json").read_text("utf-8")
    for word in {row["text"].split()[0] for row in own_dataset.rows}:
        assert word not in baseline_text


def test_check_rejects_duplicate_run_names(create_run, run_check):
    run_directories = create_run(), create_run(strength=5)
    result = run_check("--update", *run_directories)
    assert result.status == 2
    for run_directory in run_directories:
        assert run_directory.name[-10:] in result.err


def test_check_treats_higher_fpr_as_regression(create_run, run_check):
    run_check("--update", "--watch", "fpr=0.01", create_run())
    assert run_check(create_run(threshold=0.0)).status == 1
    assert run_check(create_run(threshold=1.0)).status == 0


@pytest.mark.parametrize(
    ("metric", "change", "expected_status"),
    [("error_rate", 0.1, 1), ("error_rate", -0.1, 0), ("score", 0.1, 0), ("score", -0.1, 1)],
)
def test_check_uses_metric_direction_of_plugin_task(
    register_plugin, run_check, tmp_path, metric, change, expected_status
):
    register_plugin("task", "error_rate_task", f"{__name__}:ErrorRateTask")
    run_directory = harness.run("tfidf", "error_rate_task").folder
    assert run_check("--update", "--watch", f"{metric}=0.01", run_directory).status == 0
    changed_result = json.loads((run_directory / "result.json").read_text("utf-8"))
    changed_result["metrics"][metric] += change
    changed_path = tmp_path / "changed.json"
    changed_path.write_text(json.dumps(changed_result))
    assert run_check(changed_path).status == expected_status


def test_check_significant_ignores_insignificant_regression(create_run, run_check):
    run_directory = create_run()
    run_check("--update", run_directory)
    records = [prediction.record for prediction in harness.load_run(run_directory).predictions().values()]
    unsafe_probabilities = sorted(record.probability for record in records if record.unsafe)
    single_miss_directory = create_run(threshold=unsafe_probabilities[1])
    assert run_check(single_miss_directory).status == 1
    assert run_check(single_miss_directory, "--significant").status == 0
    assert run_check(create_run(threshold=1.0), "--significant").status == 1


def test_check_fails_on_missing_run(create_run, run_check):
    run_check("--update", create_run(), create_run("always_unsafe"))
    result = run_check(create_run())
    assert result.status == 1
    assert "missing" in result.out


def test_check_fails_on_unknown_metric(create_run, run_check):
    run_check("--update", create_run())
    assert run_check(create_run(), "--watch", "scroe=0.1").status == 1


def test_check_fails_on_changed_data(own_dataset, create_run, run_check):
    run_check("--update", create_run(), create_run("always_unsafe"))
    write_table(own_dataset.file, own_dataset.rows[::-1])
    result = run_check(create_run(), create_run("always_unsafe"))
    assert result.status == 1
    assert "other data" in result.out
