"""Every quadruple system trains on English posts with their own groups. No published data is available here."""

import re
import string

import pytest

import harness
from benchmarks.toxicn.records import GROUPS, Quad, is_group
from harness.errors import InputError
from harness.records import Status
from systems.span_encoder.features import locate_spans
from tests.support import english_posts

TEXT_BY_ID = {str(row["id"]): row["content"] for row in english_posts.build_rows()}
GROUP_LIST = "Age, Line of work"


@pytest.fixture
def dataset(tmp_path):
    return english_posts.write_rows(tmp_path / "own.json")


@pytest.fixture(scope="module")
def sentencepiece_encoder(tmp_path_factory):
    """A tiny XLM-R. A word's first token includes the preceding space, and an unknown word starts with a lone space."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast, XLMRobertaConfig, XLMRobertaModel

    directory = tmp_path_factory.mktemp("xlm_roberta")
    words = sorted(set(re.findall(r"\w+", " ".join(TEXT_BY_ID.values()).lower())) - {"taxi", "slow"})
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *string.ascii_lowercase, *",.:", *(f"▁{word}" for word in words)]
    backend = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    backend.pre_tokenizer = pre_tokenizers.Metaspace()
    backend.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", unk_token="<unk>").save_pretrained(directory)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    XLMRobertaModel(XLMRobertaConfig(vocab_size=len(pieces), **shape)).save_pretrained(directory)
    return str(directory)


def assert_predicts_own_groups(run):
    assert run.result.statuses == {"ok": run.result.n}
    for id, prediction in run.predictions().items():
        for quad in prediction.record.quads:
            assert is_group(quad.group, english_posts.GROUPS), quad
            assert all(span == "NULL" or span in TEXT_BY_ID[id] for span in quad[:2]), quad


def assert_prompts_list_own_groups(requests):
    prompts = ["\n".join(message.content for message in request.chat) for request in requests]
    assert GROUP_LIST in prompts[-1]
    for prompt in prompts:
        assert not re.search("|".join([*GROUPS, "[一-鿿]"]), prompt), prompt


def test_span_encoder_gives_exact_offsets_with_sentencepiece(dataset, sentencepiece_encoder):
    training = {"epochs": 25, "learning_rate": 3e-3, "max_tokens": 48, "precision": "float32"}
    overrides = {"model": sentencepiece_encoder, "members": 1, "training": training, "dtype": "float32"}
    run = harness.run("span_encoder", dataset, recipe="cpu", overrides=overrides)
    assert_predicts_own_groups(run)
    assert run.metrics["quad_hard_f1"] > 0.5
    assert run.result.training["skipped"].startswith("lexicon, post_labels")
    for id, prediction in run.predictions().items():
        for quad, offsets in zip(prediction.record.quads, prediction.details["spans"], strict=True):
            assert [TEXT_BY_ID[id][slice(*offsets[name])] for name in ("target", "argument")] == list(quad[:2])
            assert [span.strip() for span in quad[:2]] == list(quad[:2])


def test_locate_spans_prefers_whole_words():
    quad = Quad.from_group("men", "agree", "non-hate")
    assert locate_spans(quad, "men and women agree", prefer_words=True) == ((0, 3), (14, 19))


def test_english_posts_with_built_in_groups_skip_toxicn(tmp_path, bert):
    rows = [row | {"output": re.sub("Age|Line of work", "others", row["output"])} for row in english_posts.build_rows()]
    overrides = {"model": bert, "post_labels": "all", "members": 1}
    dataset = english_posts.write_rows(tmp_path / "a.json", rows)
    report = harness.dry_run("span_encoder", dataset, recipe="cpu", overrides=overrides)
    assert {stage.name: stage.examples for stage in report.stages} == {"post_labels": 0, "spans": report.examples}


def test_basic_sft_prompt_and_repair_use_own_groups(dataset, qwen2, fake_engine):
    fake_engine.reply = lambda *_: "NULL | NULL | line of work | hate"
    overrides = {"model": qwen2, "sft.pruning": None, "sft.epochs": 0.2, "prompts": "full", "engine.name": "fake"}
    overrides["sft.max_prompt_tokens"] = 2000
    assert_predicts_own_groups(harness.run("basic_sft", dataset, recipe="cpu", overrides=overrides))
    assert_prompts_list_own_groups(fake_engine.requests)


def test_srag_mav_constrains_answers_to_own_groups(dataset, qwen2, sentencepiece_encoder):
    overrides = {"model": qwen2, "sft.pruning.layers": "-+", "retrieval.model": sentencepiece_encoder}
    overrides |= {"voting.threshold": 2, "max_new_tokens": 600}
    assert_predicts_own_groups(harness.run("srag_mav", dataset, recipe="cpu", overrides=overrides, limit=2))


def test_srag_mav_prompts_list_own_groups(dataset, qwen2, fake_engine):
    fake_engine.reply = lambda request, _: "AGE" if "Opinion:" in request.chat[-1].content else "NULL|NULL"
    overrides = {"model": qwen2, "retrieval": None, "engine.name": "fake"}
    run = harness.run("srag_mav", dataset, recipe="prompt_only", overrides=overrides)
    assert {prediction.record.quads[0].group for prediction in run.predictions().values()} == {"Age"}
    assert_prompts_list_own_groups(fake_engine.requests)


def test_dca_sft_rl_trains_every_applicable_stage(dataset, qwen2, sentencepiece_encoder, fake_engine):
    def generate_reply(request, _):
        if spans := re.findall("“(.*?)”", request.chat[-1].content):
            return f"The subject comes first, and its predicate follows: {', '.join(spans)}."
        return "Analysis: there is no target.\nAnswer:\nNULL|NULL|age"

    fake_engine.reply = generate_reply
    overrides = {
        "prompts": "full",
        "classifier": {"model": sentencepiece_encoder, "training": {"max_tokens": 300}},
        "teacher": {"model": qwen2, "engine": {"name": "fake"}},
        "extractor": {"model": qwen2, "sft": {"pruning": None, "epochs": 0.2, "max_prompt_tokens": 2000}},
        "rl": {
            "max_prompts": 1,
            "batch_size": 4,
            "micro_batch_size": 4,
            "max_new_tokens": 4,
            "max_prompt_tokens": 2000,
        },
        "engine.name": "fake",
    }
    run = harness.run("dca_sft_rl", dataset, recipe="cpu", overrides=overrides)
    assert {prediction.status for prediction in run.predictions().values()} == {Status.OK}
    assert_predicts_own_groups(run)
    assert_prompts_list_own_groups(fake_engine.requests)
    assert run.result.training["skipped"].startswith("lexicon, pseudo_labels")
    assert [row["stage"] for row in run.result.training["classifier"]] == ["1"]


@pytest.mark.parametrize(
    ("system", "overrides", "message"),
    [
        ("srag_mav", {"retrieval": None, "examples.k": 3}, "examples.k has no effect: retrieval is null"),
        ("srag_mav", {"voting": None, "examples.k": 20}, "examples.k has no effect"),
        ("srag_mav", {"sft": None, "second_round.learning_rate": 0.1}, "has no effect: sft is null"),
        ("srag_mav", {"two_stage": False, "second_round.group_weight": 2}, "has no effect: two_stage is false"),
        ("dca_sft_rl", {"classifier": None, "pseudo_labels.rounds": 2}, "has no effect: classifier is null"),
        ("dca_sft_rl", {"extractor": None, "rl.max_prompts": 2}, "has no effect: extractor is null"),
        ("dca_sft_rl", {"teacher.model": "a", "constrained": True}, "constrained has no effect: teacher is set"),
        ("dca_sft_rl", {"slang_meanings": True}, "slang_meanings=true needs Chinese posts"),
    ],
)
def test_setting_without_effect_is_refused(dataset, system, overrides, message):
    with pytest.raises(InputError, match=message):
        harness.dry_run(system, dataset, recipe="cpu", overrides=overrides)
