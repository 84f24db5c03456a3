import re
from pathlib import Path

import numpy as np
import pytest

import harness
from benchmarks.toxicn.corpora import load_insult_lexicon
from benchmarks.toxicn.modeling import targets
from benchmarks.toxicn.modeling.targets import GroupOrder
from benchmarks.toxicn.records import GROUPS, Quad
from harness.errors import InputError
from harness.util.files import read_json
from systems.dca_sft_rl import system
from systems.dca_sft_rl.clues import NO_KEY_INFORMATION, ClueBuilder
from systems.dca_sft_rl.distillation import extract_first_step
from systems.dca_sft_rl.extraction import AnswerFormat, apply_label_constraint
from systems.dca_sft_rl.pseudo_labels import is_consistent
from systems.dca_sft_rl.rewards import REWARD_WEIGHTS, compute_reward_components
from tests.support.tiny_models import SAMPLE_POSTS

TASK = "toxicn_sample"
POST = "要我说，城里人全都很势利，不过楼下的面馆倒是不错"
GOLD = [Quad.from_group("城里人", "全都很势利", "Region")]
ANSWER_FORMAT = AnswerFormat()
format_answer, decode_answer = ANSWER_FORMAT.format_answer, ANSWER_FORMAT.decode_answer


def compute_reward(text, gold=GOLD, with_reasoning=False):
    components = compute_reward_components(text, gold, with_reasoning, ANSWER_FORMAT)
    return sum(REWARD_WEIGHTS[name] * value for name, value in components.items())


def read_stage_manifests(run):
    """Map each stage's name to its manifest, which records the build time and so is equal only after reuse."""
    return {path.parent.name: read_json(path) for path in run.folder.glob("system/*/stage.json")}


@pytest.fixture
def run_system(monkeypatch, qwen2, bert):
    """Return a function that runs the cpu recipe on tiny models. Its keywords are overrides, with `__` for `.`.

    ToxiCN is replaced by every post of the sample, including the held-out ones, and 20 new posts.
    """
    toxicn_texts = [*SAMPLE_POSTS, *(text[::-1] for text in SAMPLE_POSTS[:20])]
    monkeypatch.setattr(targets, "load_toxicn_posts", lambda _: [(text, frozenset()) for text in toxicn_texts])
    monkeypatch.setattr(system, "load_insult_lexicon", lambda _: {"懒散": ["Region"]})
    monkeypatch.setattr(system, "load_slang_meanings", lambda _: {"小气": "吝啬"})
    base_overrides = {
        "classifier.model": bert,
        "classifier.training.epochs": 30,
        "classifier.training.learning_rate": 5e-3,
        "extractor.model": qwen2,
        "extractor.sft.pruning.layers": "-+",
        "rl.max_prompts": 8,
        "rl.max_new_tokens": 8,
        "max_new_tokens": 300,
    }

    def run_with_overrides(**extra_overrides):
        overrides = {key: value for key, value in base_overrides.items() if key.split(".")[0] not in extra_overrides}
        if "extractor" in extra_overrides:
            overrides = {key: value for key, value in overrides.items() if key.startswith("classifier")}
        overrides |= {key.replace("__", "."): value for key, value in extra_overrides.items()}
        return harness.run("dca_sft_rl", TASK, recipe="cpu", overrides=overrides)

    return run_with_overrides


def test_clue_builder_lists_longest_matching_terms():
    builder = ClueBuilder({"懒": ["general"], "懒散": ["Region", "Sexism"], "XY": ["LGBTQ"]}, {"小气": "吝啬"})
    assert builder.build_classifier_clue("xy 天生懒散") == "XY（LGBTQ）；懒散（Region、Sexism）"
    assert builder.build_extractor_clue("又懒又小气") == "懒；小气：吝啬"
    assert builder.build_classifier_clue("你好") == NO_KEY_INFORMATION
    assert ClueBuilder({}, {}).build_extractor_clue("懒") == NO_KEY_INFORMATION


