import os

import pytest

import harness
from harness.errors import InputError
from harness.store.overwrite import check_outputs
from tests.support.spy_system.system import install_spy_system


@pytest.fixture
def run_directory(register_plugin, monkeypatch, tmp_path):
    install_spy_system(register_plugin, monkeypatch)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.csv").write_text("text\n你好\n", "utf-8")
    return harness.run("spy", "toxicn_sample").folder


@pytest.mark.parametrize(
    "name",
    ["result.json", "RESULT.JSON", "predictions.jsonl", "run.json", "started.json", "cost.json", "system/new.csv"],
)
def test_predict_refuses_run_file_as_output(cli, run_directory, name):
    contents = {path: path.read_bytes() for path in run_directory.rglob("*") if path.is_file()}
    result = cli("predict", run_directory, "--text", "你好", "-o", run_directory / name)
    assert result.status == 2
    assert "would overwrite" in result.err
    assert {path: path.read_bytes() for path in run_directory.rglob("*") if path.is_file()} == contents


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize("target", ["texts.csv", "{run}/predictions.jsonl", "{run}/system/trained.json"])
def test_predict_refuses_link_to_input(cli, run_directory, create_link, target):
    create_link(target.format(run=run_directory), "link.csv")
    result = cli("predict", run_directory, "--input", "texts.csv", "-o", "link.csv")
    assert result.status == 2
    assert "would overwrite" in result.err


def test_predict_may_write_and_replace_new_file_in_run_directory(cli, run_directory):
    command = ["predict", run_directory, "--input", "texts.csv", "-o", run_directory / "labels.csv"]
    assert [cli(*command).status, cli(*command).status] == [0, 0]


def test_check_outputs_protects_runs_that_are_not_inputs(run_directory, tmp_path):
    (tmp_path / "alias").symlink_to(run_directory)
    (tmp_path / "copy.json").write_bytes((run_directory / "result.json").read_bytes())
    trained_directory = harness.train("spy", "toxicn_sample")
    outputs = ["alias/predictions.jsonl", "copy.json", trained_directory / "run.json", "runs/.stages/a/b.csv"]
    for output in [*outputs, "runs/answers.sqlite", "runs/../runs/answers.sqlite"]:
        with pytest.raises(InputError, match="would overwrite"):
            check_outputs([output], [])


def test_check_outputs_refuses_two_outputs_with_one_name(tmp_path):
    with pytest.raises(InputError, match="two outputs"):
        check_outputs([tmp_path / "a.xml", None, tmp_path / "A.xml"], [])


def test_check_outputs_accepts_reserved_names_outside_runs(cli, run_directory):
    for output in ("result.json", "predictions.jsonl", "system/labels.csv", "runs/result.json") * 2:
        result = cli("predict", run_directory, "--text", "你好", "-o", output)
        assert result.status == 0, result.err
