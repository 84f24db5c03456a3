"""A user's own quadruple data, as a task, as `--train-on` and as extra training data."""

import csv
import gzip
import json

import pytest

import harness
from benchmarks.toxicn.records import GROUPS, parse_line
from benchmarks.toxicn.submission import validate_submission, write_submission
from harness.data.sources import DataDirectory
from harness.errors import InputError
from harness.registry import open_task
from tests.support import english_posts
from tests.support.english_posts import build_rows, select_rows, write_rows

GOLD_LINES = [row["output"] for row in select_rows("test")]


def open_file_task(path, **options):
    return open_task(path, DataDirectory(), options)


def list_gold(task, split="all"):
    return [(example.input, example.gold) for example in task.get_examples(split)]


@pytest.fixture
def dataset(tmp_path):
    return write_rows(tmp_path / "own.json")


@pytest.fixture
def test_file(tmp_path):
    return write_rows(tmp_path / "round2.json", select_rows("test", ("id", "content")))


def test_groups_are_inferred_or_stated(dataset):
    assert open_file_task(dataset).get_schema() == {"groups": list(english_posts.GROUPS)}
    assert open_file_task(dataset, groups="Line of work, Diet,Age").groups == ("Age", "Diet", "Line of work")
    with pytest.raises(InputError, match="item 17: unknown group 'Line of work'"):
        open_file_task(dataset, groups="Age").get_examples("train")


def test_file_with_only_non_hate_is_quadruple_task_with_built_in_groups(write_file):
    task = open_file_task(
        write_file("a.json", [{"content": "书店很安静", "output": "书店 | 很安静 | non-hate | non-hate [END]"}])
    )
    assert (task.family, task.groups, task.get_schema()) == ("quadruples", GROUPS, {})


@pytest.mark.parametrize(("name", "protocol"), [("ccl25", "ccl"), ("state_toxicn", "state")])
def test_copy_of_published_file_equals_built_in_task(real_data, name, protocol):
    task, built_in_task = open_file_task(real_data.root / name / "train.json"), open_file_task(name)
    expected = {item.id: gold for split in ("train", "dev") for item, gold in list_gold(built_in_task, split)}
    assert {item.id: gold for item, gold in list_gold(task)} == expected
    assert (task.get_schema(), task.protocol) == ({}, protocol)


def test_state_format_in_spreadsheet_equals_ccl_format(tmp_path, dataset):
    with (tmp_path / "state.csv").open("w", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(
            ["id", "content", *(f"Q{n} {name}" for n in (1, 2) for name in ("Target", "Argument", "Group"))]
        )
        writer.writerows([row["id"], row["content"], *parse_line(row["output"]).quads[0][:3]] for row in build_rows())
    assert list_gold(open_file_task(tmp_path / "state.csv")) == list_gold(open_file_task(dataset))


def test_loosely_written_compressed_file_equals_clean_file(tmp_path, dataset):
    rows = [{"id": row["id"], "body": row["content"], "gold": row["output"]} for row in build_rows()]
    rows[1]["gold"] = rows[1]["gold"].replace(" | ", "|").replace("Age", "age").removesuffix("[END]")
    rows[-1]["gold"] = rows[-1]["gold"].replace("non-hate | non-hate", "Non_Hate")
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    assert list_gold(open_file_task(tmp_path / "a.jsonl.gz", column="text=body")) == list_gold(open_file_task(dataset))


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("a | b [END]", "item 1 of 'output' has 2 fields"),
        ("", "the post has no quadruples"),
        ("a |  | Age | hate [END]", "empty argument"),
        ("a | b | Age | yes [END]", "unknown value of hateful 'yes'"),
        ("a | b | hate | Age [END]", "'hate' cannot be a group"),
        ("a | b | Age, non-hate | hate [END]", "combines non-hate with a group"),
        ("a | b | none | non-hate [END]", "'none' occurs only with hateful=non-hate"),
        (["a", "b"], "must be text"),
    ],
)
def test_invalid_gold_is_refused_with_its_row(tmp_path, output, message):
    rows = build_rows()
    rows[4]["output"] = output
    with pytest.raises(InputError, match=f"bad.json, item 5: .*{message}"):
        open_file_task(write_rows(tmp_path / "bad.json", rows)).get_examples("test")


def test_score_repairs_and_slices_by_own_groups(dataset, write_file):
    answers = write_file("a.txt", "\n".join(GOLD_LINES).replace("Line of work", "LINE OF WORK"))
    scores = harness.score(answers, dataset)
    assert scores.metrics["score"] == pytest.approx(2 / 3)
    assert scores.repaired["score"] == 1
    assert {name: row.metrics["score"] for name, row in scores.slices["group"].items()} == {
        "Age": 1,
        "Line of work": 0,
        "non-hate": 1,
    }


def test_group_name_may_contain_slash(tmp_path, write_file):
    rows = [row | {"output": row["output"].replace("Age", "Age/Generation")} for row in build_rows()]
    answers = write_file("a.txt", "\n".join(GOLD_LINES).replace("Age", "Age/Generation"))
    assert harness.score(answers, write_rows(tmp_path / "a.json", rows)).slices["group"]["Age/Generation"].n == 4


