import pytest

import harness

TASK = "toxicn_sample"


@pytest.fixture
def base_overrides(qwen2):
    return {"model": qwen2, "sft.pruning": None}


def test_predict_repairs_raw_output(base_overrides, fake_engine):
    fake_engine.reply = lambda *_: "```\n新来的同事｜做事很细心｜非仇恨｜非仇恨\n```"
    run = harness.run("basic_sft", TASK, recipe="cpu", limit=1, overrides=base_overrides | {"engine.name": "fake"})
    assert run.metrics["score"] == 1


def test_predict_reports_cut_off_at_max_new_tokens(base_overrides):
    run = harness.run("basic_sft", TASK, recipe="cpu", overrides=base_overrides | {"max_new_tokens": 2})
    assert run.result.statuses == {"cut_off": 12}
    assert run.result.n == 12
    assert run.metrics["score"] == 0
