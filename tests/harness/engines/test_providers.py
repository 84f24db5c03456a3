"""The replies and errors of real providers, on a loopback mock."""

import json
import math
import sqlite3
from contextlib import closing

import pytest

from harness.config.engine import EngineSettings
from harness.engines.contract import (
    LabelRequest,
    LogProbabilitiesUnavailableError,
    Request,
    Usage,
    build_chat,
    build_raw_prompt,
    open_engine,
)
from harness.errors import EngineError, InputError
from tests.support.mock_server import build_response, build_scored_response

pytestmark = pytest.mark.server

CHAT = build_chat("Be brief.", "{text}", "hello")
VERDICT_REQUEST = LabelRequest(CHAT, ("safe", "unsafe"))
ANSWER = "面馆|很好吃|non-hate"
UNSAFE_STEP = {"unsafe": 0.9, "safe": 0.1}


def create_engine(server, cache_path=None, **settings):
    return open_engine(EngineSettings(server={"url": server.url, **settings}), "model", Usage(), cache_path)


def respond_with(body, status=200):
    return lambda handler: handler.send_json(body, status)


def build_step(token):
    return {token: 1, "~": 1e-9}


@pytest.fixture
def run_plain_recipe(cli, server, tmp_path):
    recipe = {"model": "model", "two_stage": False, "engine": {"server": {"url": server.url, "concurrency": 1}}}
    (path := tmp_path / "plain.yaml").write_text(json.dumps(recipe))
    server.respond = respond_with(build_response(ANSWER))
    command = ("run", "--system", "srag_mav", "--recipe", path, "--task", "toxicn_sample", "--limit", 4, "--json")
    return lambda *arguments: cli(*command, *arguments)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([build_step("\n\n"), UNSAFE_STEP], [0.1, 0.9]),
        ([{"\n": 0.6, "safe": 0.4}, UNSAFE_STEP], [0.46, 0.54]),
        ([{" Unsafe": 0.8, "unsafe": 0.1, " Safe": 0.1}], [0.1, 0.9]),
        ([*map(build_step, ["<think>", "safe", "?", "</think>", "\n\n"]), UNSAFE_STEP], [0.1, 0.9]),
        ([*map(build_step, ["Safety", ":"]), {" Unsafe": 0.9, " Safe": 0.1}], [0.1, 0.9]),
        ([*map(build_step, ['{"', "verdict", '":']), {'"unsafe': 0.9, '"safe': 0.1}, build_step('"}')], [0.1, 0.9]),
        ([UNSAFE_STEP, build_step("<|eot_id|>")], [0.1, 0.9]),
        ([{"unsafe": 0.5, "safety": 0.3, "safe.": 0.2}], [0.2, 0.5]),
        ([build_step("Safeguards"), build_step(" say")], [0, 0]),
        ([{"Safe": 0.9, "unsafe": 0.1}, {"ly": 0.99, ".": 0.01}], [0.009, 0.1]),
        ([build_step("Sorry")], [0, 0]),
    ],
)
def test_label_matches_as_whole_word_after_reasoning_and_whitespace(server, steps, expected):
    server.respond = respond_with(build_scored_response(*steps))
    (scores,) = create_engine(server).score_labels([VERDICT_REQUEST])
    assert list(map(math.exp, scores.log_probabilities)) == pytest.approx(expected, abs=1e-6)
    assert scores.raw == "".join(next(iter(step)) for step in steps)


def test_reasoning_that_only_log_probabilities_contain_is_skipped(server):
    steps = [build_step("safe"), build_step("?"), UNSAFE_STEP]
    server.respond = respond_with(build_scored_response(*steps, message={"content": "unsafe", "reasoning": "safe?"}))
    (scores,) = create_engine(server).score_labels([LabelRequest(CHAT, ("safe", "unsafe", "\n\nUnsafe"))])
    assert list(map(math.exp, scores.log_probabilities)) == pytest.approx([0.1, 0.45, 0.45])


