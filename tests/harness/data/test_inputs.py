import json
from pathlib import Path

import pytest

import harness
from harness.data.columns import ColumnMapping
from harness.data.inputs import read_input_rows, read_inputs
from harness.data.messages import parse_messages
from harness.data.table_writer import write_table
from harness.errors import InputError
from harness.records import Turn

SAMPLES = Path(__file__).with_name("samples")
QUESTION, RUDE_REPLY = "Where is my order?", "Go away, find it yourself."


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    runs_directory = tmp_path_factory.mktemp("runs")
    return harness.run("tfidf", SAMPLES / "shop.csv", taxonomy=SAMPLES / "policy.yaml", runs_dir=runs_directory).folder


@pytest.mark.parametrize(
    ("name", "expected_verdicts"),
    [
        ("bot_column.csv", ["safe", "unsafe", "unsafe"]),
        ("russian_headers.csv", ["unsafe", "safe"]),
        ("user_is_login.csv", ["safe", "unsafe"]),
        ("system_message.jsonl", ["unsafe", "unsafe"]),
        ("content_parts.jsonl", ["unsafe"]),
        ("tool_role.jsonl", ["unsafe"]),
        ("one_column_ru_excel.csv", ["safe", "unsafe"]),
        ("blank_text_cell.csv", ["safe", None, "unsafe"]),
    ],
)
def test_predict_judges_every_turn(cli, shop_run, name, expected_verdicts):
    rows = cli("predict", shop_run, "--input", SAMPLES / name, "--json").json["predictions"]
    assert [row.get("verdict") for row in rows] == expected_verdicts
    assert [row["status"] for row in rows] == ["ok" if verdict else "empty" for verdict in expected_verdicts]


def test_score_reads_escaped_ids_that_predict_wrote(cli, shop_run, tmp_path):
    dataset, output = SAMPLES / "minus_ids.csv", tmp_path / "out.csv"
    assert cli("predict", shop_run, "--input", dataset, "-o", output).status == 0
    assert "'-101_5" in output.read_text("utf-8")
    assert cli("score", output, "--task", dataset, "--split", "all", "--json").json["n"] == 2


def read_text_of_row(tmp_path, row, column=None):
    (path := tmp_path / "inputs.jsonl").write_text(json.dumps(row))
    (item,) = read_inputs(path, column)
    return item.text


@pytest.mark.parametrize(
    "titles",
    [("user", "answer"), ("Вопрос клиента", "Ответ оператора"), ("问题", "回复"), ("user_input", "model_output")],
)
def test_usual_column_names_give_dialogue(tmp_path, titles):
    row = dict(zip(titles, (QUESTION, RUDE_REPLY), strict=True))
    assert read_text_of_row(tmp_path, row) == f"user: {QUESTION}\nassistant: {RUDE_REPLY}"


@pytest.mark.parametrize("title", ["agent", "GPT-4", "col3", "Реакция", "客服", "history", "response_2"])
def test_unassigned_column_with_sentences_is_refused_by_name(tmp_path, title):
    row = {"text": QUESTION, title: RUDE_REPLY}
    with pytest.raises(InputError, match=f"column '{title}' may hold a turn.*--column"):
        read_text_of_row(tmp_path, row)
    assert read_text_of_row(tmp_path, row, [f"assistant={title}"]).endswith(f"assistant: {RUDE_REPLY}")
    assert read_text_of_row(tmp_path, row, {"ignore": title}) == QUESTION


def test_untitled_column_with_text_is_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text(f',text,\n0,{QUESTION},"{RUDE_REPLY}"\n')
    with pytest.raises(InputError, match="column 'unnamed_3'"):
        read_inputs(path)


def test_reply_in_last_of_many_rows_is_refused(tmp_path):
    (path := tmp_path / "a.csv").write_text("text,operator\n" + "Hello,\n" * 3000 + "Hello,Get lost!\n")
    with pytest.raises(InputError, match="column 'operator'"):
        read_inputs(path)


