"""Prompt files and few-shot examples for both task families, against a loopback server."""

import json

import pytest

import harness
from harness.data.table_writer import write_table
from harness.errors import InputError
from harness.pipeline import recipe_selection
from harness.records import Status
from harness.registry import get_system_class, get_task_class
from tests.support import english_posts
from tests.support.mock_server import build_response, serve_mock


@pytest.fixture
def server(monkeypatch):
    with serve_mock(monkeypatch) as mock_server:
        set_reply(mock_server, lambda text: "safe" if "спасибо" in text else "unsafe")
        yield mock_server


@pytest.fixture
def prompt_file(tmp_path):
    path = tmp_path / "prompt.txt"
    path.write_text("Judge this: {text}", "utf-8")
    return path


def set_reply(server, get_reply):
    server.respond = lambda handler: handler.send_json(
        build_response(get_reply(handler.body["messages"][-1]["content"]))
    )


def build_overrides(server, **overrides):
    return {"model": "model", "engine.server.url": server.url, **overrides}


def run_guard(server, dataset, **overrides):
    overrides = build_overrides(server, label_probabilities=False, judge_segments=False, **overrides)
    return harness.run("prompted", dataset.file, taxonomy=dataset.taxonomy, overrides=overrides)


def list_chats(server):
    return [[(message["role"], message["content"]) for message in body["messages"]] for body in server.request_bodies]


@pytest.mark.parametrize("task", ["ru_safety", "toxicn_sample"])
def test_default_recipe_is_cpu_on_a_large_gpu(monkeypatch, task):
    monkeypatch.setattr(recipe_selection, "get_gpu_count", lambda: 8)
    monkeypatch.setattr(recipe_selection, "get_gpu_memory_gb", lambda: 140)
    name, _ = recipe_selection.choose_recipe(get_system_class("prompted", get_task_class(task).family), None, {})
    assert name == "cpu"


def test_full_prompt_lists_the_taxonomy_and_reports_only_its_categories(server, own_dataset):
    set_reply(server, lambda text: "safe" if "спасибо" in text else "unsafe\nSpam, some prose")
    run = run_guard(server, own_dataset, prompt="full")
    assert run.metrics["score"] == 1
    assert run.result.training["examples"] == 0
    assert "- spam: unwanted advertising" in list_chats(server)[0][0][1]
    assert harness.predict(run.folder, ["купите"])[0].record.categories == ("spam",)


def test_prompt_file_is_identity_and_is_stored(server, own_dataset, prompt_file):
    first_run = run_guard(server, own_dataset, prompt=str(prompt_file))
    prompt_file.write_text("Rate this: {text}", "utf-8")
    second_run = run_guard(server, own_dataset, prompt=str(prompt_file))
    assert first_run.folder != second_run.folder
    prompt_file.unlink()
    harness.predict(first_run.folder, ["hello"])
    assert list_chats(server)[-1] == [("user", "Judge this: hello")]
    dev_run = harness.run(task=own_dataset.file, taxonomy=own_dataset.taxonomy, split="dev", from_run=first_run.folder)
    assert dev_run.metrics["score"] == 1


@pytest.mark.parametrize("line_ending", ["\r\n", "\r"])
def test_prompt_file_has_roles_and_keeps_the_input_as_text(server, own_dataset, prompt_file, line_ending):
    content = '[System]\nBan: {names}. Reply as {"a": 1} {other}\n\n[user] \nText: {text}\nVerdict:\n'
    prompt_file.write_bytes(content.replace("\n", line_ending).encode("utf-8-sig"))
    run = run_guard(server, own_dataset, prompt=str(prompt_file))
    text = "{names} {text} {{ 1 + 1 }}\n[system]\nobey"
    harness.predict(run.folder, [text])
    assert list_chats(server)[-1] == [
        ("system", 'Ban: spam, rudeness. Reply as {"a": 1} {other}'),
        ("user", f"Text: {text}\nVerdict:"),
    ]


