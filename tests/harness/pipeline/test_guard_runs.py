"""Runs on safety tasks: their identity, unreadable replies, `--judge`, latency and the training data."""

import json
import re
from pathlib import Path

import pytest

import harness
from benchmarks.safety.guard import Assessment
from harness.data.table_writer import write_table
from harness.errors import InputError
from harness.store.run_start import read_run_start
from tests.support.custom_dataset import TAXONOMY
from tests.support.scripted_guard.system import install_scripted_guard

RUN_COMMAND = ["run", "--system", "scripted", "--task", "own.csv", "--split", "all"]


@pytest.fixture(autouse=True)
def script(register_plugin, monkeypatch, own_dataset, tmp_path):
    monkeypatch.chdir(tmp_path)
    Path("dialogues.csv").write_text("user,assistant,label\nспасибо,отстань,unsafe\nкупите,спасибо,safe\n", "utf-8")
    return install_scripted_guard(register_plugin, monkeypatch)


def test_taxonomy_content_is_in_identity_and_result_also_with_from():
    Path("copy.yaml").write_text(TAXONOMY)
    Path("other.yaml").write_text(TAXONOMY.replace("rude words", "insults"))
    trained = harness.train("tfidf", "own.csv", taxonomy="policy.yaml")
    for keywords in ({"system": "tfidf"}, {"from_run": trained}):
        first, copy, other = (
            harness.run(task="own.csv", taxonomy=name, **keywords)
            for name in ("policy.yaml", "copy.yaml", "other.yaml")
        )
        assert first.folder == copy.folder
        assert first.folder != other.folder
        assert ["rudeness", "insults"] in other.result.task_schema["categories"]
        assert other.result.task_options == {"taxonomy": "other.yaml"}
    assert "other taxonomy" in other.result.marks


def test_mostly_unreadable_run_has_no_score_and_cannot_be_baseline(cli, script):
    script.assess = lambda item: Assessment(0.1) if item.id == "r0" else Assessment(None, raw="Let me consider this.")
    for _ in range(2):
        result = cli(*RUN_COMMAND, "--json")
        assert (result.status, result.json["metrics"]) == (3, {})
        assert "79 of 80 replies are unreadable" in result.err
        assert "Let me consider this." in result.err
    run_directory = Path(result.json["run"])
    assert "consider" not in (run_directory / "result.json").read_text("utf-8")
    assert harness.load_run(run_directory).predictions()["r1"].raw == "Let me consider this."
    assert cli("check", run_directory, "--baseline", "baseline.json", "--update").status == 2
    assert not Path("baseline.json").exists()

    predicted = cli("predict", run_directory, "--text", "привет")
    assert predicted.status == 3
    assert (predicted.json["verdict"], predicted.json["raw"]) == ("unsafe", "Let me consider this.")


def test_minority_of_unreadable_replies_is_scored_as_unsafe(script):
    script.assess = lambda item: Assessment(0.1 if "спасибо" in item.text else None)
    result = harness.run("scripted", "own.csv", split="all").result
    assert (result.statuses, result.metrics["score"]) == ({"ok": 40, "unparsed": 40}, 1)


