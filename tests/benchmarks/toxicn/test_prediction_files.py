import json

import pytest

import harness
from benchmarks.toxicn.records import format_line
from harness.data.sources import DataDirectory
from harness.errors import InputError
from harness.registry import open_task

TASK = "toxicn_sample"
EXAMPLES = open_task(TASK, DataDirectory("unused"), {}).get_examples("test")
GOLD_BY_ID = {example.input.id: format_line(example.gold.quads) for example in EXAMPLES}
GOLD_LINES = list(GOLD_BY_ID.values())
GOLD_ROWS = [{"id": id, "output": line} for id, line in GOLD_BY_ID.items()]
WRONG_LINE = "无 | 无 | non-hate | non-hate [END]"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\n".join(GOLD_LINES)),
        ("a.txt", "\ufeff" + "\r\n".join(GOLD_LINES) + "\r\n\r\n \r\n"),
        ("a.json", GOLD_ROWS[::-1]),
        ("a.json", [{"ID": int(id), "ground_truth": WRONG_LINE, "my_model": line} for id, line in GOLD_BY_ID.items()]),
        (
            "a.jsonl",
            "\n".join(json.dumps({"prompt": WRONG_LINE, "predict": line, "label": WRONG_LINE}) for line in GOLD_LINES),
        ),
        ("a.csv", "id,prediction\n" + "".join(f'{id}.0,"{line}"\n' for id, line in GOLD_BY_ID.items())),
        ("a.tsv", "id\tprediction\n" + "".join(f"{id}\t{line}\n" for id, line in reversed(GOLD_BY_ID.items()))),
    ],
    ids=["text", "bom_crlf", "json_reversed", "json_custom_field", "jsonl_no_ids", "csv_float_ids", "tsv_reversed"],
)
def test_score_reads_every_format(write_file, name, content):
    assert harness.score(write_file(name, content), TASK).metrics["score"] == 1


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*GOLD_ROWS, GOLD_ROWS[0]], "item 13: duplicate id 3, first at item 1"),
        (GOLD_ROWS[1:], "11 rows for the 12 examples .* missing ids: 3"),
        ([*GOLD_ROWS, {"id": 999, "output": WRONG_LINE}], "unknown id 999.*--split"),
        ([*GOLD_ROWS, {"output": WRONG_LINE}], "item 13: 'id' is missing"),
        ([row | {"predict": WRONG_LINE} for row in GOLD_ROWS], "could each be the prediction. Choose with --field"),
        ([{"id": id, "ground_truth": line} for id, line in GOLD_BY_ID.items()], "no field is clearly the prediction"),
        ([{"output": line} for line in GOLD_LINES[1:]], "11 rows for the 12 examples"),
    ],
)
def test_score_rejects_ambiguous_file(write_file, rows, message):
    with pytest.raises(InputError, match=message):
        harness.score(write_file("a.json", rows), TASK)


def test_score_uses_explicit_field_and_id_field(write_file):
    rows = [{"id": index, "output": WRONG_LINE, "predict": line} for index, line in enumerate(GOLD_LINES)]
    assert harness.score(write_file("a.json", rows), TASK, field="predict", id_field="none").metrics["score"] == 1


def test_score_reports_raw_and_repaired_metrics(write_file, cli):
    path = write_file("a.txt", "\n".join(GOLD_LINES).replace(" | ", "|"))
    scores = cli("score", path, "--task", TASK, "--json").json
    assert scores["metrics"]["score"] == 0
    assert scores["repaired"]["score"] == 1
    assert scores["repairs"] == {"spacing": 12}
    assert "as written" in cli("score", path, "--task", TASK).out


def test_score_reorders_rows_by_id_prefix(write_file):
    path = write_file("a.txt", "\n".join(f"{id} {line}" for id, line in reversed(GOLD_BY_ID.items())))
    assert harness.score(path, TASK).repaired["score"] == 1


def test_score_rejects_participant_file_with_missing_rows(participant_files, cli):
    result = cli("score", participant_files / "too_short.txt", "--task", "ccl25")
    assert result.status == 2
    assert "1,047 rows for the 2,000" in result.err