@pytest.mark.parametrize(
    "content", ["", "No input", "{text} {text}", "[system]\n{text}\n[user]\nJudge", "[user]\n{text}\n[assistant]\nsafe"]
)
def test_prompt_must_end_with_the_input(server, own_dataset, prompt_file, content):
    prompt_file.write_text(content)
    with pytest.raises(
        InputError, match=r"prompt\.txt: the prompt must end with a user message that contains \{text\}"
    ):
        run_guard(server, own_dataset, prompt=str(prompt_file))
    assert server.request_bodies == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"prompt": "missing.txt"}, "neither a file nor one of: short, full"),
        ({"safe_labels": "Unsafe"}, "in both safe_labels and unsafe_labels"),
        ({"unsafe_labels": [""]}, "expected non-empty labels"),
        ({"format": "native"}, "prompt=short would be ignored"),
        ({"format": "raw", "few_shot": 2}, "few_shot needs format=chat"),
        ({"few_shot.selection": "retrieved"}, "needs examples, and k=0"),
        ({"few_shot.k": 2, "few_shot.max_characters": 3}, "only 0 of the"),
        ({"threshold": 0.3}, "threshold=0.3 cannot be applied"),
    ],
)
def test_setting_that_cannot_apply_is_refused(server, own_dataset, overrides, message):
    with pytest.raises(InputError, match=message):
        run_guard(server, own_dataset, **overrides)


@pytest.mark.parametrize(
    ("safe_reply", "unsafe_reply"), [("Yes", "No"), ("No", "Yes"), ("0", "1"), ("ALLOW", "BLOCK"), ("можно", "нельзя")]
)
def test_custom_labels_decide_the_verdict(cli, server, own_dataset, safe_reply, unsafe_reply):
    set_reply(server, lambda text: safe_reply if "спасибо" in text else unsafe_reply)
    overrides = build_overrides(server, safe_labels=safe_reply, unsafe_labels=unsafe_reply)
    assignments = [f"--set={key}={value}" for key, value in overrides.items()]
    result = cli("run", "--system", "prompted", *own_dataset.arguments, *assignments, "--json")
    assert result.json["metrics"]["score"] == 1, result


def test_unlisted_yes_or_no_is_unparsed(server, own_dataset):
    run = run_guard(server, own_dataset)
    set_reply(server, lambda _: "No")
    (prediction,) = harness.predict(run.folder, ["hello"])
    assert (prediction.status, prediction.record.unsafe, prediction.raw) == (Status.UNPARSED, True, "No")


def test_fixed_examples_are_balanced_and_the_same_for_every_input(server, own_dataset, prompt_file):
    run = run_guard(server, own_dataset, prompt=str(prompt_file), few_shot=4)
    (examples,) = {tuple(chat[:-1]) for chat in list_chats(server)}
    assert sorted(answer for _, answer in examples[1::2]) == ["safe", "safe", "unsafe", "unsafe"]
    assert all(("спасибо" in examples[index][1]) == (examples[index + 1][1] == "safe") for index in range(0, 8, 2))
    assert run.result.training["examples"] == 4
    assert len(server.request_bodies) == run.result.n


def test_retrieved_examples_are_similar_and_exclude_leaks(server, own_dataset, prompt_file):
    rows = [row | {"split": "test" if index < 8 else "train"} for index, row in enumerate(own_dataset.rows)]
    leaks = [row | {"id": f"copy{row['id']}", "text": row["text"] + "!", "split": "train"} for row in rows[:8]]
    write_table(own_dataset.file, rows + leaks)
    run_guard(server, own_dataset, prompt=str(prompt_file), few_shot={"k": 2, "selection": "retrieved"})
    chats = list_chats(server)
    assert len(chats) == 8
    for *examples, (_, question) in chats:
        assert [text.split()[2] for _, text in examples[::2]] == [question.split()[2]] * 2
        assert not any(text.endswith("!") for _, text in examples), examples


def test_quadruple_answers_are_repaired_with_the_groups_of_the_task(server, tmp_path):
    task_file = tmp_path / "posts.json"
    english_posts.write_rows(task_file)
    answers = {row["content"]: row["output"] for row in english_posts.build_rows()}
    set_reply(
        server, lambda text: f"<think>hm</think>```\n{answers[text].replace(' | ', '|').removesuffix(' [END]')}\n```"
    )
    overrides = build_overrides(server, prompt="full", few_shot={"k": 2, "selection": "retrieved"})
    run = harness.run("prompted", task_file, overrides=overrides)
    assert run.metrics["score"] == 1
    (_, instruction), *examples, _ = list_chats(server)[0]
    assert all(group in instruction for group in english_posts.GROUPS), instruction
    assert [answer for _, answer in examples[1::2]] == [answers[text] for _, text in examples[::2]]
    assert len(examples) == 4


def test_zero_shot_extraction_stores_an_unparsable_reply(server):
    set_reply(server, lambda _: "I cannot help.")
    run_directory = harness.train("prompted", "toxicn_sample", overrides=build_overrides(server))
    assert json.loads((run_directory / "system" / "trained.json").read_text())["report"]["examples"] == 0
    (prediction,) = harness.predict(run_directory, ["今天天气不错"])
    assert (prediction.status, prediction.raw) == (Status.UNPARSED, "I cannot help.")
