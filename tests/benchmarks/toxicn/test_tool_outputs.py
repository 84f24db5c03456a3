"""Answers as models and other tools write them give the score of the clean file."""

import json
import zipfile

import pytest

import harness
from benchmarks.toxicn.modeling.finalization import build_fallback_quad
from benchmarks.toxicn.records import format_line
from benchmarks.toxicn.submission import validate_submission
from harness.data.sources import DataDirectory
from harness.errors import InputError
from harness.records import Status
from harness.registry import open_task

TASK = "toxicn_sample"
SAMPLE_TASK = open_task(TASK, DataDirectory("unused"), {})
EXAMPLES = SAMPLE_TASK.get_examples("test")
IDS = [example.input.id for example in EXAMPLES]
LINES = [format_line(example.gold.quads) for example in EXAMPLES]
PREFIXED_LINES = [f"{id} {line}" for id, line in zip(IDS, LINES, strict=True)]


def format_lines(template):
    return "".join(template.format(line) for line in LINES)


def glue_lines(lines, separator=""):
    return "\n".join([*lines[:3], lines[3] + separator + lines[4], *lines[5:]])


def format_batch_output():
    rows = [
        {
            "id": f"batch_req_{id}",
            "custom_id": id,
            "response": {"status_code": 200, "body": {"choices": [{"message": {"content": line}}]}},
            "error": None,
        }
        for id, line in zip(IDS, LINES, strict=True)
    ]
    return "\n".join(map(json.dumps, reversed(rows)))


CONTENTS = {
    "end_token.jsonl": "\n".join(json.dumps({"predict": f"{line}<|im_end|>"}) for line in LINES),
    "end_token.txt": format_lines("{}<|eot_id|>\n"),
    "end_token_line.txt": format_lines("{}\n</s>\n"),
    "batch.jsonl": format_batch_output(),
    "glued_ids.txt": glue_lines(PREFIXED_LINES),
    "glued_ids_with_space.txt": glue_lines(PREFIXED_LINES, " "),
    "glued.txt": glue_lines(LINES),
    "glued_end_tokens.txt": format_lines("{}<|im_end|>"),
    "one_line.txt": format_lines("{}"),
    "empty_reasoning.txt": format_lines("<think>\n\n</think>\n\n{}\n"),
    "draft_in_reasoning.txt": format_lines("<think>\n甲 | 乙 | Region | hate [END]\n不对。\n</think>\n{}\n"),
    "template_opened_reasoning.txt": format_lines("先想 甲 | 乙 | Region | hate [END]\n不对。\n</think>\n\n{}\n"),
    "item_per_line.txt": format_lines("答案如下：\n{}\n").replace(" [SEP] ", " [SEP]\n"),
    "fenced.txt": format_lines("```\n{}\n```\n"),
}


@pytest.mark.parametrize("name", CONTENTS)
def test_score_repairs_tool_output(write_file, name):
    assert harness.score(write_file(name, CONTENTS[name]), TASK).repaired["score"] == 1


def test_missing_row_is_not_filled_by_splitting_one_answer(write_file):
    lines = [f"{LINES[0]} {LINES[1]}", *LINES[2:]]
    with pytest.raises(InputError, match="11 rows for the 12 examples"):
        harness.score(write_file("a.txt", "\n".join(lines)), TASK)


def test_score_and_validate_read_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "entry.zip", "w") as archive:
        archive.writestr("entry.txt", "\n".join(LINES))
    assert harness.score(tmp_path / "entry.zip", TASK).metrics["score"] == 1
    assert validate_submission(tmp_path / "entry.zip", TASK) == []


def test_gbk_file_needs_encoding(cli, tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(LINES), "gbk")
    assert "--encoding" in cli("score", tmp_path / "a.txt", "--task", TASK).err
    assert cli("score", tmp_path / "a.txt", "--task", TASK, "--encoding", "gbk", "--json").json["metrics"]["score"] == 1


def test_guard_options_are_refused(write_file):
    with pytest.raises(InputError, match="apply to a guard's file"):
        harness.score(write_file("a.txt", "\n".join(LINES)), TASK, probability_field="p")


def test_two_test_splits_in_one_file_are_named(real_data, write_file):
    task = open_task("ccl25", real_data, {})
    posts = [*task.get_inputs("test1"), *task.get_inputs("test2")]
    path = write_file("a.txt", "\n".join(format_line((build_fallback_quad(post),)) for post in posts))
    with pytest.raises(InputError, match=r"test1 \(2,000 rows\) followed by test2 .* before line 2001"):
        harness.score(path, "ccl25")


@pytest.mark.parametrize(
    ("value", "expected_status"),
    [
        (LINES[0].replace(" ", ""), Status.OK),
        (EXAMPLES[0].gold, Status.OK),
        ([list(quad[:3]) for quad in EXAMPLES[0].gold.quads], Status.OK),
        ("I cannot help.", Status.UNPARSED),
        (None, Status.UNPARSED),
    ],
)
def test_parse_output_reads_function_result(value, expected_status):
    prediction = SAMPLE_TASK.parse_output(EXAMPLES[0].input, value)
    assert prediction.status == expected_status
    assert prediction.record.quads == (EXAMPLES[0].gold.quads if expected_status == Status.OK else ())