def test_insult_lexicon_has_published_size(real_data):
    assert sum(map(len, load_insult_lexicon(real_data).values())) == 537


@pytest.mark.parametrize(
    ("labels", "predicted_groups", "expected_groups"),
    [
        (set(), ["Region", "non-hate"], ["non-hate", "non-hate"]),
        ({"Region"}, ["Sexism", "non-hate"], ["Region", "non-hate"]),
        ({"Region", "Sexism"}, ["Sexism, Racism"], ["Sexism"]),
        ({"Region", "Sexism"}, ["non-hate", "non-hate"], ["Sexism, Region", "non-hate"]),
    ],
)
def test_apply_label_constraint_restricts_groups_to_labels(labels, predicted_groups, expected_groups):
    quads = [Quad.from_group("甲", "乙", group) for group in predicted_groups]
    constrained_quads = apply_label_constraint(quads, frozenset(labels), GroupOrder(["Sexism, Region"]), GROUPS)
    assert constrained_quads == [Quad.from_group("甲", "乙", group) for group in expected_groups]


@pytest.mark.parametrize(
    ("probabilities", "previous_labels", "expected"),
    [
        pytest.param([0.1, 0.9, 0.1, 0.1, 0.1, 0.1], None, True, id="single_group"),
        pytest.param([0.1, 0.9, 0.1, 0.1, 0.1, 0.1], frozenset(), False, id="differs_from_previous_round"),
        pytest.param([0.1, 0.9, 0.1, 0.1, 0.1, 0.6], None, False, id="both_hate_and_non_hate"),
        pytest.param([0.3] * 6, None, False, id="all_below_threshold"),
    ],
)
def test_is_consistent_requires_unambiguous_unchanged_labels(probabilities, previous_labels, expected):
    assert is_consistent(np.array(probabilities), previous_labels, GROUPS) == expected


def test_reward_uses_published_weights():
    assert compute_reward(format_answer(GOLD, None)) == 1
    assert compute_reward(format_answer(GOLD, "理由"), with_reasoning=True) == 1
    assert compute_reward(format_answer(GOLD, None), with_reasoning=True) == pytest.approx(0.8)
    assert compute_reward("城里人|面馆|Region") == pytest.approx(0.5)
    assert compute_reward("城里|很势利|Region") == pytest.approx(0.2 + 0.3 * 2 / 3 + 0.5 * 3 / 5)
    assert compute_reward("") == 0
    assert compute_reward("随便写写") == 0


def test_reward_decreases_with_extra_span_characters():
    assert compute_reward(f"{POST}|{POST}|Region") < compute_reward("人|势利|Region")
    rewards = [compute_reward(f"城里人|{POST[7:end]}|Region") for end in range(12, len(POST))]
    assert rewards == sorted(set(rewards), reverse=True)


def test_reward_penalises_duplicate_and_spurious_rows():
    row = format_answer(GOLD, None)
    assert compute_reward(f"{row}\n{row}") < compute_reward(f"{row}\n面馆|不错|non-hate") < compute_reward(row)
    two_quads = [*GOLD, Quad.from_group("面馆", "倒是不错", "non-hate")]
    assert compute_reward(f"{row}\n{row}", two_quads) < compute_reward(row, two_quads) < 1
    assert compute_reward(format_answer(two_quads[::-1], None), two_quads) == 1


def test_train_builds_all_stages_and_ablations_reuse_them(run_system):
    full_run = run_system(pseudo_labels__rounds=2)
    assert [row["posts"] for row in full_run.result.training["classifier"]] == [0, 20, 20]
    assert full_run.result.leakage.removed_by_source["ToxiCN"] == 18
    assert full_run.result.leakage.overlap == 0
    assert full_run.result.statuses == {"ok": 12}
    assert "no teacher" in full_run.result.training["reasoning"]
    manifests = read_stage_manifests(full_run)

    classifier_run = run_system(pseudo_labels__rounds=2, extractor=None)
    classifier_stages = manifests.keys() - {"extractor_sft", "extractor_rl"}
    assert read_stage_manifests(classifier_run) == {name: manifests[name] for name in classifier_stages}
    assert classifier_run.metrics["label_accuracy"] <= full_run.metrics["label_accuracy"] + 1 / 12
    assert "classifier only" in classifier_run.result.marks

    sft_run = run_system(pseudo_labels=None, rl=None)
    sft_stages = ("classifier_0", "dev_accuracy_0", "extractor_sft")
    assert read_stage_manifests(sft_run) == {name: manifests[name] for name in sft_stages}


