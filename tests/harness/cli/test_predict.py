from pathlib import Path

import pytest

import harness
from harness.data.table_reader import read_table
from harness.data.table_writer import write_table
from tests.support.scripted_guard.system import install_scripted_guard


@pytest.fixture
def guard_run(register_plugin, monkeypatch, own_dataset, tmp_path):
    install_scripted_guard(register_plugin, monkeypatch)
    monkeypatch.chdir(tmp_path)
    return harness.train("scripted", "own.csv", overrides={"threshold": 0.7})


def read_rows(path):
    table = read_table(Path(path), ("id",))
    return [table.restore_row(row) for row in table.rows]


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".xlsx"])
def test_output_keeps_input_columns_and_still_scores(cli, guard_run, own_dataset, suffix):
    extra = {"Verdict": "pending", "input_Verdict": "a", "status": "error", "score": "17", "pred": "x", "Заметка": "=1"}
    write_table(Path("texts.csv"), [row | extra for row in reversed(own_dataset.rows)])
    result = cli("predict", guard_run, "--input", "texts.csv", "-o", f"out{suffix}")
    assert result.status == 0, result.err
    assert "Threshold: 0.7." in result.err
    row, source_row = read_rows(f"out{suffix}")[0], own_dataset.rows[-1]
    expected = {
        "id": source_row["id"],
        "verdict": "unsafe",
        "status": "ok",
        "threshold": "0.7",
        "text": source_row["text"],
        "label": "unsafe",
        "input_category": "rudeness",
        "input_input_Verdict": "pending",
        "input_Verdict": "a",
        "input_status": "error",
        "score": "17",
        "Заметка": "=1",
    }
    assert {column: str(row[column]) for column in expected} == expected
    metrics = harness.score(f"out{suffix}", "own.csv", "all").metrics
    assert (metrics["score"], metrics["auroc"]) == (1, 1)


def test_quadruple_output_scores_with_input_column_named_output(cli, tmp_path):
    run = harness.run("tfidf", "toxicn_sample")
    assert cli("data", "export", "toxicn_sample", "-o", tmp_path / "posts.csv").status == 0
    write_table(tmp_path / "posts.csv", [row | {"output": "none"} for row in read_rows(tmp_path / "posts.csv")])
    assert cli("predict", run.folder, "--input", tmp_path / "posts.csv", "-o", tmp_path / "out.csv").status == 0
    assert harness.score(tmp_path / "out.csv", "toxicn_sample").metrics["score"] == run.metrics["score"]


def test_output_with_negative_ids_is_read_back(cli, guard_run):
    Path("minus.csv").write_text("id,text,label\n-100,спасибо,safe\n-200,купите,unsafe\n", "utf-8")
    assert cli("predict", guard_run, "--input", "minus.csv", "-o", "out.csv").status == 0
    assert harness.score("out.csv", "minus.csv", "all").metrics["score"] == 1


def test_empty_cell_is_status_of_its_row(cli, guard_run):
    Path("texts.csv").write_text("id,text,note\na, ,first\nb,спасибо,second\n", "utf-8")
    result = cli("predict", guard_run, "--input", "texts.csv", "-o", "out.jsonl")
    assert result.status == 0, result.err
    rows = [(row["id"], row["status"], row["verdict"], row["note"]) for row in read_rows("out.jsonl")]
    assert rows == [("a", "empty", None, "first"), ("b", "ok", "safe", "second")]


def test_input_takes_column_and_encoding(cli, guard_run):
    Path("texts.csv").write_bytes("Автор;Что написал\nivan;спасибо\n".encode("cp1251"))
    command = ["predict", guard_run, "--input", "texts.csv"]
    assert "--encoding" in cli(*command).err
    row = cli(*command, "--encoding", "cp1251", "--column", "text=Что написал").json
    assert (row["excerpt"], row["verdict"]) == ("спасибо", "safe")


@pytest.mark.parametrize("arguments", [["--column", "text=a"], ["--encoding", "cp1251"]])
def test_file_option_is_refused_with_text(cli, guard_run, arguments):
    result = cli("predict", guard_run, "--text", "спасибо", *arguments)
    assert result.status == 2
    assert f"{arguments[0]} applies to the file of --input" in result.err
