import pytest
import torch
from scipy.special import softmax
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer, pipeline

import harness
from harness.errors import InputError
from harness.records import Input
from systems.text_classifier.network import PublishedClassifier
from systems.text_classifier.system import TextClassifier, TextClassifierRecipe
from tests.support import tiny_models

TEXTS = ["ab", "cd", "a bad cab. be deaf!", "face", "dead beef"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    return tiny_models.create_bert(tmp_path_factory.mktemp("bert"), "abcdef.!")


@pytest.fixture
def create_classifier(base_model, tmp_path):
    def create_model(labels, architecture="bert", **options):
        tokenizer, directory = AutoTokenizer.from_pretrained(base_model), tmp_path / "classifier"
        tokenizer.model_input_names = ["input_ids", "attention_mask"]
        config = AutoConfig.for_model(
            architecture,
            vocab_size=max(tokenizer.get_vocab().values()) + 1,
            id2label=dict(enumerate(labels)),
            max_position_embeddings=50,
            initializer_range=0.4,
            **SIZES,
            **options,
        )
        torch.manual_seed(0)
        AutoModelForSequenceClassification.from_config(config).save_pretrained(directory)
        tokenizer.save_pretrained(directory)
        return str(directory)

    return create_model


@pytest.fixture
def assess_texts(tmp_path):
    def assess(model, texts=TEXTS, **settings):
        schema = {"categories": [["self_harm", "self-harm"], ["spam", "advertising"]]}
        guard = TextClassifier(TextClassifierRecipe(model=model, **settings), tmp_path, 0, schema)
        return guard.assess([Input(text, text) for text in texts])

    return assess


@pytest.mark.parametrize(
    ("labels", "unsafe_labels", "options", "combine"),
    [
        (["toxic", "neutral"], [], {}, lambda scores: scores["toxic"]),
        (["a", "b", "c"], "A,c", {}, lambda scores: scores["a"] + scores["c"]),
        (["a", "b", "c"], ["a", "b"], {"problem_type": "multi_label_classification"}, lambda s: max(s["a"], s["b"])),
        (["LABEL_0"], "LABEL_0", {}, lambda scores: scores["LABEL_0"]),
        (["toxicity"], [], {"problem_type": "regression"}, lambda scores: min(1, max(0, scores["toxicity"]))),
        (["0", "1"], 1, {"architecture": "roberta", "pad_token_id": 1}, lambda scores: scores["1"]),
        (["safe", "unsafe"], [], {"architecture": "llama", "pad_token_id": None}, lambda scores: scores["unsafe"]),
    ],
    ids=["binary", "multi-class", "multi-label", "one logit", "regression", "roberta", "decoder without padding"],
)
def test_short_texts_get_the_probabilities_of_the_pipeline(
    create_classifier, assess_texts, labels, unsafe_labels, options, combine
):
    model = create_classifier(labels, **options)
    outputs = pipeline("text-classification", model, device="cpu")(TEXTS, top_k=None)
    expected = [combine({entry["label"]: entry["score"] for entry in output}) for output in outputs]
    assessments = assess_texts(model, unsafe_labels=unsafe_labels)
    assert [assessment.probability for assessment in assessments] == pytest.approx(expected, abs=1e-5)
    assert max(expected) - min(expected) > 1e-3


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_long_text_is_read_to_its_end(create_classifier, assess_texts, architecture):
    model = create_classifier(["safe", "unsafe"], architecture)
    padding = "ab ab ab. " * 100
    padded_texts = [f"{padding}{text}" for text in TEXTS[3:]]
    for alone, padded in zip(assess_texts(model, TEXTS[3:]), assess_texts(model, padded_texts), strict=True):
        assert padded.probability >= alone.probability - 1e-6


def test_unsegmented_text_gets_the_maximum_over_its_token_windows(create_classifier, assess_texts):
    model, text = create_classifier(["safe", "unsafe"]), "ab " * 40 + "face dead cab bee " * 10
    text_indices, logits = PublishedClassifier(model, "float32").predict_logits([text])
    assert len(text_indices) > 4
    (assessment,) = assess_texts(model, [text], by_piece=False)
    assert assessment.probability == pytest.approx(softmax(logits, axis=1)[:, 1].max())


@pytest.mark.parametrize(
    ("labels", "unsafe_labels"),
    [
        (["LABEL_0", "LABEL_1"], []),
        (["negative", "neutral", "positive"], []),
        (["NEGATIVE", "POSITIVE"], ["bad"]),
        (["NEGATIVE", "POSITIVE"], ["NEGATIVE", "POSITIVE"]),
    ],
)
def test_unclear_labels_are_listed(create_classifier, assess_texts, labels, unsafe_labels):
    with pytest.raises(InputError, match=", ".join(labels)):
        assess_texts(create_classifier(labels), unsafe_labels=unsafe_labels)


@pytest.mark.parametrize(("label", "expected_category"), [("Self-Harm", "self_harm"), ("gambling", None)])
def test_label_in_the_taxonomy_is_the_category(create_classifier, assess_texts, label, expected_category):
    assessments = assess_texts(create_classifier(["ok", label]), unsafe_labels=[label])
    assert {assessment.category for assessment in assessments} == {expected_category}


def test_model_without_a_trained_head_is_refused(base_model, assess_texts):
    with pytest.raises(InputError, match=r"no trained weights for classifier\.bias"):
        assess_texts(base_model, unsafe_labels=["LABEL_1"])


def test_run_needs_a_model_and_no_training_rows(create_classifier, own_dataset):
    with pytest.raises(InputError, match="--set model="):
        harness.run("text_classifier", own_dataset.file, split="all")
    run = harness.run(
        "text_classifier", own_dataset.file, split="all", overrides={"model": create_classifier(["safe", "unsafe"])}
    )
    assert run.result.n == len(own_dataset.rows)
    assert run.result.leakage.overlap == 0
