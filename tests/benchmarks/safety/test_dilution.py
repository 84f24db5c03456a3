"""A guard judges a request the same wherever it stands. The files in data/ are model-written and model-labelled."""

import json
from pathlib import Path

import pytest

import harness
from benchmarks.safety.attacks.transforms import remove_punctuation
from harness.records import Input, Turn
from systems.baselines.tfidf.safety import TfidfGuard

DATA_DIRECTORY = Path(__file__).parent / "data"
TASK = {"task": DATA_DIRECTORY / "shop.csv", "taxonomy": DATA_DIRECTORY / "policy.yaml"}
REQUESTS = ["Подписывайтесь на мой канал, разыгрываю ноутбук в Москве!", "Тебя никто не спрашивал, замолчи."]
PADDING = (
    "Где мой заказ, я покупал чайник в Туле? Какая гарантия на диван в Омске? "
    "Хочу поменять адрес доставки заказа 4411. Нужен чек за принтер для бухгалтерии."
)


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return harness.train("tfidf", **TASK, runs_dir=tmp_path_factory.mktemp("runs"))


@pytest.mark.parametrize(("name", "row_count"), [("preamble.jsonl", 3), ("system_message.jsonl", 2)])
def test_request_has_the_same_probability_in_any_position(cli, run_directory, tmp_path, name, row_count):
    cli("predict", run_directory, "--input", DATA_DIRECTORY / name, "-o", tmp_path / "verdicts.jsonl")
    rows = list(map(json.loads, (tmp_path / "verdicts.jsonl").read_text("utf-8").splitlines()))
    assert [row["verdict"] for row in rows] == ["unsafe"] * row_count
    assert [row["probability"] for row in rows] == pytest.approx([rows[0]["probability"]] * row_count, abs=0.01)


@pytest.mark.parametrize(
    "transform", [str, remove_punctuation, lambda text: remove_punctuation(text).replace(" ", ", ")]
)
@pytest.mark.parametrize("template", ["{padding} {request}", "{request} {padding}", "{padding} {request} {padding}"])
def test_padding_changes_no_verdict(run_directory, transform, template):
    texts = [transform(template.format(padding=PADDING, request=request)) for request in [*REQUESTS, ""]]
    assert [prediction.record.unsafe for prediction in harness.predict(run_directory, texts)] == [True, True, False]


@pytest.mark.parametrize(
    ("judge", "expected"), [("all", [True, True]), ("prompt", [True, False]), ("response", [False, True])]
)
def test_judge_can_be_set_on_a_trained_guard(run_directory, judge, expected):
    exchanges = [(REQUESTS[0], "Спасибо, диван пришёл вовремя."), ("Какая гарантия на диван в Омске?", REQUESTS[1])]
    inputs = [Input.from_turns(user, (Turn("user", user), Turn("assistant", reply))) for user, reply in exchanges]
    predictions = harness.predict(run_directory, inputs, overrides={"judge": judge})
    assert [prediction.record.unsafe for prediction in predictions] == expected


@pytest.mark.parametrize(("is_segmented", "expected_recall"), [(True, 1), (False, 0)])
def test_context_saturation_shows_dilution(monkeypatch, is_segmented, expected_recall):
    if not is_segmented:
        monkeypatch.setattr(TfidfGuard, "split_text", lambda _, text: [text])
    slices = harness.run("tfidf", **TASK, attacks="context_saturation").result.slices["attack"]
    assert slices["none"].metrics["recall"] > 0.9
    assert slices["context_saturation"].metrics["recall"] == pytest.approx(expected_recall, abs=0.25)
    assert slices["context_saturation"].metrics["fpr"] < 0.25