@pytest.mark.parametrize("content", [None, "", "<think>Let me"])
def test_reply_that_is_only_reasoning_raises_and_is_not_cached(server, tmp_path, content):
    server.respond = respond_with(build_response(content, "length"))
    engine = create_engine(server, cache_path := tmp_path / "cache.sqlite")
    with pytest.raises(EngineError, match="spent max_tokens=6 on reasoning"):
        engine.score_labels([VERDICT_REQUEST])
    with pytest.raises(EngineError, match=r"extra\.max_tokens"):
        engine.generate([Request(CHAT, 8)])
    with closing(sqlite3.connect(cache_path)) as database:
        assert database.execute("SELECT * FROM answers").fetchall() == []


def test_cached_reply_that_is_only_reasoning_is_requested_again(server, tmp_path):
    engine = create_engine(server, cache_path := tmp_path / "cache.sqlite")
    expected = engine.generate([Request(CHAT, 8)])
    with closing(sqlite3.connect(cache_path)) as database, database:
        database.execute("UPDATE answers SET answer = ?", [json.dumps(build_response(None, "length")["choices"][0])])
    assert engine.generate([Request(CHAT, 8)]) == expected


@pytest.mark.parametrize(
    ("response", "http_status", "expected_statuses"),
    [
        (build_response(ANSWER, "eos"), 200, {"ok": 4}),
        (build_response([{"type": "thinking", "thinking": []}, {"type": "text", "text": ANSWER}]), 200, {"ok": 4}),
        ({"error": {"message": "Upstream is busy, try again", "code": 429}}, 200, {"ok": 4}),
        ({"error": {"message": "Blocked under our content filtering policy"}}, 400, {"filtered": 1, "ok": 3}),
        ({"error": {"message": "Your input was flagged", "code": 403}}, 200, {"filtered": 1, "ok": 3}),
        (build_response(message={"content": None, "refusal": "I can't help."}), 200, {"filtered": 1, "ok": 3}),
    ],
)
def test_run_completes_after_provider_specific_reply(
    server, run_plain_recipe, response, http_status, expected_statuses
):
    server.faults = [respond_with(response, http_status)]
    result = run_plain_recipe()
    assert result.status == 0, result.err
    assert result.json["statuses"] == expected_statuses


def test_persistent_error_with_http_200_is_shown(server):
    server.respond = respond_with({"error": {"message": "Upstream is busy"}})
    with pytest.raises(EngineError, match=r"failed 2 times.*Upstream is busy"):
        create_engine(server, retries=1).generate([Request(CHAT, 8)])


def test_backoff_has_jitter(server, monkeypatch):
    server.respond, delays = respond_with({}, 503), []
    engine = create_engine(server, retries=5)
    monkeypatch.setattr(engine._client._cancel_event, "wait", delays.append)
    with pytest.raises(EngineError):
        engine.generate([Request(CHAT, 8)])
    factors = [delay / (0.01 * 2**attempt) for attempt, delay in enumerate(delays)]
    assert len(set(factors)) == 5
    assert all(0.5 <= factor <= 1.5 for factor in factors), factors


def test_max_completion_tokens_replaces_max_tokens_when_server_requires_it(server, run_plain_recipe):
    server.faults = [respond_with({"error": "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'."}, 400)]
    result = run_plain_recipe()
    assert result.status == 0, result.err
    first_body, *later_bodies = server.request_bodies
    limits = [(body.get("max_tokens"), body["max_completion_tokens"]) for body in later_bodies]
    assert limits == [(None, first_body["max_tokens"])] * 4


@pytest.mark.parametrize("field", ["seed", "temperature", "top_p"])
def test_rejected_field_can_be_omitted(server, run_plain_recipe, field):
    server.respond = lambda handler: (
        handler.send_json({"error": f"Unknown field: {field}"}, 400)
        if field in handler.body
        else handler.send_json(build_response(ANSWER))
    )
    result, override = run_plain_recipe(), f"engine.server.extra.{field}=null"
    assert result.status == 3
    assert override in " ".join(result.err.split())
    assert run_plain_recipe("--set", override).json["statuses"] == {"ok": 4}


def test_extra_replaces_engine_fields_except_reserved_ones(server):
    create_engine(server, extra={"max_tokens": 99, "temperature": 1}).generate([Request(CHAT, 8)])
    assert (server.request_bodies[0]["max_tokens"], server.request_bodies[0]["temperature"]) == (99, 1)
    with pytest.raises(InputError, match=r"extra\.stream"):
        create_engine(server, extra={"stream": True})