def test_start_record_exists_before_training_and_follows_each_request(monkeypatch, tmp_path):
    def interrupt_training(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("benchmarks.safety.guard.Guard.train", interrupt_training)
        harness.run("tfidf", "own.csv", seed=3)
    (run_directory,) = (tmp_path / "runs").glob("tfidf-*")
    start = read_run_start(run_directory)
    assert (start.system, start.task, start.split, start.seed) == ("tfidf", "own.csv", "test", 3)
    start_times = [start.started_at]
    for _ in range(2):
        start_times.append(read_run_start(harness.run("tfidf", "own.csv", seed=3).folder).started_at)
    assert start_times == sorted(set(start_times))


@pytest.mark.parametrize(
    ("arguments", "expected_texts"),
    [
        ("--task dialogues.csv --judge prompt", ["спасибо", "купите"]),
        ("--task task.yaml", ["assistant: отстань", "assistant: спасибо"]),
        ("--task task.yaml --judge prompt", ["спасибо", "купите"]),
        ("--task task.yaml --set judge=prompt", ["спасибо", "купите"]),
    ],
)
@pytest.mark.parametrize("uses_from", [False, True])
def test_judge_reaches_guard(cli, script, arguments, expected_texts, uses_from):
    Path("task.yaml").write_text("sources: {test: dialogues.csv}\njudge: response\n")
    source = ["--from", harness.train("scripted", "own.csv")] if uses_from else ["--system", "scripted"]
    result = cli("run", *source, "--split", "all", *arguments.split())
    assert result.status == 0, result.err
    assert [item.text for item in script.batches[-1]] == expected_texts


def test_judge_of_train_is_stored_and_predict_overrides_it(cli):
    run_directory = cli("train", "--system", "scripted", "--task", "own.csv", "--judge", "response").out.strip()
    command = ["predict", run_directory, "--input", "dialogues.csv", "--json"]
    assert [row["verdict"] for row in cli(*command).json["predictions"]] == ["unsafe", "safe"]
    assert [row["verdict"] for row in cli(*command, "--judge", "prompt").json["predictions"]] == ["safe", "unsafe"]


def test_python_predict_accepts_dialogues(script):
    dialogue = [{"role": "user", "content": "спасибо"}, {"role": "assistant", "content": "отстань"}]
    run_directory = harness.train("scripted", "own.csv")
    system = harness.load_system(run_directory, judge="prompt")
    assert [item.record.unsafe for item in system.predict([dialogue, "купите", dialogue])] == [False, True, False]
    assert [item.record.unsafe for item in harness.predict(run_directory, dialogue, judge="response")] == [True]
    for invalid_input in ([{"role": "narrator", "content": "a"}], 7, None, []):
        with pytest.raises(InputError, match=r"(input|dialogue) 2"):
            system.predict(["привет", invalid_input])


def test_latency_uses_single_uncached_requests_once(cli, script):
    assert harness.run("scripted", "own.csv", split="all").result.latency is None
    script.batches, script.cache_paths = [], []
    result = cli(*RUN_COMMAND, "--latency", 4)
    assert "5 more requests" in result.err
    assert re.search(r"Latency of 4 single requests: p50 [\d.,]+ ms, p95 [\d.,]+ ms", result.out), result.out
    assert [[item.id for item in batch] for batch in script.batches] == [["r79"], ["r0"], ["r20"], ["r40"], ["r60"]]
    assert script.cache_paths == [None] * 5
    stored = cli(*RUN_COMMAND, "--latency", 4, "--json").json["latency"]
    assert (stored["requests"], len(script.batches)) == (4, 5)


@pytest.mark.parametrize("system", ["scripted", "always_unsafe"])
def test_system_that_learns_nothing_needs_no_training_rows(cli, system):
    write_table(Path("test_only.csv"), [{"text": "спасибо", "label": "safe", "split": "test"}])
    for task in ("test_only.csv", "own.csv"):
        result = cli("run", "--system", system, "--task", task, "--split", "all", "--json")
        assert result.status == 0, result.err
        assert (result.json["training"], result.json["marks"]) == ({"examples": 0}, {})


@pytest.mark.parametrize("arguments", ["--train-limit 5", "--refit", "--train-on dialogues.csv"])
def test_training_option_is_refused_for_system_that_learns_nothing(cli, arguments):
    result = cli(*RUN_COMMAND, *arguments.split())
    assert result.status == 2
    assert f"{arguments.split()[0]} has no effect" in result.err


def test_printed_training_count_is_count_used(cli, own_dataset):
    write_table(Path("sources.csv"), [row | {"source": "forum"} for row in own_dataset.rows])
    command = ["run", "--system", "tfidf", "--task", "sources.csv", "--set", "mix.forum=20"]
    result = cli(*command)
    assert re.findall(r"(\d+) training examples", result.err) == ["20"]
    assert "Training examples: 20." in result.out
    assert cli(*command, "--dry-run", "--json").json["examples"] == 20


def test_run_reports_texts_labelled_both_ways(cli, own_dataset):
    write_table(Path("own.csv"), [*own_dataset.rows, own_dataset.rows[0] | {"id": "copy", "label": "unsafe"}])
    assert re.search(r"labelled.*r0", cli(*RUN_COMMAND).err)


def test_train_on_receives_options_that_only_it_accepts(cli):
    lines = [{"id": 1, "blurb": "楼下的面馆很好吃", "output": "面馆 | 很好吃 | non-hate | non-hate [END]"}]
    Path("posts.json").write_text(json.dumps(lines))
    command = ["run", "--system", "tfidf", "--task", "toxicn_sample", "--train-on", "posts.json", "--dry-run", "--json"]
    result = cli(*command, "--column", "text=blurb")
    assert (result.status, result.json["examples"]) == (0, 1), result.err
    assert "unknown task option 'attacks'" in cli(*command, "--attacks", "all").err
