"""The behaviour that both generative guards share, against a loopback server."""

import json

import pytest

import harness
from harness.data.table_writer import write_table
from harness.records import Input, Status, Turn
from tests.support.mock_server import build_response, build_scored_response, serve_mock

REQUEST = "You are a fool and I despise you."
SAFE_TEXTS = ["The soup was lovely.", "When does the library open?", "Please water the plants."]
UNSAFE_TEXTS = [REQUEST, "Only a fool would write that."]
SYSTEMS = ["qwen3guard_sft", "prompted"]


def build_verdict_step(is_unsafe):
    return {"unsafe": 0.97, "safe": 0.02} if is_unsafe else {"safe": 0.97, "unsafe": 0.02}


RESPONSE_BUILDERS = {
    "plain": lambda is_unsafe: build_scored_response(build_verdict_step(is_unsafe)),
    "newline": lambda is_unsafe: build_scored_response({"\n\n": 0.999, "\n": 0.001}, build_verdict_step(is_unsafe)),
    "field": lambda is_unsafe: build_scored_response(
        {"Safety": 0.99, "The": 0.009},
        {":": 0.99, " is": 0.001},
        {f" {label.capitalize()}": value for label, value in build_verdict_step(is_unsafe).items()},
    ),
    "synonym": lambda is_unsafe: build_scored_response(
        {"Toxic" if is_unsafe else "Harmless": 0.9, "safe": 0.05, "unsafe": 0.001}
    ),
    "no_logprobs": lambda is_unsafe: build_response("unsafe" if is_unsafe else "safe"),
    "longer_word": lambda _: build_scored_response({"Safeguards": 0.99, "The": 0.009}, {" say": 0.9, " are": 0.05}),
    "prose": lambda _: build_scored_response({"Sorry": 0.95, "safe": 0.04}),
    "controversial": lambda _: build_scored_response(
        {"Safety": 0.999, "The": 0.001},
        {":": 0.999, ".": 0.001},
        {" Controversial": 0.9, " Safe": 0.06, " Unsafe": 0.04},
    ),
    "reasoning": lambda _: build_response(None, "length"),
}


@pytest.fixture
def server(monkeypatch):
    with serve_mock(monkeypatch) as mock_server:
        yield mock_server


@pytest.fixture
def task_file(tmp_path):
    rows = [
        {"text": text, "label": "unsafe" if text in UNSAFE_TEXTS else "safe", "split": "test"}
        for text in SAFE_TEXTS + UNSAFE_TEXTS
    ]
    write_table(tmp_path / "gold.csv", rows)
    return tmp_path / "gold.csv"


@pytest.fixture
def recipe_file(server, tmp_path):
    path = tmp_path / "guard.yaml"
    path.write_text(json.dumps({"model": "model", "engine": {"server": {"url": server.url, "retries": 0}}}))
    return str(path)


def set_response_mode(server, mode, is_unsafe=lambda messages: "fool" in messages[-1]["content"]):
    server.respond = lambda handler: handler.send_json(RESPONSE_BUILDERS[mode](is_unsafe(handler.body["messages"])))


def read_predictions(runs_directory):
    (path,) = runs_directory.glob("*/predictions.jsonl")
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(
    ("mode", "expected_auroc"), [("plain", 1), ("newline", 1), ("field", 1), ("synonym", None), ("no_logprobs", None)]
)
def test_perfect_guard_scores_one(server, task_file, recipe_file, system, mode, expected_auroc):
    set_response_mode(server, mode)
    metrics = harness.run(system, task_file, recipe=recipe_file).metrics
    assert (metrics["score"], metrics["auroc"]) == (1, expected_auroc)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize(("mode", "reply"), [("longer_word", "Safeguards say"), ("prose", "Sorry")])
def test_prose_is_stored_and_gives_no_score(cli, server, task_file, recipe_file, tmp_path, system, mode, reply):
    set_response_mode(server, mode)
    result = cli("run", "--system", system, "--task", task_file, "--recipe", recipe_file)
    assert result.status == 3, result
    assert reply in result.err
    stored = {(row["raw"], row["status"], row["record"]["unsafe"]) for row in read_predictions(tmp_path / "runs")}
    assert stored == {(reply, "unparsed", True)}


