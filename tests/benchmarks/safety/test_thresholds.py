from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import harness
from benchmarks.safety.scoring.thresholds import compute_metrics_at_threshold, select_threshold
from harness.errors import InputError


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 10)), min_size=2, max_size=30))
def test_select_threshold_matches_exhaustive_search(rows):
    gold = np.array([unsafe for unsafe, _ in rows], float)
    probabilities = np.array([tenths / 10 for _, tenths in rows])
    assume(0 < gold.sum() < len(gold) - 2)
    sweep = [compute_metrics_at_threshold(threshold, gold, probabilities) for threshold in np.unique(probabilities)]
    best_f1_metrics, fpr_metrics = (
        compute_metrics_at_threshold(select_threshold(rule, gold, probabilities), gold, probabilities)
        for rule in ("best_f1", "fpr:0.25")
    )
    assert best_f1_metrics["score"] == max(metrics["score"] for metrics in sweep)
    safe_count = len(gold) - gold.sum()
    allowed = [metrics for metrics in sweep if round(metrics["fpr"] * safe_count) + 1 <= 0.25 * (safe_count + 1)]
    assert fpr_metrics["fpr"] < 0.25
    assert fpr_metrics["recall"] == max((metrics["recall"] for metrics in allowed), default=0)
    recalls = [metrics["recall"] for metrics in sweep]
    assert recalls == sorted(recalls, reverse=True)


@pytest.mark.parametrize(
    ("rate", "cluster_count", "cluster_size"), [(0.01, 99, 1), (0.01, 100, 1), (0.01, 250, 1), (0.05, 30, 6)]
)
def test_fpr_rule_holds_on_average_for_new_data(rate, cluster_count, cluster_size):
    rng, clusters = (
        np.random.default_rng(0),
        [str(index // cluster_size) for index in range(cluster_count * cluster_size)],
    )
    thresholds = [
        select_threshold(
            f"fpr:{rate}", np.zeros(len(clusters)), rng.random(cluster_count).repeat(cluster_size), clusters
        )
        for _ in range(1500)
    ]
    # P(unsafe) of a safe example is uniform, so the true rate is 1 − threshold. 1.08 allows three standard errors.
    assert 0.5 * rate < 1 - np.mean(thresholds) < 1.08 * rate


@pytest.mark.parametrize(
    ("rule", "clusters", "expected_message"),
    [
        ("fpr:0.01", None, "at least 99 safe dev rows, and dev has 98"),
        ("fpr:0.02", [str(index // 7) for index in range(98)], "at least 343 safe dev rows"),
        ("fpr:0", None, "rate above 0"),
    ],
)
def test_fpr_rule_is_refused_with_required_row_count(rule, clusters, expected_message):
    with pytest.raises(InputError, match=expected_message):
        select_threshold(rule, np.zeros(98), np.linspace(0, 1, 98), clusters)


def test_thresholds_command_lists_default_rates_that_dev_cannot_support(own_dataset, cli):
    run = harness.run("tfidf", own_dataset.file, taxonomy=own_dataset.taxonomy)
    output = cli("thresholds", run.folder, "--json").json
    assert (list(output["chosen"]), list(output["refused"])) == (["best_f1"], ["fpr:0.01", "fpr:0.05"])
    assert "at least 19 safe dev rows" in cli("thresholds", run.folder).out
    assert "fpr:0.25" in cli("thresholds", run.folder, "--fpr", 0.25, "--json").json["chosen"]
    for arguments, expected_message in (
        (["--fpr", 0.01], "at least 99 safe dev rows"),
        (["--split", "dev"], "split=test"),
        (["--field", "label"], "--field"),
    ):
        result = cli("thresholds", run.folder, *arguments)
        assert result.status == 2
        assert expected_message in result.err


def test_commands_do_not_overwrite_their_inputs(own_dataset, cli, tmp_path):
    plot_path, dataset_path = tmp_path / "plot.svg", tmp_path / "raw.jsonl"
    plot_path.symlink_to(own_dataset.file)
    dataset_path.write_text("{}")
    for arguments in (
        ["thresholds", tmp_path / "guard.csv", *own_dataset.arguments, "-o", plot_path],
        ["synth", "--settings", dataset_path, "-o", tmp_path],
    ):
        result = cli(*arguments)
        assert result.status == 2
        assert "would overwrite the input" in result.err


def test_thresholds_command_selects_on_dev_and_applies_to_test(real_data, cli, tmp_path):
    run, plot_path = harness.run("tfidf", "ru_safety"), tmp_path / "plot.svg"
    selected_row = cli("thresholds", run.folder, "--fpr", 0.05, "-o", plot_path, "--json").json["chosen"]["fpr:0.05"]
    assert len(ElementTree.parse(plot_path).findall("{*}polyline")) == 2

    dev_run, test_run = (
        harness.run(task="ru_safety", from_run=run.folder, split=split, overrides={"threshold": "fpr:0.05"})
        for split in ("dev", "test")
    )
    assert 0.04 < dev_run.metrics["fpr"] <= 0.05
    assert test_run.metrics["fpr"] == selected_row["fpr"]
    assert test_run.metrics["recall"] == selected_row["recall"]


def test_thresholds_command_rejects_test_run_as_dev(own_dataset, cli):
    run = harness.run("tfidf", own_dataset.file, taxonomy=own_dataset.taxonomy)
    result = cli("thresholds", run.folder, "--dev", run.folder)
    assert result.status == 2
    assert "chosen on dev" in result.err
