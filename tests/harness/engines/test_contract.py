"""Conformance tests that every engine must pass."""

import math
import os
from collections import Counter
from dataclasses import replace
from importlib.util import find_spec

import pytest

from harness.config.engine import EngineSettings
from harness.engines.contract import (
    FieldConstraint,
    LabelRequest,
    OutputConstraint,
    Request,
    Usage,
    build_chat,
    build_raw_prompt,
    open_engine,
)
from harness.util.machine import get_gpu_memory_gb
from tests.support import fake_vllm
from tests.support.tiny_models import SAMPLE_POSTS

CHATS = [build_chat("Be brief.", "{text}", post) for post in SAMPLE_POSTS[:4]]
BACKENDS = [
    "transformers",
    "fake_vllm",
    pytest.param("vllm", marks=pytest.mark.gpu),
    pytest.param("llama.cpp", marks=pytest.mark.server),
]


@pytest.fixture(scope="module")
def usage():
    return Usage()


@pytest.fixture(scope="module", params=BACKENDS)
def engine(request, tuned_model, usage):
    backend, settings = request.param, {"dtype": "float32", "max_prompt_tokens": 400}
    if backend == "vllm" and not (find_spec("vllm") and get_gpu_memory_gb()):
        pytest.skip("vLLM needs a GPU")
    if backend == "llama.cpp":
        settings["server"] = request.getfixturevalue("llama_server")
    else:
        settings["name"] = backend.removeprefix("fake_")
    with pytest.MonkeyPatch.context() as monkeypatch:
        if backend == "fake_vllm":
            fake_vllm.install_modules(monkeypatch)
        return open_engine(EngineSettings(**settings), tuned_model, usage)


@pytest.fixture(scope="module")
def reference_engine(tuned_model):
    """The transformers engine, which test_local.py compares with plain transformers."""
    return open_engine(EngineSettings(name="transformers", dtype="float32"), tuned_model, Usage())


def test_generate_greedy_matches_reference_and_counts_tokens(engine, usage, reference_engine):
    requests = [Request(chat, 1 + 5 * index, samples=range(2)) for index, chat in enumerate(CHATS)]
    initial_usage = replace(usage)
    completions = engine.generate(requests)
    assert completions == reference_engine.generate(requests)
    assert completions[0][0].cut_off
    assert not completions[-1][0].cut_off
    assert completions[-1][0].text == "unsafe\nspam"
    assert usage.prompt > initial_usage.prompt + 40
    assert usage.generated > initial_usage.generated + 4


def test_engine_accepts_empty_requests(engine):
    assert engine.generate([]) == []
    assert engine.score_labels([]) == []


@pytest.mark.parametrize("whole_words", [False, True])
def test_score_labels_matches_reference(engine, reference_engine, whole_words):
    requests = [LabelRequest(chat, ("safe", "unsafe", "unsafe\nspam"), whole_words=whole_words) for chat in CHATS]
    for actual, expected in zip(engine.score_labels(requests), reference_engine.score_labels(requests), strict=True):
        assert actual.log_probabilities == pytest.approx(expected.log_probabilities, abs=0.03)


def test_raw_prompt_matches_equivalent_chat(engine):
    template = "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    chats = [build_raw_prompt(template, SAMPLE_POSTS[0]), CHATS[0]]
    actual, expected = engine.score_labels([LabelRequest(chat, ("safe", "unsafe")) for chat in chats])
    assert actual.log_probabilities == pytest.approx(expected.log_probabilities, abs=0.01)
    actual_samples, expected_samples = engine.generate([Request(chat, 16) for chat in chats])
    assert actual_samples == expected_samples


def test_vllm_usage_statistics_are_disabled(qwen2, monkeypatch):
    monkeypatch.delenv("VLLM_NO_USAGE_STATS", raising=False)
    fake_vllm.install_modules(monkeypatch)
    open_engine(EngineSettings(name="vllm"), qwen2, Usage())
    assert os.environ["VLLM_NO_USAGE_STATS"] == "1"


def test_samples_follow_model_distribution_and_depend_only_on_seed_and_index(engine, reference_engine):
    request = Request(CHATS[0], 1, 1, range(120), seed=1)
    samples, subset, next_seed_samples = engine.generate(
        [request, replace(request, samples=range(50, 60)), replace(request, seed=2)]
    )
    (scores,) = reference_engine.score_labels([LabelRequest(CHATS[0], ("safe", "unsafe"))])
    counts = Counter(sample.text for sample in samples)
    assert counts["safe"] / 120 == pytest.approx(math.exp(scores.log_probabilities[0]), abs=0.13)
    assert subset == samples[50:60]
    assert next_seed_samples != samples
    assert next_seed_samples[:-1] != samples[1:]


@pytest.mark.parametrize("post", [SAMPLE_POSTS[0], 'a "b" \\ c|d\ne [SEP] 😀', "|", "长" * 40 + "短"])
def test_generate_satisfies_constraint(engine, post):
    groups = ("Region", "Region, Sexism")
    constraint = OutputConstraint((FieldConstraint(("NULL",), post), FieldConstraint(groups)), max_rows=2)
    (samples,) = engine.generate([Request(CHATS[0], 320, 1.5, range(4), constraint=constraint)])
    for sample in samples:
        rows = [row.split("|") for row in sample.text.split("\n")]
        assert not sample.cut_off
        assert len(rows) <= 2
        for span, group in rows:
            assert span
            assert span == "NULL" or span in post
            assert group in groups


def test_long_text_is_truncated_and_flagged(engine):
    chats = [CHATS[0], build_chat("Be brief.", "{text}", SAMPLE_POSTS[0] * 200)]
    (short_completion,), (long_completion,) = engine.generate([Request(chat, 1) for chat in chats])
    assert not short_completion.truncated
    assert long_completion.truncated
    short_scores, long_scores = engine.score_labels([LabelRequest(chat, ("safe", "unsafe")) for chat in chats])
    assert not short_scores.truncated
    assert long_scores.truncated