@pytest.mark.parametrize("labels", ["multi_hot", "text"])
def test_mc_dropout_filters_labels_of_model_configured_without_dropout(run_system, qwen2, labels):
    assert read_json(Path(qwen2) / "config.json")["attention_dropout"] == 0
    overrides = {
        "extractor": None,
        "classifier__model": qwen2,
        "classifier__labels": labels,
        "classifier__training__layers": None,
    }
    low_dropout_row, high_dropout_row = (
        run_system(**overrides, pseudo_labels__dropout=rate).result.training["classifier"][1] for rate in (1e-9, 0.6)
    )
    assert low_dropout_row["consistent"] > 0
    assert high_dropout_row["consistent"] == low_dropout_row["consistent"]
    assert high_dropout_row["kept"] < low_dropout_row["kept"]


def test_extractor_prompt_contains_classifier_labels(run_system, fake_engine):
    fake_engine.reply = lambda *_: "甲|乙|others"
    run = run_system(rl=None, pseudo_labels=None, slang_meanings=True, engine__name="fake")
    assert "slang meanings" in run.result.marks
    for request, prediction in zip(fake_engine.requests, run.predictions().values(), strict=True):
        label_line = request.chat[-1].before.split("\n")[1]
        (quad,) = prediction.record.quads
        assert set(quad.group.split(", ")) <= set(label_line.removeprefix("hate: ").split(", "))


def test_distillation_keeps_only_valid_rationales(run_system, fake_engine, qwen2):
    def generate_rationale(request, attempt):
        prompt = request.chat[-1].content
        if attempt != 1 or "Region" in prompt:
            return "不知道"
        return "先看句子的主语和谓语，可以得到：" + "、".join(re.findall("“(.*?)”", prompt))

    fake_engine.reply = generate_rationale
    run = run_system(classifier=None, teacher={"model": qwen2, "engine": {"name": "fake"}}, max_new_tokens=8)
    assert run.result.training["reasoning"] == "kept for 25 of 30 posts"


@pytest.mark.parametrize(
    "echo_prompt",
    [str.strip, lambda prompt: prompt.split("\n\n")[1].partition("\n")[2] * 2],
    ids=["entire_prompt", "repeated_section"],
)
def test_distillation_rejects_echoed_prompt(run_system, fake_engine, qwen2, echo_prompt):
    fake_engine.reply = lambda request, _: echo_prompt(request.chat[-1].content)
    with pytest.raises(InputError, match="no valid rationale for any of 30 posts"):
        run_system(classifier=None, teacher={"model": qwen2, "engine": {"name": "fake"}})


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("步骤1：主语是面馆。\n步骤2：不构成仇恨。\n步骤3：没有群体。", "主语是面馆。"),
        ("好的。\n**步骤一：** 主语是面馆。步骤二：不构成仇恨。步骤三：没有群体。", "主语是面馆。"),
        ("The subject is the shop.\nStep 2: Not hateful.\nStep 3: No group.", "The subject is the shop."),
        ("The subject is the shop.", "The subject is the shop."),
    ],
)
def test_only_the_first_step_of_a_rationale_is_trained_on(reply, expected):
    assert extract_first_step(reply) == expected


def test_decode_answer_selects_consensus_of_samples():
    similar_samples = [f"楼下|面馆{suffix}|non-hate" for suffix in ("很好吃", "很好吃的", "很好", "真很好吃")]
    assert decode_answer("别处|另一句话|Region", *similar_samples, "unparsable") == decode_answer(similar_samples[0])
    assert decode_answer("unparsable", "also unparsable") == []
