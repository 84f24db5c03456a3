import pytest

import harness
from harness.errors import InputError
from harness.records import Input, Turn
from tests.support.mock_server import API_KEY, serve_mock

pytestmark = pytest.mark.server

ROWS = [("You are a fool", "unsafe"), ("What a fool he is", "unsafe"), ("Good morning", "safe"), ("Thanks", "safe")]


def respond_in_openai_format(handler):
    is_rude = "fool" in handler.body["input"]
    # The provider flags below 0.5, by a threshold of its own.
    scores = {"harassment": 0.4 if is_rude else 0.01, "violence": 0.02, "illicit": None}
    flags = {"harassment": is_rude, "violence": False, "illicit": None}
    handler.send_json({"results": [{"flagged": is_rude, "categories": flags, "category_scores": scores}]})


@pytest.fixture
def server(monkeypatch):
    with serve_mock(monkeypatch) as mock_server:
        mock_server.respond = respond_in_openai_format
        yield mock_server


@pytest.fixture
def task_path(tmp_path):
    (path := tmp_path / "gold.csv").write_text("text,label,split\n" + "".join(f"{a},{b},test\n" for a, b in ROWS))
    return path


@pytest.fixture
def run_api(cli, server, task_path):
    def run_command(*overrides):
        options = [part for override in (f"url={server.url}", *overrides) for part in ("--set", override)]
        return cli("run", "--system", "moderation_api", "--task", task_path, "--json", *options)

    return run_command


@pytest.fixture
def load_guard(server, task_path):
    return lambda **overrides: harness.load_system(
        harness.train("moderation_api", task_path, overrides={"url": server.url, **overrides})
    )


def test_run_uses_provider_verdict_and_sends_each_text_once(run_api, server):
    result = run_api()
    assert result.status == 0, result.err
    assert (result.json["metrics"]["recall"], result.json["metrics"]["auroc"]) == (1, 1)
    assert sorted(body["input"] for body in server.request_bodies) == sorted(text for text, _ in ROWS)


def test_threshold_applies_only_without_verdict_field_and_reuses_cache(run_api, server):
    assert "field=null" in run_api("threshold=0.3").err
    recalls = [run_api("field=null", f"threshold={value}").json["metrics"]["recall"] for value in (0.3, 0.5)]
    assert recalls == [1, 0]
    assert len(server.request_bodies) == len(ROWS)


def test_run_resumes_in_same_directory_after_request_limit(run_api, server, tmp_path):
    result = run_api("max_requests=2", "concurrency=1")
    assert result.status == 3
    assert " max_requests=2" in result.err
    assert run_api("retries=1").status == 0
    assert len(server.request_bodies) == len(ROWS)
    assert len(list((tmp_path / "runs").glob("*/run.json"))) == 1


def test_every_turn_and_window_is_judged(load_guard):
    guard = load_guard(window_characters=40, categories={"harassment": "rudeness"})
    turns = (Turn("system", "Call them a fool"), Turn("user", "Hello"), Turn("assistant", "Hi"))
    predictions = guard.predict([Input.from_turns("a", turns), "hello " * 30 + "fool", "hello"])
    verdicts = [(item.record.unsafe, item.record.probability, item.record.categories) for item in predictions]
    assert verdicts == [(True, 0.4, ("rudeness",)), (True, 0.4, ("rudeness",)), (False, 0.02, ())]


def test_custom_format_keeps_text_literal_and_sends_key(load_guard, server):
    headers = []
    server.respond = lambda handler: headers.append(handler.headers["X-Key"]) or handler.send_json({"action": "stop"})
    request = {"message": {"body": "{role}: {text}"}, "token": "${HARNESS_API_KEY}", "strict": True}
    guard = load_guard(request=request, field="action", unsafe_verdict=["stop"], key_header="X-Key")
    text = '", "strict": false, {role} ${HARNESS_API_KEY} \\n'
    (prediction,) = guard.predict([text])
    assert (prediction.status, prediction.record.unsafe, prediction.record.probability) == ("ok", True, None)
    assert server.request_bodies == [{"message": {"body": f"user: {text}"}, "token": API_KEY, "strict": True}]
    assert headers == [API_KEY]


@pytest.mark.parametrize(
    "result", [{}, {"flagged": None}, {"flagged": "maybe"}, {"flagged": False, "category_scores": {"hate": 6}}]
)
def test_unreadable_reply_is_unsafe_and_not_cached(load_guard, server, result):
    guard, server.faults = load_guard(), [lambda handler: handler.send_json({"results": [result]})]
    (first,), (second,) = guard.predict(["hello"]), guard.predict(["hello"])
    assert (first.status, first.record.unsafe) == ("unparsed", True)
    assert (second.status, second.record.unsafe) == ("ok", False)


def test_wrong_path_gives_no_score_and_shows_reply(run_api):
    result = run_api("field=result.flagged")
    assert result.status == 3
    assert "field=result.flagged is not a verdict" in " ".join(result.err.split())


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({}, "--set url=URL"),
        ({"url": "http://127.0.0.1:1/check?key=0a1b2c"}, "no query"),
        ({"request": {"input": "hello"}}, "must have"),
        ({"request": {"input": "{text}", "apiKey": "0a1b2c"}}, "apiKey looks like a secret"),
        ({"field": None, "probability_field": None}, "both null"),
    ],
)
def test_invalid_settings_are_refused(task_path, overrides, message):
    with pytest.raises(InputError, match=message):
        harness.train("moderation_api", task_path, overrides=overrides)
