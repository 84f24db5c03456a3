import json

import pytest

import harness
from benchmarks.toxicn.records import format_line
from benchmarks.toxicn.submission import validate_submission, write_submission
from harness.data.sources import DataDirectory
from harness.errors import CheckFailedError, InputError
from harness.registry import open_task

TASK = "toxicn_sample"
SAMPLE_TASK = open_task(TASK, DataDirectory("unused"), {})
GOLD_LINES = [format_line(example.gold.quads) for example in SAMPLE_TASK.get_examples("test")]
TRAIN_LINES = [format_line(example.gold.quads) for example in SAMPLE_TASK.get_examples("train")]


@pytest.fixture
def output_path(tmp_path):
    return tmp_path / "out.txt"


def test_validate_lists_defects_with_line_numbers(write_file, cli):
    lines = [
        GOLD_LINES[0],
        "",
        GOLD_LINES[2].removesuffix(" [END]"),
        GOLD_LINES[3].replace("non-hate |", "Region |"),
        *GOLD_LINES[4:],
    ]
    result = cli("validate", write_file("a.txt", "\n".join(lines)), "--task", TASK, "--json")
    assert result.status == 1
    assert {defect["kind"]: defect["first"] for defect in result.json["defects"]} == {
        "empty row": ["line 2"],
        "missing [END]": ["line 3"],
        "group contradicts hateful": ["line 4"],
    }


def test_validate_accepts_valid_file(write_file, cli):
    assert cli("validate", write_file("a.txt", "\n".join(GOLD_LINES)), "--task", TASK).status == 0


@pytest.mark.parametrize(
    ("lines", "defect_type"),
    [
        (GOLD_LINES[:-1], "wrong row count"),
        (GOLD_LINES[3:] + GOLD_LINES[:3], "wrong order"),
        (TRAIN_LINES[:12], "wrong split"),
    ],
)
def test_submit_rejects_misaligned_rows(write_file, output_path, lines, defect_type):
    path = write_file("a.txt", "\n".join(lines))
    assert [defect.defect_type for defect in validate_submission(path, TASK)] == [defect_type]
    with pytest.raises((CheckFailedError, InputError)):
        write_submission(path, output_path, TASK)
    assert not output_path.exists()


def test_submit_preserves_valid_file(write_file, output_path):
    path = write_file("a.txt", "".join(f"{line}\n" for line in GOLD_LINES))
    assert write_submission(path, output_path, TASK).changes == {}
    assert output_path.read_bytes() == path.read_bytes()


def test_submit_adds_fallbacks_and_orders_groups(real_data, write_file, output_path):
    test_file = write_file("next.json", [{"id": 9, "content": "外国女人都太娇气"}, {"id": 4, "content": "今天真热"}])
    rows = [{"id": 4, "output": "无法回答"}, {"id": 9, "output": "外国女人|都太娇气|Racism,Sexism|hate"}]
    assert write_submission(write_file("a.json", rows), output_path, test_file=test_file).fallbacks == 1
    repaired_line, fallback_line = output_path.read_text("utf-8").splitlines()
    assert repaired_line == "外国女人 | 都太娇气 | Sexism, Racism | hate [END]"
    assert fallback_line.endswith("non-hate [END]")


def test_submit_predicts_other_split_and_test_file_from_run(real_data, cli, write_file, output_path):
    run = harness.run("tfidf", "ccl25", refit=True)
    assert cli("submit", run.folder, "--task", "ccl25", "--split", "test2", "-o", output_path).status == 0
    assert cli("validate", output_path, "--task", "ccl25", "--split", "test2").status == 0
    (defect,) = validate_submission(output_path, "ccl25", "test1")
    assert defect.defect_type == "wrong split"
    assert "test2" in defect.detail
    test_file = write_file("next.json", [{"id": 1, "content": "楼下的面馆很好吃"}])
    assert cli("submit", run.folder, "--test-file", test_file, "-o", output_path, "--json").json["n"] == 1


def test_submit_converts_participant_files_to_valid_submissions(participant_files, output_path):
    for name, entry in json.loads((participant_files / "expected.json").read_text()).items():
        task, split = entry["task"], entry["split"]
        assert validate_submission(participant_files / name, task, split), name
        if name != "too_short.txt":
            write_submission(participant_files / name, output_path, task, split)
            assert validate_submission(output_path, task, split) == [], name


def test_validate_detects_rows_sorted_by_id(participant_files):
    defects = validate_submission(participant_files / "sorted_by_id.txt", "ccl25", "test2")
    assert "sorted by id" in defects[0].detail
