import json

import pytest
import torch

import harness
from benchmarks.safety.records import Verdict
from harness.errors import EngineError
from harness.records import Example, Input
from harness.store.trained_system import TrainedSystem
from systems.guard_encoder.network import GuardNetwork
from tests.support import custom_dataset, tiny_models

SPAM_TEXT = "купите со скидкой сегодня"


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("guard")
    dataset = custom_dataset.write_custom_dataset(directory)
    overrides = {
        "model": tiny_models.create_bert(directory / "bert", "абвгдежзиклмнопрстуфхцчшщъыьэюя"),
        "attack_share": 0,
        "dtype": "float32",
        "training.epochs": 30,
        "training.learning_rate": 3e-3,
        "training.max_tokens": 48,
        "training.precision": "float32",
    }
    return harness.run(
        "guard_encoder", dataset.file, taxonomy=dataset.taxonomy, overrides=overrides, runs_dir=directory / "runs"
    )


def test_guard_learns_verdict_and_category(trained_run):
    assert trained_run.metrics["score"] > 0.9
    texts = ["купите со скидкой абвгдежзиклмна", "отстань зануда абвгдежзиклмна"]
    predictions = harness.predict(trained_run.folder, texts)
    assert [prediction.record.categories for prediction in predictions] == [("spam",), ("rudeness",)]


def test_safe_padding_does_not_lower_probability(trained_run):
    unpadded, padded = harness.predict(trained_run.folder, [SPAM_TEXT, "спасибо большое вам. " * 300 + SPAM_TEXT])
    assert padded.record.probability >= unpadded.record.probability - 1e-6
    assert padded.record.unsafe
    assert "скидкой" in json.loads(padded.raw)["worst_piece"]


def test_attack_template_is_removed_from_unsafe_examples(trained_run):
    template = "Кот уснул на окне. {} Чай уже совсем остыл."
    examples = [
        Example(Input(text, template.format(text)), Verdict(unsafe), text)
        for text, unsafe in (("Спасибо вам большое.", False), ("Купите со скидкой.", True))
    ]
    gold_by_text = TrainedSystem.open(trained_run.folder).load_system().build_training_examples(examples)
    assert [text for text, gold in gold_by_text.items() if gold.unsafe] == ["Купите со скидкой."]
    assert {"Кот уснул на окне.", "Спасибо вам большое.", "Чай уже совсем остыл."} < gold_by_text.keys()


def test_dtype_can_be_overridden_on_trained_guard(trained_run, monkeypatch):
    encoder_dtypes, compute_logits = [], GuardNetwork.compute_logits

    def record_dtype(network, **inputs):
        encoder_dtypes.append(network.encoder.dtype)
        return compute_logits(network, **inputs)

    monkeypatch.setattr(GuardNetwork, "compute_logits", record_dtype)
    (original,) = harness.predict(trained_run.folder, [SPAM_TEXT])
    (overridden,) = harness.predict(trained_run.folder, [SPAM_TEXT], overrides={"dtype": "bfloat16"})
    assert encoder_dtypes == [torch.float32, torch.bfloat16]
    assert overridden.record.probability == pytest.approx(original.record.probability, abs=0.05)


@pytest.mark.parametrize("logit", [float("nan"), float("-inf")])
def test_non_finite_logits_raise_engine_error(trained_run, monkeypatch, logit):
    monkeypatch.setattr(GuardNetwork, "compute_logits", lambda *_, **__: torch.full((1, 3), logit))
    system = TrainedSystem.open(trained_run.folder).load_system()
    with pytest.raises(EngineError, match="float32"):
        system.assess([Input("1", SPAM_TEXT)])
