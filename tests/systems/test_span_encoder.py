from unittest.mock import Mock

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

import harness
from benchmarks.toxicn.modeling.targets import Post
from benchmarks.toxicn.records import NULL, Quad, format_line, parse_line
from harness.data.sources import DataDirectory
from harness.errors import EngineError
from harness.models.linear import LinearClassifier
from harness.registry import open_task
from harness.util.files import read_json
from systems.span_encoder.features import NULL_SPAN, FeatureExtractor, locate_spans
from systems.span_encoder.inference import generate_candidates
from systems.span_encoder.network import SpanNetwork
from systems.span_encoder.ngrams import fit_ngram_classifier, reweight_groups
from systems.span_encoder.recipe import DecodingSettings
from tests.support.tiny_models import SAMPLE_POSTS

TASK = "toxicn_sample"
WINDOW_SIZE = 48
BASE_OVERRIDES = {
    "lexicon": False,
    "post_labels": "none",
    "members": 1,
    "dtype": "float32",
    "training.precision": "float32",
}


@pytest.fixture(scope="module")
def run_directory(bert, tmp_path_factory):
    """A single member that has overfitted the sample's training split."""
    overrides = BASE_OVERRIDES | {
        "model": bert,
        "training.epochs": 60,
        "training.batch_size": 10,
        "training.learning_rate": 3e-3,
        "training.max_tokens": WINDOW_SIZE,
    }
    runs_directory = tmp_path_factory.mktemp("runs")
    return harness.train("span_encoder", TASK, recipe="cpu", overrides=overrides, runs_dir=runs_directory)


@pytest.fixture
def training_texts():
    return [item.text for item in open_task(TASK, DataDirectory(), {}).get_inputs("train")]


def load_member(run_directory, member_index):
    return SpanNetwork.load_trained(run_directory / "system" / f"member_{member_index}", "float32")


def compute_joint_probabilities(members):
    """Return the probabilities of every candidate of a two-token text, with the shape (target, argument, group)."""
    span_count = 4  # NULL, each token, and both tokens.
    windows = FeatureExtractor(members[0].tokenizer, {}, WINDOW_SIZE).encode_windows(["同事"])
    (candidates,) = generate_candidates(members, windows, DecodingSettings(targets=span_count, arguments=span_count))
    assert len(candidates.spans) == span_count**2
    order = np.lexsort(candidates.spans.T[::-1])
    return candidates.probabilities[order].reshape(span_count, span_count, -1)


def factorize_joint_probabilities(joint):
    """Return E[count], P(target), P(argument | target) and P(group | target, argument)."""
    pair_totals = joint.sum(axis=2, keepdims=True)
    target_totals = pair_totals.sum(axis=1, keepdims=True)
    return joint.sum(), target_totals / joint.sum(), pair_totals / target_totals, joint / pair_totals


def test_train_fits_training_split(run_directory):
    assert harness.run(task=TASK, split="train", from_run=run_directory).metrics["quad_hard_f1"] > 0.8


def test_predict_reports_character_offsets_of_spans(run_directory, training_texts, cli):
    text = f"😀 {training_texts[0]}"
    row = cli("predict", run_directory, "--text", text).json
    for quad, details in zip(parse_line(row["prediction"]).quads, row["spans"], strict=True):
        assert (text[slice(*details["target"])] if details["target"] else NULL) == quad.target
        assert (text[slice(*details["argument"])] if details["argument"] else NULL) == quad.argument
        assert 0 < details["confidence"] <= 1


def test_predict_covers_text_longer_than_window(run_directory, training_texts):
    text = "".join(training_texts)
    (prediction,) = harness.predict(run_directory, [text], overrides={"decoding.least_gain": 0.01})
    starts = [details["argument"][0] for details in prediction.details["spans"] if details["argument"]]
    assert not prediction.truncated
    assert min(starts) < WINDOW_SIZE < len(text) - WINDOW_SIZE < max(starts)


@pytest.mark.parametrize("text", ["他们 | 很好 [SEP] 我们 [END]", "他们\n很\r\n好", "|", "\u200b", "[CLS]İİİ"])
def test_predict_output_round_trips_as_single_line(run_directory, text):
    (prediction,) = harness.predict(run_directory, [text])
    line = format_line(prediction.record.quads)
    assert parse_line(line) == prediction.record
    assert len(line.splitlines()) == 1


@pytest.mark.parametrize("index", [0, 5])
def test_predict_is_independent_of_batch(run_directory, training_texts, index):
    batched_predictions = harness.predict(run_directory, training_texts)
    (single_prediction,) = harness.predict(run_directory, [training_texts[index]])
    assert single_prediction.record == batched_predictions[index].record


def test_generate_candidates_rejects_nan(run_directory):
    member = load_member(run_directory, 0)
    torch.nn.init.constant_(member.heads["count"].bias, torch.nan)
    with pytest.raises(EngineError, match="NaN"):
        compute_joint_probabilities([member])


@pytest.mark.parametrize(
    ("target", "argument", "text", "expected"),
    [
        ("猫", "爱睡觉", "猫和狗，猫爱睡觉", ((4, 5), (5, 8))),
        (NULL, "特别爱睡懒觉", "听说它特别爱睡大觉呢", (NULL_SPAN, (3, 9))),
        ("鱼", "会飞", "猫爱睡觉", None),
    ],
    ids=["closest_pair", "fuzzy_match", "no_match"],
)
def test_locate_spans_aligns_gold_to_text(target, argument, text, expected):
    assert locate_spans(Quad.from_group(target, argument, "non-hate"), text) == expected


