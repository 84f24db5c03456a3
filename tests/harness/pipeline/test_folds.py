import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import harness
from benchmarks.safety.guard import load_dev_probabilities
from harness.data.sources import DataDirectory
from harness.data.splits import FOLDS_SPLIT, assign_folds
from harness.errors import EngineError
from harness.pipeline.folds import build_folds
from harness.registry import open_task
from harness.store.run_start import read_run_start
from harness.store.trained_system import TrainedSystem
from tests.support.english_posts import build_rows, select_rows, write_rows
from tests.support.spy_system.system import install_spy_system


@pytest.fixture
def spy(register_plugin, monkeypatch):
    return install_spy_system(register_plugin, monkeypatch)


@pytest.fixture
def posts(tmp_path):
    return write_rows(tmp_path / "posts.json")


def list_learned_texts(training):
    return {example.input.text for example in (*training.examples, *training.dev)}


@settings(max_examples=50)
@given(st.lists(st.tuples(st.sampled_from("abcdefghij"), st.booleans()), min_size=1), st.integers(2, 5))
def test_assignment_keeps_clusters_whole_and_fills_every_fold(rows, fold_count):
    clusters, strata = zip(*rows, strict=True)
    fold_indices = assign_folds(clusters, strata, fold_count)
    assert len(set(zip(clusters, fold_indices, strict=True))) == len(set(clusters))
    assert len(set(fold_indices)) == min(fold_count, len(set(clusters)))


def test_assignment_spreads_a_rare_stratum():
    strata = [index < 5 for index in range(100)]
    fold_indices = assign_folds([str(index) for index in range(100)], strata, 5)
    assert sorted(fold_indices[:5]) == [0, 1, 2, 3, 4]
    assert set(Counter(fold_indices).values()) == {20}


def test_each_example_is_predicted_once_by_a_system_that_never_saw_it(cli, spy, posts):
    output = cli("run", "--system", "spy", "--task", posts, "--folds", 3, "--json").json
    expected_ids = [str(row["id"]) for row in select_rows("train") + select_rows("dev")]
    assert (output["n"], output["split"], output["folds"], output["marks"]) == (36, "folds", 3, {})
    assert list(harness.load_run(output["run"]).predictions()) == expected_ids
    assert sorted(item.id for item in spy.predicted_inputs) == sorted(expected_ids)
    test_texts = {row["content"] for row in select_rows("test")}
    for training, fold in zip(spy.trainings, build_folds(open_task(posts, DataDirectory(), {}), 3), strict=True):
        fold_texts = [example.input.text for example in fold.examples]
        assert training.examples
        assert list_learned_texts(training) & {*fold_texts, *test_texts} == set()
        assert training.leaks.admit("extra", [*fold_texts, *test_texts], str) == []


def test_pooled_metrics_equal_the_score_of_the_pooled_predictions(posts, tmp_path):
    run = harness.run("tfidf", posts, folds=3)
    path = tmp_path / "pooled.txt"
    path.write_text("".join(f"{prediction.raw}\n" for prediction in run.predictions().values()))
    assert 0 < run.metrics["score"] == harness.score(path, posts, FOLDS_SPLIT).metrics["score"]
    assert sum(row["n"] for row in run.result.training["folds"]) == 36


def test_clusters_and_copies_stay_in_one_fold(tmp_path):
    rows = [row | {"cluster": f"thread {row['id'] // 3}"} for row in build_rows()]
    rows.append(rows[2] | {"id": 99, "cluster": "other", "split": "dev", "content": rows[2]["content"].upper()})
    folds = build_folds(open_task(write_rows(tmp_path / "posts.json", rows), DataDirectory(), {}), 4)
    fold_by_id = {int(example.input.id): index for index, fold in enumerate(folds) for example in fold.examples}
    assignments = {(row["cluster"], fold_by_id[row["id"]]) for row in rows if row["split"] != "test"}
    assert len(assignments) == len(dict(assignments))
    assert fold_by_id[99] == fold_by_id[3]


