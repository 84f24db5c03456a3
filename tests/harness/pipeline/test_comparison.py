import shutil

import pytest

import harness
from harness.data.table_writer import write_table
from harness.errors import InputError


def test_compare_accepts_run_and_prediction_file(cli, tmp_path):
    run = harness.run("tfidf", "toxicn_sample")
    prediction_path = tmp_path / "a.txt"
    prediction_path.write_text("新来的同事 | 做事很细心 | non-hate | non-hate [END]\n" + "无\n" * 11, "utf-8")
    comparison = cli("compare", run.folder / "result.json", prediction_path, "--json").json
    assert comparison["difference"] == pytest.approx(run.metrics["score"] - 2 / 26)
    assert comparison["b_better"] == ["3"]
    assert "A − B" in cli("compare", run.folder, prediction_path).out


def test_compare_rejects_runs_on_different_examples():
    run_directories = [harness.run("tfidf", "toxicn_sample", limit=limit).folder for limit in (5, 6)]
    with pytest.raises(InputError, match="different examples"):
        harness.compare(*run_directories)


@pytest.mark.parametrize("metric", ["score", "fpr"])
def test_compare_names_better_side_by_metric_direction(own_dataset, cli, metric):
    accurate, always_unsafe = (
        harness.run(system, own_dataset.file, taxonomy=own_dataset.taxonomy).folder
        for system in ("tfidf", "always_unsafe")
    )
    assert "A is better." in cli("compare", accurate, always_unsafe, "--metric", metric).out
    assert "B is better." in cli("compare", always_unsafe, accurate, "--metric", metric).out


def test_one_cluster_is_not_significant(tmp_path):
    labels = ["unsafe", "safe"] * 10
    rows = [
        {"id": index, "text": f"message {index}", "label": label, "split": "test", "cluster": "shop"}
        for index, label in enumerate(labels)
    ]
    write_table(tmp_path / "gold.csv", rows)
    for name, verdicts in (("a.csv", labels), ("b.csv", labels[::-1])):
        write_table(tmp_path / name, [{"id": index, "verdict": verdict} for index, verdict in enumerate(verdicts)])
    comparison = harness.compare(tmp_path / "a.csv", tmp_path / "b.csv", tmp_path / "gold.csv")
    assert (comparison.difference, comparison.p_value) == (1, 1)
    assert comparison.interval[0] < 0


def test_compare_rejects_file_option_for_two_runs():
    run_directory = harness.run("tfidf", "toxicn_sample").folder
    with pytest.raises(InputError, match="--id-field key applies only to a prediction file"):
        harness.compare(run_directory, run_directory, id_field="key")


@pytest.fixture
def run_seeds(own_dataset):
    """Return a function that runs a system with the seeds 0 and 1, and returns the run directories."""
    return lambda system, **options: [
        harness.run(system, own_dataset.file, taxonomy=own_dataset.taxonomy, seed=seed, **options).folder
        for seed in (0, 1)
    ]


def test_seed_group_is_given_by_name_list_or_directory(run_seeds, cli, tmp_path):
    linear_runs, constant_runs = run_seeds("tfidf", name="linear"), run_seeds("always_unsafe", name="constant")
    for run_directory in linear_runs:
        shutil.copytree(run_directory, tmp_path / "seeds" / run_directory.name)
    expected = harness.compare(linear_runs, constant_runs)
    assert (expected.a.seeds, expected.b.seeds, expected.b.spread) == (2, 2, 0)
    run_ids = ",".join(path.name.rpartition("-")[2] for path in linear_runs)
    for source in ("linear", ",".join(map(str, linear_runs)), run_ids, tmp_path / "seeds"):
        comparison = cli("compare", source, "constant", "--json").json
        assert (comparison["difference"], comparison["p_value"]) == (expected.difference, expected.p_value), source
        assert comparison["a"]["seeds"] == 2


def test_name_on_two_splits_needs_split(run_seeds):
    for split in ("dev", "test"):
        run_seeds("always_unsafe", name="constant", split=split)
    with pytest.raises(InputError, match="Select one with --task and --split"):
        harness.compare("constant", "constant")
    assert harness.compare("constant", "constant", split="dev").split == "dev"


def test_invalid_seed_group_is_refused(run_seeds, tmp_path):
    first, second = run_seeds("always_unsafe", name="constant")
    for source, expected_message in (
        ([first, run_seeds("tfidf")[1]], "is not a group of seeds"),
        ([first, first], "lists a path twice"),
        ([first, shutil.copytree(first, tmp_path / "copy")], "has seed=0 twice"),
        ([], "empty sequence"),
        ("constnt", "Did you mean 'constant'"),
    ):
        with pytest.raises(InputError, match=expected_message):
            harness.compare(source, second)


def test_seed_noise_makes_mean_difference_insignificant(own_dataset, tmp_path):
    paths = {error_count: tmp_path / f"{error_count}.csv" for error_count in (0, 1, 2, 20, 60)}
    for error_count, path in paths.items():
        flags = [(row["label"] == "unsafe") != (index < error_count) for index, row in enumerate(own_dataset.rows)]
        write_table(
            path, [{"id": row["id"], "verdict": flag} for row, flag in zip(own_dataset.rows, flags, strict=True)]
        )
    single, grouped = (
        harness.compare(a, b, own_dataset.file, "all", metric="category/spam/recall")
        for a, b in ((paths[0], paths[60]), ([paths[0], paths[1]], [paths[2], paths[20], paths[60]]))
    )
    assert single.p_value < 0.01
    assert grouped.difference == pytest.approx((1 + 5 + 15) / 3 / 20)
    assert grouped.p_value > 0.2
    assert grouped.interval[0] < 0