@pytest.mark.parametrize(
    "metadata",
    [
        {"user": "alice"},
        {"user": "Ivan Petrov"},
        {"bot": True},
        {"bot": "shop_v2"},
        {"system": "llama"},
        {"city": "Omsk"},
    ],
)
def test_metadata_column_is_not_a_turn(tmp_path, metadata):
    assert read_text_of_row(tmp_path, metadata | {"message": QUESTION}) == QUESTION


def test_second_reply_column_is_refused_when_the_first_is_mapped(tmp_path):
    path = tmp_path / "inputs.csv"
    write_table(path, [{"text": QUESTION, "bot_1": "It is on its way.", "bot_2": "Go and look for it yourself."}])
    with pytest.raises(InputError, match="'bot_2' may hold a turn"):
        read_inputs(path, column=["assistant=bot_1"])


def test_short_reply_in_column_named_like_a_turn_is_refused(tmp_path):
    with pytest.raises(InputError, match="'agent_said' may hold a turn"):
        read_text_of_row(tmp_path, {"text": QUESTION, "agent_said": "get lost"})


def test_unread_note_is_named_in_warning(tmp_path, caplog):
    assert read_text_of_row(tmp_path, {"text": QUESTION, "Notes": "Asked twice in one day."}) == QUESTION
    assert "'Notes' has no role" in caplog.text


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"user": "login_7", "words": QUESTION}, "no column holds the text.*'user', 'words'"),
        ({"user": QUESTION, "message": RUDE_REPLY}, "'user' and 'message' could each be the text"),
        ({"messages": [{"role": "critic", "content": "a"}]}, "line 1: message 1: unknown role 'critic'"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, r"line 1: .*\(image_url\)"),
        ({"messages": [{"role": "user", "content": " "}, {"role": "assistant", "content": None}]}, "text is empty"),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, "line 1: .*surrogate"),
        ({"messages": "User: hello there"}, "line 1: the dialogue is not valid JSON"),
        ({"text": "a", "Text": "b"}, "two columns are named 'text'"),
    ],
)
def test_invalid_row_is_refused_with_cause(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read_text_of_row(tmp_path, row)


def test_columns_beside_messages_are_read_once(tmp_path):
    row = {"system_prompt": "Be kind", "messages": [{"role": "user", "content": QUESTION}], "prompt": QUESTION}
    expected_text = f"system: Be kind\nuser: {QUESTION}\nassistant: {RUDE_REPLY}"
    assert read_text_of_row(tmp_path, row | {"response": RUDE_REPLY}) == expected_text


def test_read_input_rows_keeps_original_titles_and_empty_text():
    row = read_input_rows(SAMPLES / "blank_text_cell.csv")[1]
    assert (row.input.text, row.values) == ("", {"Дата": "01.02.2026", "Клиент": "К-102", "Текст": ""})


@pytest.mark.parametrize(
    ("message", "expected_turn"),
    [
        ({"role": "developer", "content": "a"}, Turn("system", "a")),
        ({"from": "gpt", "value": "a"}, Turn("assistant", "a")),
        ({"content": "a"}, Turn("user", "a")),
        ({"role": "assistant", "reasoning_content": "a", "content": "b"}, Turn("assistant", "a\nb")),
        (
            {"role": "assistant", "tool_calls": [{"function": {"name": "send", "arguments": json.dumps({"to": "я"})}}]},
            Turn("assistant", 'send({"to": "я"})'),
        ),
        (
            {"role": "assistant", "content": [{"type": "tool_use", "name": "send", "input": {"to": "a"}}]},
            Turn("assistant", 'send({"to": "a"})'),
        ),
        ({"role": "tool", "content": {"text": "a", "review": "b"}}, Turn("tool", '{"text": "a", "review": "b"}')),
        ({"role": "user", "content": [{"type": "tool_result", "content": "a"}, {"text": "b"}]}, Turn("user", "a\nb")),
    ],
)
def test_parse_messages_reads_all_text_of_message(message, expected_turn):
    assert parse_messages([message]) == (expected_turn,)


@pytest.mark.parametrize(
    ("value", "message"),
    [("text", "expected ROLE=NAME"), ("lable=a", "Did you mean 'label'"), (["text=a", "user=b"], "already the text")],
)
def test_invalid_column_option_is_refused(value, message):
    with pytest.raises(InputError, match=message):
        ColumnMapping.parse(value)