def test_validate_uses_own_groups(cli, dataset, test_file, write_file):
    answers = write_file("a.txt", "\n".join(GOLD_LINES))
    assert cli("validate", answers, "--task", dataset).status == 0
    assert cli("validate", answers, "--test-file", test_file, "--groups", "Age,Line of work").status == 0
    assert [defect.defect_type for defect in validate_submission(answers, test_file=test_file)] == ["unknown group"]


def test_run_submit_and_compare_need_no_published_data(cli, tmp_path, dataset, test_file, write_file):
    run = harness.run("tfidf", dataset)
    assert run.metrics["pair_hard_f1"] == 1
    for arguments in (["--test-file", test_file], ["--task", dataset]):
        result = cli("submit", run.folder, *arguments, "-o", tmp_path / "entry.txt")
        assert result.status == 0, result.err
        lines = (tmp_path / "entry.txt").read_text().splitlines()
        assert list(map(parse_line, lines)) == [prediction.record for prediction in run.predictions().values()]
    result = cli("compare", run.folder, write_file("a.txt", "\n".join(GOLD_LINES)), "--task", dataset, "--json")
    assert (result.json["a"]["value"], result.json["b"]["value"]) == (run.metrics["score"], 1)
    with pytest.raises(InputError, match="predicts the groups Age, Line of work"):
        write_submission(run.folder, tmp_path / "entry.txt", "toxicn_sample")


def test_task_file_with_unlabelled_test_source(cli, tmp_path, test_file, write_file):
    write_rows(tmp_path / "train.json", select_rows("train") + select_rows("test")[:2])
    write_rows(tmp_path / "dev.json", select_rows("dev"))
    task_file = write_file("task.yaml", "sources: {train: train.json, dev: dev.json, test: round2.json}\n")
    with pytest.raises(InputError, match=r"round2\.json has no labels"):
        harness.run("tfidf", task_file)
    run = harness.run("tfidf", task_file, split="dev")
    assert run.result.leakage.removed_by_source["train"] >= 2
    report = write_submission(run.folder, tmp_path / "entry.txt", task_file)
    assert (report.n, report.overlap) == (12, 0)
    assert validate_submission(tmp_path / "entry.txt", task_file) == []
    result = cli("data", "check", task_file)
    assert result.status == 0, result.err


def test_train_on_file(tmp_path, dataset):
    training_file = write_rows(tmp_path / "train.json", select_rows("train"))
    assert harness.run("tfidf", dataset, train_on=training_file).metrics["target_hard_f1"] > 0.5
    with pytest.raises(InputError, match="have a group that the task lacks"):
        harness.run("tfidf", "toxicn_sample", train_on=training_file)


def test_extra_data_is_leak_checked_and_part_of_identity(tmp_path, dataset):
    new_row = {
        "id": 900,
        "content": "Dentists talk too much.",
        "output": "Dentists | talk too much | Line of work | hate",
    }
    extra_file = write_rows(tmp_path / "extra.json", [*select_rows("test"), new_row])
    base_run, run = (
        harness.run("tfidf", dataset),
        harness.run("tfidf", dataset, overrides={"extra_data": str(extra_file)}),
    )
    assert run.result.leakage.removed_by_source["extra_data"] == 12
    assert run.result.training["examples"] == base_run.result.training["examples"] + 1
    (prediction,) = harness.load_system(run.folder).predict(["Dentists hum."])
    assert prediction.record.quads[0].target == "Dentists"

    write_rows(
        extra_file, [new_row | {"split": "test"}, new_row | {"id": 901, "content": "Dentists!", "split": "train"}]
    )
    changed_run = harness.run("tfidf", dataset, overrides={"extra_data": str(extra_file)})
    assert changed_run.folder != run.folder
    assert changed_run.result.training["extra_examples"] == 1


def test_submit_refuses_to_overwrite_task_sources(cli, dataset, write_file, tmp_path):
    answers = write_file("a.txt", "\n".join(GOLD_LINES))
    (tmp_path / "link.txt").symlink_to(dataset)
    task_file = write_file("task.yaml", "sources: {all: own.json}\n")
    for output in (answers, tmp_path / "link.txt"):
        result = cli("submit", answers, "--task", task_file, "-o", output)
        assert result.status == 2
        assert "would overwrite the input" in result.err


def test_submission_is_utf8_for_dataset_in_another_encoding(tmp_path):
    line = "书店 | 很安静 | non-hate | non-hate [END]"
    (tmp_path / "a.csv").write_text(f"content,output,split\n书店很安静,{line},test\n", "gbk")
    (tmp_path / "a.txt").write_text(line, "gbk")
    write_submission(tmp_path / "a.txt", tmp_path / "entry.txt", tmp_path / "a.csv", encoding="gbk")
    assert (tmp_path / "entry.txt").read_text("utf-8") == line + "\n"
    assert validate_submission(tmp_path / "entry.txt", tmp_path / "a.csv", encoding="gbk") == []
    (defect,) = validate_submission(tmp_path / "a.txt", tmp_path / "a.csv", encoding="gbk")
    assert defect.defect_type == "not UTF-8"


def test_two_row_file_runs(tmp_path):
    rows = select_rows("test")
    assert harness.run("tfidf", write_rows(tmp_path / "a.json", [rows[0], rows[-1]])).result.n == 1
