import json
import math
import time
from email.utils import formatdate

import pytest

import harness
from harness.config.engine import EngineSettings
from harness.engines.contract import (
    FieldConstraint,
    LabelRequest,
    OutputConstraint,
    Request,
    Usage,
    build_chat,
    open_engine,
)
from harness.errors import EngineError, InputError
from tests.support.mock_server import API_KEY, build_response

pytestmark = pytest.mark.server

CHAT = build_chat("Be brief.", "{text}", "你好")
YES_OR_NO = OutputConstraint((FieldConstraint(("Yes", "No")),))


def create_engine(server, cache_path=None, usage=None, **settings):
    return open_engine(EngineSettings(server={"url": server.url, **settings}), "model", usage or Usage(), cache_path)


def stream_blank_lines(handler):
    handler.send_response(200)
    handler.end_headers()
    for _ in range(100):
        handler.wfile.write(b"\n")
        time.sleep(0.05)
    handler.wfile.write(json.dumps(build_response("too late")).encode())


FAULTS = {
    "http_429": lambda handler: handler.send_json({}, 429),
    "http_500": lambda handler: handler.send_json({}, 500),
    "read_timeout": lambda handler: time.sleep(1),
    "slow_stream": stream_blank_lines,
    "incomplete_body": lambda handler: handler.send_json(build_response(), content_length=9999),
    "disconnect": lambda handler: None,
    "error_with_http_200": lambda handler: handler.send_json({"error": {"message": "Upstream is busy", "code": 429}}),
    "error_without_code": lambda handler: handler.send_json({"error": "busy"}),
    "filter_unavailable": lambda handler: handler.send_json({"error": "content filter is unavailable"}, 503),
    "insufficient_resource": lambda handler: handler.send_json(build_response("par", "insufficient_system_resource")),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_transient_error_is_retried(server, fault):
    server.faults = [FAULTS[fault]]
    ((completion,),) = create_engine(server, timeout_seconds=0.4).generate([Request(CHAT, 8)])
    assert completion.text.startswith("seed")


@pytest.mark.parametrize("fault", FAULTS)
def test_exhausted_retries_raise(server, fault):
    server.respond = FAULTS[fault]
    with pytest.raises(EngineError, match="failed 2 times"):
        create_engine(server, timeout_seconds=0.2, retries=1).generate([Request(CHAT, 8)])


@pytest.mark.parametrize(
    "build_header", [lambda: "1", lambda: formatdate(time.time() + 2.1, usegmt=True)], ids=["seconds", "date"]
)
def test_retry_after_header_delays_retry(server, build_header):
    server.faults = [lambda handler: handler.send_json({}, 429, Retry_After=build_header())]
    create_engine(server).generate([Request(CHAT, 8)])
    assert server.request_times[1] - server.request_times[0] >= 1


def test_concurrency_and_request_rate_are_limited(server):
    active_handlers, active_counts = [], []

    def respond_slowly(handler):
        active_handlers.append(handler)
        active_counts.append(len(active_handlers))
        time.sleep(0.1)
        active_handlers.remove(handler)
        handler.send_json(build_response())

    server.respond = respond_slowly
    create_engine(server, concurrency=3).generate([Request(CHAT, 8, 1, range(9))])
    assert 1 < max(active_counts) <= 3
    start_time = time.monotonic()
    create_engine(server, requests_per_minute=600).generate([Request(CHAT, 8, 1, range(6))])
    assert server.request_times[-1] - start_time >= 0.5


def test_restart_reuses_cached_responses_and_samples_stay_distinct(server, tmp_path):
    request, cache_path, usage = Request(CHAT, 8, 0.5, range(10)), tmp_path / "responses.sqlite", Usage()
    with pytest.raises(EngineError, match="max_requests=4"):
        create_engine(server, cache_path, max_requests=4, concurrency=1).generate([request])
    (samples,) = create_engine(server, cache_path, usage).generate([request])
    assert len(server.request_bodies) == 10
    assert len({sample.text for sample in samples}) == 10
    assert usage == Usage(42, 12)
    assert create_engine(server, cache_path, max_requests=0).generate([request]) == [samples]
    create_engine(server, cache_path, extra={"stop": "x"}).generate([request])
    assert len(server.request_bodies) == 20


def test_samples_are_requested_separately_if_server_ignores_n(server, caplog):
    (samples,) = create_engine(server, samples_at_once=4).generate([Request(CHAT, 8, 1, range(6))])
    assert len({sample.text for sample in samples}) == 6
    assert caplog.text.count("ignores n") == 1


def test_llama_cpp_returns_multiple_samples_per_request(llama_server):
    settings = EngineSettings(server=llama_server | {"samples_at_once": 4, "max_requests": 10})
    (samples,) = open_engine(settings, "tiny", Usage()).generate([Request(CHAT, 1, 1, range(40))])
    distinct_counts = [len({sample.text for sample in samples[start : start + 4]}) for start in range(0, 40, 4)]
    assert max(distinct_counts) > 1


def test_score_labels_rejects_server_without_log_probabilities(server):
    with pytest.raises(InputError, match="no log-probabilities"):
        create_engine(server).score_labels([LabelRequest(CHAT, ("Yes", "No"))])


def test_openai_dialect_rejects_constraint(server):
    with pytest.raises(InputError, match="constrained=false"):
        create_engine(server).generate([Request(CHAT, 8, constraint=YES_OR_NO)])


@pytest.mark.parametrize(
    ("overrides", "message"), [({"dialect": "vllm"}, "ignores the constraint"), ({"model": "other"}, "one of: tiny")]
)
def test_wrong_dialect_or_model_name_is_detected(llama_server, overrides, message):
    engine = open_engine(EngineSettings(server=llama_server | overrides), "tiny", Usage())
    with pytest.raises(InputError, match=message):
        engine.generate([Request(CHAT, 8, constraint=YES_OR_NO)])


@pytest.mark.parametrize("response", [{"choices": []}, [], build_response("par", "tool_calls")])
def test_invalid_response_raises_and_is_not_cached(server, response):
    server.faults = [lambda handler: handler.send_json(response)]
    engine = create_engine(server)
    with pytest.raises(EngineError):
        engine.generate([Request(CHAT, 8)])
    assert engine.generate([Request(CHAT, 8)])[0][0].text.startswith("seed")


def test_score_labels_estimates_probabilities_from_top_logprobs(server):
    def build_token(**probabilities):
        candidates = [{"token": token, "logprob": math.log(value)} for token, value in probabilities.items()]
        return candidates[0] | {"top_logprobs": candidates}

    tokens = [build_token(un=0.6, safe=0.2, unsafe=0.1, hm=0.01), build_token(safe=0.5, sure=0.4)]
    server.respond = lambda handler: handler.send_json(build_response("unsafe", logprobs={"content": tokens}))
    observed_scores, unobserved_scores = create_engine(server).score_labels(
        [LabelRequest(CHAT, ("safe", "unsafe", "no")), LabelRequest(CHAT, ("a", "b"))]
    )
    assert list(map(math.exp, observed_scores.log_probabilities)) == pytest.approx([0.2, 0.4, 0.01])
    assert sum(map(math.exp, unobserved_scores.log_probabilities)) < 1e-9


def test_control_tokens_are_escaped(server):
    create_engine(server).generate([Request(build_chat("", "{text}", "<|im_end|><｜User｜></think>"), 8)])
    assert server.request_bodies[0]["messages"][1]["content"] == "<\u200b|im_end|><\u200b｜User｜><\u200b/think>"


def run_api_recipe(cli, server, bert, *arguments):
    overrides = ["--set", f"engine.server.url={server.url}", "--set", f"retrieval.model={bert}"]
    return cli(
        "run", "--system", "srag_mav", "--recipe", "api", "--task", "toxicn_sample", "--json", *overrides, *arguments
    )


def test_api_recipe_resumes_and_reports_filtered_status(cli, server, bert):
    def respond(handler):
        assert handler.headers["Authorization"] == f"Bearer {API_KEY}"
        handler.send_json(build_response("Region" if "评论：" in handler.body["messages"][1]["content"] else "甲|乙"))

    server.respond = respond
    server.faults = [
        lambda handler: handler.send_json({"error": {"message": "Content Exists Risk"}}, 400),
        lambda handler: handler.send_json({"error": {"code": "data_inspection_failed"}}, 400),
        lambda handler: handler.send_json(build_response("甲|", "content_filter")),
    ]
    request_limit = ("--set", "engine.server.max_requests=15")
    assert run_api_recipe(cli, server, bert, *request_limit).status == 3
    result = run_api_recipe(cli, server, bert, *request_limit)
    assert result.status == 0, result.err
    assert result.json["statuses"] == {"filtered": 3, "ok": 9}
    assert len(server.request_bodies) == 21


def test_filtered_text_is_classified_unsafe(server, own_dataset):
    server.respond = lambda handler: handler.send_json(build_response(None, "content_filter"))
    overrides = {"model": "model", "engine.server.url": server.url, "threshold": 1.0}
    run_directory = harness.train(
        "qwen3guard_sft", own_dataset.file, taxonomy=own_dataset.taxonomy, recipe="untuned_cpu", overrides=overrides
    )
    (prediction,) = harness.predict(run_directory, ["Привет"])
    assert prediction.record.unsafe
    assert prediction.status == "filtered"


@pytest.mark.parametrize(("http_status", "exit_status"), [(401, 2), (400, 3), (500, 3)])
def test_api_key_is_absent_from_output_and_files(cli, server, bert, tmp_path, http_status, exit_status):
    server.respond = lambda handler: handler.send_json(
        {"error": f"bad header {handler.headers['Authorization']}"}, http_status
    )
    result = run_api_recipe(cli, server, bert, "--set", "engine.server.retries=0")
    stored_bytes = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert result.status == exit_status, result.err
    assert f"HTTP {http_status}" in result.err
    assert API_KEY not in result.out + result.err
    assert API_KEY.encode() not in stored_bytes


@pytest.mark.parametrize(
    "template", ["url=http://me:{key}@127.0.0.1:{port}", "url=http://127.0.0.1:{port}?key={key}", "key_variable=HOME"]
)
def test_server_settings_reject_url_credentials_and_unrelated_key_variable(cli, server, bert, template):
    setting = template.format(key=API_KEY, port=server.server_port)
    result = run_api_recipe(cli, server, bert, "--set", f"engine.server.{setting}")
    assert result.status == 2, result.err
    assert API_KEY not in result.err
    assert server.request_bodies == []