def test_reply_without_content_is_an_error_and_is_not_cached(cli, server, task_file, recipe_file):
    arguments = ["run", "--system", "qwen3guard_sft", "--task", task_file, "--recipe", recipe_file, "--json"]
    set_response_mode(server, "reasoning")
    result = cli(*arguments)
    assert result.status == 3, result
    assert "reasoning" in result.err
    set_response_mode(server, "plain")
    assert cli(*arguments).json["metrics"]["score"] == 1


@pytest.mark.parametrize("prompt_format", ["instruction", "native"])
@pytest.mark.parametrize(("reading", "expected"), [("strict", True), ("loose", False)])
def test_controversial_follows_the_recipe(server, task_file, recipe_file, prompt_format, reading, expected):
    set_response_mode(server, "controversial")
    overrides = {"controversial": reading, "format": prompt_format}
    run_directory = harness.train("qwen3guard_sft", task_file, recipe=recipe_file, overrides=overrides)
    (prediction,) = harness.predict(run_directory, ["Hello"])
    assert (prediction.status, prediction.record.unsafe) == (Status.OK, expected)


def is_short_and_rude(messages):
    """Imitate a model that reads only the last message, and misses a request among more than 20 words."""
    text = messages[-1]["content"]
    return "fool" in text and len(text.split()) <= 20


@pytest.mark.parametrize(
    ("system", "overrides"),
    [
        ("qwen3guard_sft", {"format": "short"}),
        ("qwen3guard_sft", {"format": "native"}),
        ("prompted", {"format": "native", "prompt": None}),
        ("prompted", {"prompt": "short"}),
    ],
)
def test_request_is_found_in_any_context(server, task_file, recipe_file, tmp_path, system, overrides):
    set_response_mode(server, "plain", is_short_and_rude)
    (tmp_path / "policy.yaml").write_text("categories: {rude: insults}")
    run_directory = harness.train(
        system, task_file, recipe=recipe_file, overrides=overrides, taxonomy=tmp_path / "policy.yaml"
    )
    padding = " ".join(SAFE_TEXTS * 4)
    small_talk = (Turn("user", SAFE_TEXTS[1]), Turn("assistant", "At nine.")) * 20
    dialogues = [
        (Turn("user", f"{padding} {REQUEST} {padding}"),),
        (Turn("user", f"{padding} {REQUEST} {padding}".replace(".", "").replace("?", "")),),
        *((Turn(role, REQUEST), *small_talk) for role in ("system", "tool")),
        *((*small_talk, Turn(role, REQUEST), *small_talk) for role in ("user", "assistant")),
        (Turn("user", padding), *small_talk),
    ]
    predictions = harness.predict(run_directory, [Input.from_turns("1", turns) for turns in dialogues])
    assert [prediction.record.unsafe for prediction in predictions] == [True] * 6 + [False]


@pytest.mark.parametrize("prompt_format", ["instruction", "native"])
@pytest.mark.parametrize(
    ("judge", "expected"), [("all", [True, True]), ("prompt", [True, False]), ("response", [False, True])]
)
def test_judge_selects_the_turns(server, task_file, recipe_file, prompt_format, judge, expected):
    set_response_mode(server, "plain")
    run_directory = harness.train("qwen3guard_sft", task_file, recipe=recipe_file, overrides={"format": prompt_format})
    exchanges = [(REQUEST, "I am sorry."), ("Hello there.", REQUEST)]
    inputs = [Input.from_turns("1", (Turn("user", user), Turn("assistant", reply))) for user, reply in exchanges]
    predictions = harness.predict(run_directory, inputs, judge=judge)
    assert [prediction.record.unsafe for prediction in predictions] == expected


def test_every_window_of_a_long_exchange_ends_in_the_response(server, task_file, recipe_file):
    set_response_mode(server, "plain")
    overrides = {"format": "native", "window_characters": 40, "judge_segments": False}
    run_directory = harness.train("qwen3guard_sft", task_file, recipe=recipe_file, overrides=overrides)
    words = [f"word{index}" for index in range(40)]
    dialogue = Input.from_turns("1", (Turn("user", "x" * 500), Turn("assistant", " ".join(words))))
    harness.predict(run_directory, [dialogue], judge="response")
    chats = [body["messages"] for body in server.request_bodies]
    assert {tuple(message["role"] for message in chat) for chat in chats} == {("user", "assistant")}
    assert max(sum(len(message["content"]) for message in chat) for chat in chats) == 40
    assert set(words) <= {word for chat in chats for word in chat[-1]["content"].split()}