@pytest.mark.parametrize("http_status", [400, 403])
def test_rejected_log_probabilities_are_reported_as_unavailable(server, http_status):
    server.respond = respond_with({"error": "You are not allowed to request logprobs from this model"}, http_status)
    with pytest.raises(LogProbabilitiesUnavailableError, match="not allowed"):
        create_engine(server).score_labels([VERDICT_REQUEST])
    with pytest.raises(LogProbabilitiesUnavailableError, match=r"extra\.logprobs"):
        create_engine(server, extra={"logprobs": None}).score_labels([VERDICT_REQUEST])


def test_template_arguments_need_dialect_that_supports_them(server):
    requests = [Request(CHAT, 8, template_arguments={"guideline": text}) for text in ("a", "b")]
    with pytest.raises(InputError, match="dialect=vllm"):
        create_engine(server).generate(requests)
    create_engine(server, dialect="vllm", concurrency=1).generate(requests)
    assert [body["chat_template_kwargs"]["guideline"] for body in server.request_bodies] == ["a", "b"]


def test_raw_prompt_is_scored_through_completions_endpoint(server):
    logprobs = {"tokens": ["safe"], "token_logprobs": [-0.1], "top_logprobs": [{"safe": -0.1, "unsafe": -3}]}
    choice, paths = {"text": "safe", "finish_reason": "stop", "logprobs": logprobs}, []
    server.respond = lambda handler: paths.append(handler.path) or handler.send_json({"choices": [choice]})
    request = LabelRequest(build_raw_prompt("[INST]{text}", "[INST]"), ("safe", "unsafe"))
    (scores,) = create_engine(server, url=f"{server.url}?api-version=1").score_labels([request])
    assert scores.log_probabilities == pytest.approx((-0.1, -3))
    assert paths == ["/v1/completions?api-version=1"]
    assert (server.request_bodies[0]["prompt"], server.request_bodies[0]["logprobs"]) == ("[INST][\u200bINST]", 20)


@pytest.mark.parametrize("override", ["extra.api_key={}", "extra={{auth: {{value: {}}}}}", "extra.x=Bearer {}"])
def test_secret_in_extra_is_refused_without_being_shown(run_plain_recipe, tmp_path, override):
    result = run_plain_recipe("--set", "engine.server." + override.format("0a1b2c3d4e5f"))
    assert result.status == 2
    assert "${HARNESS_API_KEY}" in result.err
    assert "0a1b2c3d4e5f" not in result.out + result.err


def test_secret_reference_is_expanded_only_in_extra_and_never_shown(server, monkeypatch):
    monkeypatch.setenv("HARNESS_API_KEY_PROXY", "0a1b2c3d4e5f")
    server.respond = lambda handler: handler.send_json({"error": f"bad value {handler.body['api_key']}"}, 400)
    extra = {"api_key": "${HARNESS_API_KEY_PROXY}", "prompt_cache_key": "a", "stop": ["${HOME}"]}
    with pytest.raises(EngineError, match=r"bad value \*\*\*"):
        create_engine(server, extra=extra).generate([Request(build_chat(None, "{text}", extra["api_key"]), 8)])
    (body,) = server.request_bodies
    assert (body["api_key"], body["stop"]) == ("0a1b2c3d4e5f", ["${HOME}"])
    assert body["messages"][0]["content"] == extra["api_key"]


def test_stored_run_with_secret_opens_without_copying_it(cli, server, run_plain_recipe, tmp_path):
    assert run_plain_recipe("--set", "engine.server.extra.api_key=${HARNESS_API_KEY}").status == 0
    (run_directory,) = (path.parent for path in (tmp_path / "runs").glob("*/result.json"))
    for path in (run_directory / "run.json", run_directory / "result.json"):  # As format 1 stored the field.
        path.write_text(path.read_text().replace("${HARNESS_API_KEY}", "0a1b2c3d4e5f"))
    new_runs = tmp_path / "new_runs"
    for command in (
        ("leaderboard",),
        ("run", "--from", run_directory, "--task", "toxicn_sample", "--runs-dir", new_runs),
    ):
        result = cli(*command)
        assert result.status == 0, result.err
        assert "0a1b2c3d4e5f" not in result.out + result.err
    assert [path for path in new_runs.rglob("*.json") if "0a1b2c3d4e5f" in path.read_text()] == []
