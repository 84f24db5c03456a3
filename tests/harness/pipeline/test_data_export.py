import pytest

import harness
from harness.data.sources import DataDirectory
from harness.data.table_writer import write_table
from harness.registry import open_task


@pytest.fixture
def dataset(own_dataset):
    """A file whose first two training rows are near-duplicates of a test row and of a dev row."""
    splits = ["train"] * 60 + ["dev"] * 10 + ["test"] * 10
    rows = [row | {"split": split} for row, split in zip(own_dataset.rows, splits, strict=True)]
    rows[0]["text"], rows[1]["text"] = rows[-1]["text"].upper(), rows[60]["text"] + "!"
    write_table(own_dataset.file, rows)
    return own_dataset.file


def test_labelled_export_omits_leaks(dataset):
    rows = harness.export_data(dataset, split="train", labels=True)
    assert [row["id"] for row in rows] == [f"r{index}" for index in range(2, 60)]


@pytest.mark.parametrize("arguments", ["", "--split test", "--split all"])
def test_test_labels_are_not_exported(cli, dataset, arguments):
    result = cli("data", "export", dataset, "--labels", *arguments.split())
    assert (result.status, result.out) == (2, "")
    assert "--split train" in result.err


@pytest.mark.parametrize("task_name", ["safety", "toxicn_sample"])
def test_exported_labels_are_read_back(cli, dataset, tmp_path, task_name):
    task = dataset if task_name == "safety" else task_name
    gold = [example.gold for example in open_task(task, DataDirectory(), {}).get_examples("dev")]
    assert cli("data", "export", task, "--split", "dev", "--labels", "-o", tmp_path / "dev.csv").status == 0
    assert [
        example.gold for example in open_task(tmp_path / "dev.csv", DataDirectory(), {}).get_examples("all")
    ] == gold

    alpaca_rows, chat_rows = (
        harness.export_data(task, split="dev", labels=True, format=name) for name in ("alpaca", "messages")
    )
    assert [row["messages"] for row in chat_rows] == [
        [
            {"role": "user", "content": f"{row['instruction']}\n{row['input']}"},
            {"role": "assistant", "content": row["output"]},
        ]
        for row in alpaca_rows
    ]
    write_table(path := tmp_path / "out.jsonl", [{"id": row["id"], "prediction": row["output"]} for row in alpaca_rows])
    assert cli("score", path, "--task", task, "--split", "dev", "--json").json["metrics"]["score"] == 1


def test_unlabelled_export_has_only_prompts(dataset):
    assert {row["output"] for row in harness.export_data(dataset, format="alpaca")} == {""}
    assert {len(row["messages"]) for row in harness.export_data(dataset, format="messages")} == {1}


def test_export_to_workbook_names_row_that_it_cannot_store(cli, tmp_path):
    write_table(path := tmp_path / "a.jsonl", [{"text": "hello \uffff there", "label": "safe"}])
    result = cli("data", "export", path, "--split", "all", "-o", tmp_path / "a.xlsx")
    assert (result.status, "row 1 (id 1)" in result.err) == (2, True)


def test_fetch_does_not_write_into_run(cli, tmp_path):
    run_directory = harness.run("tfidf", "toxicn_sample").folder
    result = cli("data", "fetch", "xstest", "--data-dir", run_directory / "system")
    assert (result.status, "would overwrite the run files" in result.err) == (2, True)
