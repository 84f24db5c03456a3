"""Listing, showing, deleting and pruning runs."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import harness
from harness.errors import InputError
from harness.store.result import get_runs_directory
from harness.util.files import lock_directory
from tests.support.spy_system.system import SpySystem, install_spy_system

STORED_RUNS = Path(__file__).parents[2] / "integration" / "stored" / "format_1" / "trained"
TASK = "toxicn_sample"
TEACHER = {"teacher": {"name": "fake"}}


@pytest.fixture
def spy(register_plugin, monkeypatch, fake_engine):
    return install_spy_system(register_plugin, monkeypatch)


@pytest.fixture
def runs_directory():
    return get_runs_directory(None)


def run_spy(name=None, **overrides):
    return harness.run("spy", TASK, name=name, overrides=TEACHER | overrides)


def list_stage_names(runs_directory):
    return sorted(path.name.partition("-")[0] + path.suffix for path in runs_directory.glob(".stages/[!.]*"))


def measure_distinct_files(directory):
    return sum({path.stat().st_ino: path.stat().st_size for path in directory.rglob("*") if path.is_file()}.values())


def interrupt_training(monkeypatch):
    def train_until_interrupted(self, training):
        training.stage("teacher", "finished", self._build_teacher_stage)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SpySystem, "train", train_until_interrupted)
        run_spy("interrupted", depth=9)


def test_list_reports_states_and_counts_hard_links_once(spy, runs_directory, monkeypatch, cli):
    run_spy("finished")
    harness.train("spy", TASK, overrides=TEACHER)
    interrupt_training(monkeypatch)
    with lock_directory(run_spy("locked", group="Region").folder):
        listing = cli("runs", "list", "--json").json
    states = {run["name"]: run["state"] for run in listing["runs"]}
    assert states == {"finished": "finished", None: "trained", "interrupted": "unfinished", "locked": "running"}
    assert listing["total_bytes"] == measure_distinct_files(runs_directory)
    assert listing["total_bytes"] < sum(run["size_bytes"] for run in listing["runs"])
    assert "interrupted" in cli("runs", "list").out


def test_a_run_is_addressed_by_directory_name_or_identity_prefix(spy, runs_directory):
    run = run_spy("first")
    for reference in (run.folder, run.folder.name, "first", run.result.identity[:6], run.result.identity):
        assert harness.show_run(reference).directory == run.folder
    run_spy("first", depth=2)
    with pytest.raises(InputError, match="'first' matches 2 runs"):
        harness.delete_runs("first")
    for reference in ("", run.result.identity[:1], runs_directory):
        with pytest.raises(InputError, match="is not a run directory"):
            harness.delete_runs([run.folder, reference])
    assert len(harness.list_runs().runs) == 2


def test_delete_frees_a_stage_with_its_last_user(spy, runs_directory, cli):
    run_spy("a"), run_spy("same system", group="Region"), run_spy("same teacher", depth=2)
    expected_stages = {"a": ["system", "system", "teacher"], "same system": ["system", "teacher"], "same teacher": []}
    for name, stages in expected_stages.items():
        size_before = measure_distinct_files(runs_directory)
        planned = cli("runs", "delete", name, "--dry-run", "--json").json
        assert measure_distinct_files(runs_directory) == size_before
        deletion = cli("runs", "delete", name, "--json").json
        assert deletion == planned | {"dry_run": False}
        assert deletion["freed_bytes"] == size_before - measure_distinct_files(runs_directory)
        assert list_stage_names(runs_directory) == stages
    assert list(runs_directory.glob("[!.]*")) == []


def test_a_format_1_run_keeps_and_frees_its_stages(runs_directory):
    for name in ("first", "second"):
        shutil.copytree(STORED_RUNS / "basic_sft", runs_directory / name)
    for name, source in (("system", "system"), ("model", "system/model")):
        shutil.copytree(STORED_RUNS / "basic_sft" / source, runs_directory / ".stages" / f"{name}-{'0' * 16}")
    assert harness.prune_runs(unfinished=True).stages == []
    assert harness.delete_runs("first").stages == []
    assert len(harness.delete_runs("second").stages) == 2


def test_delete_keeps_response_caches_and_other_files(spy, runs_directory, cli):
    run_directory = harness.run("spy", TASK, folds=2).folder
    kept_paths = [runs_directory / "answers.sqlite", run_directory / "answers.sqlite", run_directory / "notes.txt"]
    kept_paths.append(run_directory / "folds" / "1" / "answers.sqlite")
    for path in kept_paths:
        path.write_text("kept")
    assert harness.prune_runs().stages == []
    assert "is one fold of a run" in cli("runs", "delete", run_directory / "folds" / "1").err
    assert "notes.txt: it is not a file of the run" in cli("runs", "delete", run_directory).out
    remaining = [path for path in runs_directory.rglob("*") if path.is_file() and ".locks" not in path.parts]
    assert sorted(remaining) == sorted(kept_paths)


def test_foreign_directories_are_never_deleted(runs_directory):
    paths = [runs_directory / "other" / name for name in ("result.json", "run.json", "system/weights.bin")]
    paths.append(runs_directory / ".stages" / "notes" / "todo.txt")
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"format": 1, "identity": "abcdef"}))
    with pytest.raises(InputError, match="is not a run directory"):
        harness.delete_runs(runs_directory / "other")
    harness.prune_runs(unfinished=True)
    assert [path for path in paths if not path.exists()] == []


def test_locked_runs_and_stages_are_kept(spy, runs_directory):
    locked_run, other_run = run_spy(), run_spy(group="Region")
    with lock_directory(locked_run.folder), pytest.raises(InputError, match="another process is using"):
        harness.delete_runs([other_run.folder, locked_run.folder])
    assert len(harness.list_runs().runs) == 2
    (stage,) = runs_directory.glob(".stages/teacher-*")
    with lock_directory(stage):
        assert list(harness.delete_runs([locked_run.folder, other_run.folder]).kept) == [stage]
    assert harness.prune_runs().stages == [stage]


def test_prune_deletes_resumable_work_only_on_request(spy, runs_directory, monkeypatch):
    shutil.rmtree(run_spy(depth=2).folder)
    finished_run = harness.run("spy", TASK)
    interrupt_training(monkeypatch)
    assert len(harness.prune_runs().stages) == 2
    assert list_stage_names(runs_directory) == ["system", "system.part", "teacher"]
    (partial_stage,) = runs_directory.glob(".stages/*.part")
    with lock_directory(partial_stage.with_suffix("")), lock_directory(harness.show_run("interrupted").directory):
        deletion = harness.prune_runs(unfinished=True)
    assert (deletion.runs, deletion.stages) == ([], [])
    harness.prune_runs(unfinished=True)
    assert list_stage_names(runs_directory) == ["system"]
    assert [run.directory for run in harness.list_runs().runs] == [finished_run.folder]


def test_show_prints_and_plots_the_curves_of_a_stored_run(cli, tmp_path):
    run_directory = STORED_RUNS / "dca_sft_rl"
    curves = cli("runs", "show", run_directory, "--json").json["curves"]
    assert list(curves) == ["classifier_0", "extractor_rl", "extractor_sft"]
    log = json.loads((run_directory / "system/extractor_sft/log.json").read_text())
    assert [point["loss"] for point in curves["extractor_sft"]] == [entry["loss"] for entry in log]
    assert f"{log[-1]['loss']:.4f}" in cli("runs", "show", run_directory, "-o", tmp_path / "loss.svg").out
    assert len(ElementTree.parse(tmp_path / "loss.svg").findall("{*}polyline")) == len(curves)
    assert "no training curve" in cli("runs", "show", STORED_RUNS / "tfidf_safety", "-o", tmp_path / "a.svg").err
