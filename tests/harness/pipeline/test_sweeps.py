import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

import harness
from harness.errors import EngineError
from tests.support.english_posts import write_rows
from tests.support.spy_system.system import install_spy_system


@pytest.fixture
def spy(register_plugin, monkeypatch):
    return install_spy_system(register_plugin, monkeypatch)


@pytest.fixture
def posts(tmp_path):
    return write_rows(tmp_path / "posts.json")


@pytest.fixture
def run_sweep(cli, spy, posts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: cli("sweep", "--system", "spy", "--task", posts, *arguments)


def test_cells_share_trained_systems_and_finished_runs(run_sweep, spy):
    arguments = ("--grid", "depth=1,2", "--grid", "group=Age,non-hate", "--seed", 0, "--seed", 1, "--json")
    output = run_sweep(*arguments).json
    assert (output["split"], output["n"], output["seeds"]) == ("dev", 3, [0, 1])
    assert len({run for row in output["rows"] for run in row["runs"]}) == 8
    assert (len(spy.trainings), len(spy.predicted_inputs)) == (4, 24)
    repeated = run_sweep(*arguments)
    assert (repeated.json, repeated.err.count("Recipe cpu")) == (output, 1)
    assert (len(spy.trainings), len(spy.predicted_inputs)) == (4, 24)


@pytest.mark.parametrize("metric", ["score", "fpr"])
def test_rows_are_ranked_in_the_direction_of_the_metric(own_dataset, metric):
    result = harness.sweep("tfidf", own_dataset.file, grid={"threshold": [0.0, 0.5]}, metric=metric)
    best, worst = result.rows
    assert [(row.rank, row.overrides["threshold"]) for row in result.rows] == [(1, 0.5), (2, 0.0)]
    assert [row.value for row in result.rows] == [harness.load_run(row.runs[0]).metrics[metric] for row in result.rows]
    assert worst.difference == pytest.approx(worst.value - best.value)
    assert (best.p_value, 0 < worst.p_value <= 1) == (None, True)


def test_best_settings_paste_into_run_and_reuse_the_sweep(cli, posts):
    common = ("--system", "tfidf", "--task", posts, "--folds", 2)
    output = cli("sweep", *common, "--grid", "strength=0.00001,10").out
    (best_line,) = (line for line in output.splitlines() if line.startswith("Best: "))
    result = cli("run", *common, *shlex.split(best_line)[1:], "--json")
    assert "already finished" in result.err
    assert f"{result.json['metrics']['score']:.4f}" in output


def test_variants_name_their_runs_and_stay_text_in_the_plot(run_sweep):
    Path("ablation.yaml").write_text("variants:\n  full:\n  <b>&deep: {depth: 3}\n  '2': {depth: 2}\n")
    output = run_sweep("--variants", "ablation.yaml", "--set", "depth=5", "-o", "plot.svg", "--json").json
    expected_depths = {"full": 5, "<b>&deep": 3, "2": 2}
    results = [harness.load_run(row["runs"][0]).result for row in output["rows"]]
    assert {result.name: result.settings["depth"] for result in results} == expected_depths
    assert [row["rank"] for row in output["rows"]] == [1, 1, 1]
    assert expected_depths.keys() <= set(ElementTree.parse(output["plot"]).getroot().itertext())


def test_incomplete_cells_are_unranked_and_resume(run_sweep, spy):
    spy.errors_by_id["2"] = EngineError("connection lost")
    failed = run_sweep("--grid", "depth=1,2", "--json")
    assert (failed.status, [row["rank"] for row in failed.json["rows"]], failed.json["plot"]) == (3, [None, None], None)
    assert "Incomplete" in run_sweep("--grid", "depth=1,2").out
    spy.errors_by_id.clear()
    assert (run_sweep("--grid", "depth=1,2").status, len(spy.trainings)) == (0, 2)


def test_dry_run_lists_the_cells_and_trains_nothing(run_sweep, spy):
    result = run_sweep("--grid", "depth=1,2", "--folds", 3, "--dry-run")
    assert (result.status, spy.trainings, Path("runs").exists()) == (0, [], False)
    assert "--set depth=2" in result.out
    assert "at most 6 systems" in result.out


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("", "needs --grid"),
        ("--grid depth=1,deep", "cell depth=deep"),
        ("--grid dept=1,2", "depth"),
        ("--grid depth=", "0 values"),
        ("--grid depth=1,1", "depth=1 is given twice"),
        ("--grid depth=1 --grid depth=2", "given twice"),
        ("--grid depth=1 --set depth=2", "no effect"),
        ("--grid depth=1 --split test", "only on dev"),
        ("--grid depth=1 --split test --folds 2", "Drop --split"),
        ("--grid depth=1 --seed 1 --seed 1", "given twice"),
        ("--grid depth=1 --metric scor", "unknown metric"),
        ("--grid depth=1 -o posts.json", ".svg"),
        ("--variants boolean.yaml", "variant 1 as the value False"),
        ("--variants missing", "unknown sweep"),
        ("--variants ablation.yaml", "cell broken"),
        ("--variants ablation.yaml --grid depth=1", "both set depth"),
        (" ".join(f"--grid {key}={','.join('0123456789')}" for key in "abcd"), "over the limit"),
    ],
)
def test_invalid_sweep_is_refused_before_training(run_sweep, spy, arguments, expected_message):
    Path("ablation.yaml").write_text("variants: {valid: {depth: 2}, broken: {width: 1}}")
    Path("boolean.yaml").write_text("variants: {off: {depth: 2}}")
    result = run_sweep(*arguments.split())
    assert (result.status, spy.trainings) == (2, [])
    assert expected_message in result.err
