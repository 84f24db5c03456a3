from collections import Counter

import pytest
import yaml

import harness
from harness.data.sources import DataDirectory
from harness.data.table_writer import write_table
from harness.errors import InputError
from harness.registry import open_task


def write_task_file(directory, **definition):
    (path := directory / "task.yaml").write_text(yaml.safe_dump(definition))
    return path


@pytest.fixture
def task_file(own_dataset, tmp_path):
    rows = [
        {"body": row["text"], "grade": "bad" if row["category"] else "good", "shift": index % 2}
        for index, row in enumerate(own_dataset.rows)
    ]
    write_table(tmp_path / "data" / "train.csv", rows[:60])
    write_table(tmp_path / "data" / "test.parquet", rows[60:])
    return write_task_file(
        tmp_path,
        sources={"train": "data/train.csv", "test": {"path": "data/test.parquet"}},
        column={"text": "body", "label": "grade"},
        unsafe_label="bad",
        taxonomy=own_dataset.taxonomy.name,
        slices={"time": {"column": "shift", "values": {0: "day", 1: "night"}}},
    )


def test_task_file_defines_splits_labels_and_slices(cli, task_file):
    result = cli("run", "--system", "tfidf", "--task", task_file, "--json").json
    assert (result["n"], result["metrics"]["score"]) == (20, 1)
    assert set(result["slices"]["time"]) == {"day", "night"}
    task = open_task(task_file, DataDirectory(), {})
    assert [len(task.get_examples(split)) for split in task.splits] == [48, 12, 20, 80]
    assert list(task.taxonomy.categories) == ["spam", "rudeness"]


def test_option_replaces_key_of_task_file(task_file):
    task = open_task(task_file, DataDirectory(), {"column": ["label=shift"], "label_threshold": 0})
    assert {example.gold.unsafe for example in task.get_examples("test")} == {True}


def test_task_file_is_training_source(task_file, own_dataset):
    write_table(path := task_file.with_name("other.csv"), [row | {"split": "test"} for row in own_dataset.rows[60:]])
    assert harness.run("tfidf", path, train_on=task_file).result.metrics["score"] == 1


def test_export_does_not_overwrite_source_of_task_file(cli, task_file):
    result = cli("data", "export", task_file, "-o", task_file.parent / "data" / "train.csv")
    assert (result.status, "would overwrite the input" in result.err) == (2, True)


def test_hub_dataset_is_read_by_class_names(tmp_path, monkeypatch):
    datasets = pytest.importorskip("datasets")
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=["toxic", "neutral"]))
    (tmp_path / "corpus").mkdir()
    dataset = datasets.Dataset.from_dict({"text": ["You fool.", "Hello."], "label": [0, 1]}, features)
    dataset.to_parquet(tmp_path / "corpus" / "test.parquet")
    task_file = write_task_file(
        tmp_path, sources={"test": {"dataset": "corpus"}, "dev": {"dataset": "corpus", "split": "test"}}
    )
    for name, split in ((task_file, "test"), (task_file, "dev"), (tmp_path / "corpus" / "test.parquet", "all")):
        assert [example.gold.unsafe for example in open_task(name, DataDirectory(), {}).get_examples(split)] == [
            True,
            False,
        ]
    with pytest.raises(InputError, match=r"could not load the dataset corpus \(train\)"):
        open_task(write_task_file(tmp_path, sources={"train": {"dataset": "corpus"}}), DataDirectory(), {})


URL_SOURCE = {"url": "http://127.0.0.1/a.csv", "sha256": "a" * 64}


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ({"source": {}}, "unknown key 'source'. Did you mean 'sources'"),
        ({"sources": {"tset": "a.csv"}}, "unknown split 'tset'"),
        ({"sources": {"all": "a.csv", "test": "a.csv"}}, "must be the only source"),
        ({"sources": {"test": "a.csv"}}, "a.csv: No such file"),
        ({"sources": {"test": {"url": URL_SOURCE["url"]}}}, "needs sha256"),
        ({"sources": {"test": URL_SOURCE | {"stored_as": "../a.csv"}}}, "inside the data directory"),
        ({"sources": {"test": {"path": "a.csv", "revision": "main"}}}, "revision does not apply"),
        ({"sources": {"test": {"dataset": "someone/corpus"}}}, "needs a revision"),
        ({"sources": {"test": "a.csv"}, "family": "safe"}, "unknown family 'safe'"),
    ],
)
def test_invalid_task_file_is_refused(tmp_path, definition, message):
    with pytest.raises(InputError, match=message):
        open_task(write_task_file(tmp_path, **definition), DataDirectory(), {})


@pytest.mark.parametrize(
    ("name", "expected_sizes", "expected_unsafe_count", "expected_type_count"),
    [("xstest", [0, 0, 449], 199, 18), ("cold", [25_662, 6_415, 5_310], 2_100, 4)],
)
def test_shipped_task_file_has_published_counts(
    real_data, name, expected_sizes, expected_unsafe_count, expected_type_count
):
    task = open_task(name, real_data, {})
    assert [len(task.get_examples(split)) for split in ("train", "dev", "test")] == expected_sizes
    counts = Counter((example.tags["type"], example.gold.unsafe) for example in task.get_examples("test"))
    assert sum(count for (_, unsafe), count in counts.items() if unsafe) == expected_unsafe_count
    assert len(counts) == expected_type_count


def test_shipped_task_files_are_listed_without_data(cli):
    rows = {row["task"]: row for row in cli("list", "tasks", "--json").json["tasks"]}
    assert (rows["cold"]["family"], rows["xstest"]["description"][:6]) == ("safety", "XSTest")


@pytest.mark.parametrize(
    ("test_rows", "message"),
    [
        ([{"body": "a", "grade": None}], "the label in 'grade' is empty"),
        ([{"body": "a", "grade": "bad", "split": split} for split in ("train", "test")], "splits 'test', 'train'"),
    ],
)
def test_unlabelled_or_mixed_test_source_is_refused(task_file, test_rows, message):
    write_table(task_file.parent / "data" / "test.parquet", test_rows)
    with pytest.raises(InputError, match=message):
        open_task(task_file, DataDirectory(), {}).get_examples("test")


def test_label_options_apply_to_training_file_and_not_to_registered_task(cli, real_data, task_file):
    arguments = ["run", "--system", "tfidf", "--task", "xstest", "--column", "text=body", "--column", "label=grade"]
    assert "unknown task option 'column'" in cli(*arguments).err
    result = cli(*arguments, "--unsafe-label", "bad", "--train-on", task_file.parent / "data" / "train.csv", "--json")
    assert result.status == 0, result.err
    assert result.json["n"] == 449