def test_feature_extractor_flags_tokens_of_lexicon_terms(bert):
    text = SAMPLE_POSTS[-1][:6]
    extractor = FeatureExtractor(AutoTokenizer.from_pretrained(bert), {text[2:4]: ["Region"]}, 32)
    (window,) = extractor.encode_windows([text])
    assert window.lexicon_features.nonzero()[0].tolist() == [3, 3, 4, 4]
    assert window.lexicon_features[3:5].tolist() == [[0, 1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, 0, 1]]


def test_ensemble_reuses_members_and_averages_probabilities(bert):
    single, ensemble = (
        harness.run("span_encoder", TASK, recipe="cpu", overrides=BASE_OVERRIDES | {"model": bert, "members": count})
        for count in (1, 2)
    )
    # A manifest records the build time, so it is equal only if the stage was reused.
    manifest_path = "system/member_0/stage.json"
    assert read_json(ensemble.folder / manifest_path) == read_json(single.folder / manifest_path)
    single_details, ensemble_details = (
        [prediction.details for prediction in run.predictions().values()] for run in (single, ensemble)
    )
    assert ensemble_details != single_details

    members = [load_member(ensemble.folder, index) for index in (0, 1)]
    first_factors, second_factors, ensemble_factors = (
        factorize_joint_probabilities(compute_joint_probabilities(subset))
        for subset in (members[:1], members[1:], members)
    )
    for first, second, averaged in zip(first_factors, second_factors, ensemble_factors, strict=True):
        assert first != pytest.approx(second, rel=1e-3)
        assert averaged == pytest.approx((first + second) / 2, rel=1e-5)


@pytest.mark.parametrize("checkpointing", [False, True])
def test_train_updates_only_top_layers_and_lexicon_head(bert, monkeypatch, checkpointing):
    monkeypatch.setattr("systems.span_encoder.system.load_insult_lexicon", lambda _: {"的": ["Region"]})
    overrides = BASE_OVERRIDES | {
        "model": bert,
        "lexicon": True,
        "training.tuned_layers": 1,
        "training.gradient_checkpointing": checkpointing,
    }
    member_directory = harness.train("span_encoder", TASK, overrides=overrides) / "system" / "member_0"
    base_weights = load_file(f"{bert}/model.safetensors")
    tuned_weights = load_file(member_directory / "model.safetensors")
    changed_names = [name for name in base_weights if not torch.equal(base_weights[name], tuned_weights[name])]
    assert {name.split(".")[2] for name in changed_names} == {"1"}
    assert load_file(member_directory / "heads.safetensors")["lexicon.weight"].any()


def test_reweight_groups_favours_ngram_group_and_preserves_pair_totals(tmp_path):
    posts = [Post("1", "猫爱睡觉", (Quad.from_group("猫", "爱睡觉", "non-hate"),))]
    fit_ngram_classifier(tmp_path, posts, {"狗爱跑": "others"}, ["non-hate", "others"], (1, 2))
    (ngram_probabilities,) = LinearClassifier(tmp_path).predict_probabilities(["狗"])
    probabilities = np.array([[0.3, 0.3], [0.1, 0.1]])
    assert reweight_groups(probabilities, ngram_probabilities, 0) == pytest.approx(probabilities)
    reweighted = reweight_groups(probabilities, ngram_probabilities, 0.5)
    assert reweighted.sum(1) == pytest.approx([0.6, 0.2])
    np.testing.assert_array_less(reweighted[:, 0], reweighted[:, 1])


@pytest.mark.parametrize(
    ("post_labels", "expected_load_count", "expected_example_counts"),
    [("none", 0, {"spans": 30}), ("ngrams", 0, {"spans": 30}), ("all", 1, {"post_labels": 1, "spans": 30})],
)
def test_dry_run_loads_toxicn_only_if_stage_uses_it(
    bert, monkeypatch, post_labels, expected_load_count, expected_example_counts
):
    load_toxicn_posts = Mock(return_value=[("猫爱睡觉", frozenset())])
    monkeypatch.setattr("benchmarks.toxicn.modeling.targets.load_toxicn_posts", load_toxicn_posts)
    overrides = BASE_OVERRIDES | {"model": bert, "post_labels": post_labels}
    report = harness.dry_run("span_encoder", TASK, recipe="cpu", overrides=overrides)
    assert load_toxicn_posts.call_count == expected_load_count
    assert {stage.name: stage.examples for stage in report.stages} == expected_example_counts


def test_train_removes_held_out_posts_from_toxicn(real_data, bert):
    overrides = BASE_OVERRIDES | {"model": bert, "lexicon": True, "post_labels": "all", "training.batch_size": 64}
    result = harness.run("span_encoder", "ccl25", recipe="cpu", overrides=overrides, train_limit=32, limit=200).result
    assert result.leakage.removed_by_source["ToxiCN"] > 3900
    assert result.training["posts_with_groups_only"] > 3000
    assert result.leakage.overlap == 0