def test_sources_with_the_same_ids_are_pooled_without_loss(spy, tmp_path):
    rows = select_rows("train", ("content", "output"))
    write_rows(tmp_path / "train.json", rows[::2])
    write_rows(tmp_path / "dev.json", rows[1::2])
    (tmp_path / "task.yaml").write_text("sources: {train: train.json, dev: dev.json}")
    run = harness.run("spy", tmp_path / "task.yaml", folds=2)
    assert (run.result.n, len(run.predictions()), run.result.leakage.overlap) == (len(rows), len(rows), 0)
    assert {"train-1", "dev-1"} <= run.predictions().keys()


def test_test_labels_do_not_affect_the_run(spy, posts):
    first_run = harness.run("spy", posts, folds=2)
    other_label = {"output": "NULL | Honestly | non-hate | non-hate [END]"}
    write_rows(posts, [row | other_label if row["split"] == "test" else row for row in build_rows()])
    assert harness.run("spy", posts, folds=2) == first_run
    assert len(spy.trainings) == 2


def test_guard_selects_its_threshold_outside_the_predicted_fold(own_dataset):
    run = harness.run("tfidf", own_dataset.file, folds=2, overrides={"threshold": "best_f1"})
    task = open_task(own_dataset.file, DataDirectory(), {})
    for number, fold in enumerate(build_folds(task, 2), 1):
        fold_ids = {example.input.id for example in fold.examples}
        expected_labels = [item.gold.unsafe for item in task.get_examples("dev") if item.input.id not in fold_ids]
        labels, _, _ = load_dev_probabilities(run.folder / "folds" / str(number) / "system")
        assert labels.tolist() == expected_labels
        assert 0 < len(labels) < len(task.get_examples("dev"))


def test_overlap_in_a_later_fold_marks_the_run_as_leaked(cli, spy, posts, monkeypatch):
    overlap_counts = iter([0, 2, 1])
    monkeypatch.setattr(TrainedSystem, "count_overlap", lambda self, texts: next(overlap_counts))
    result = cli("run", "--system", "spy", "--task", posts, "--folds", 3, "--json")
    assert (result.status, result.json["leakage"]["overlap"], list(result.json["marks"])) == (1, 3, ["leaked"])


def test_failed_fold_resumes_without_training_again(cli, spy, posts):
    arguments = ("run", "--system", "spy", "--task", posts, "--folds", 3, "--json")
    spy.errors_by_id["3"] = EngineError("connection lost")
    failed = cli(*arguments)
    assert (failed.status, failed.json["metrics"]) == (3, {})
    spy.errors_by_id.clear()
    resumed = cli(*arguments)
    assert (resumed.status, resumed.json["run"]) == (0, failed.json["run"])
    assert (len(spy.trainings), len(spy.predicted_inputs)) == (3, 36)
    Path(resumed.json["run"], "predictions.jsonl").unlink()
    assert cli(*arguments).json["metrics"] == resumed.json["metrics"]
    assert (len(harness.load_run(resumed.json["run"]).predictions()), len(spy.predicted_inputs)) == (36, 36)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--folds", 1), "at least 2"),
        (("--folds", 0), "at least 2"),
        (("--folds", 1000), "clusters in train and dev"),
        (("--folds", 2, "--split", "test"), "Drop --split"),
        (("--folds", 2, "--limit", 5), "--limit"),
        (("--folds", 2, "--latency", 5), "--latency"),
        (("--split", "folds"), "Use --folds K"),
        (("--name", " "), "one line"),
        (("--name", "a\nb"), "one line"),
    ],
)
def test_invalid_options_are_refused_before_training(cli, spy, posts, arguments, expected_message):
    result = cli("run", "--system", "spy", "--task", posts, *arguments)
    assert (result.status, spy.trainings) == (2, [])
    assert expected_message in result.err


def test_name_is_outside_the_identity_and_is_kept_until_replaced(spy, posts):
    runs = [harness.run("spy", posts, name=name) for name in (None, "first", None, "second")]
    assert [run.result.name for run in runs] == [None, "first", "first", "second"]
    (directory,) = {run.folder for run in runs}
    assert json.loads((directory / "result.json").read_text())["name"] == read_run_start(directory).name == "second"
    assert len(spy.predicted_inputs) == runs[0].result.n
