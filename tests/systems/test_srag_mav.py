import random

import pytest

import harness
from harness.data.sources import DataDirectory
from harness.engines.contract import Message, Request
from harness.errors import InputError
from harness.records import Status
from harness.registry import open_task
from systems.srag_mav.recipe import VotingSettings
from systems.srag_mav.retrieval import sample_epsilon_greedy
from systems.srag_mav.voting import run_voting

TASK = "toxicn_sample"


def get_winning_rows(fake_engine, replies, **settings):
    """Run a single vote. `replies[prompt_index][round_index]` is cycled, and its words are the answer's rows."""
    fake_engine.reply = lambda request, round_index: replies[request.seed][round_index % len(replies[request.seed])]
    requests = [Request((Message("user", "q"),), 8, seed=prompt_index) for prompt_index in range(len(replies))]
    (winner,) = run_voting(
        fake_engine(), [requests], lambda text: tuple(text.split()), VotingSettings(temperature=1, **settings)
    )
    return winner.rows


@pytest.fixture
def base_overrides(qwen2, bert):
    return {
        "model": qwen2,
        "sft.pruning.layers": "-+",
        "sft.epochs": 2,
        "retrieval.model": bert,
        "max_new_tokens": 64,
        "voting.threshold": 3,
    }


@pytest.mark.parametrize(("threshold", "expected"), [(3, ("a",)), (4, ("b",))])
def test_voting_selects_first_answer_to_reach_threshold(fake_engine, threshold, expected):
    replies = [["a", "a", "b", "b", "b"], ["c", "a", "b", "b", "b"]]
    assert get_winning_rows(fake_engine, replies, threshold=threshold) == expected


def test_voting_ignores_row_order(fake_engine):
    assert get_winning_rows(fake_engine, [["a b", "c", "b a", "c"]], threshold=2) == ("a", "b")


def test_voting_by_pair_selects_majority_rows(fake_engine):
    replies = [["a b", "a b c", "a b d", "x", "x", "b", "a b e"]]
    assert get_winning_rows(fake_engine, replies, threshold=5, unit="pair") == ("b", "a")
    assert get_winning_rows(fake_engine, replies, threshold=4) == ("x",)


def test_voting_by_expected_score_pools_similar_pairs(fake_engine):
    replies = [["猫|爱睡觉", "狗|叫得很响", "猫|爱睡觉", "狗|叫得很响亮", "狗|叫得很响", "狗|叫得响", "猫|爱睡觉"]]
    assert get_winning_rows(fake_engine, replies, threshold=3) == ("猫|爱睡觉",)
    assert get_winning_rows(fake_engine, replies, threshold=3, unit="expected") == ("猫|爱睡觉", "狗|叫得很响")


@pytest.mark.parametrize("replies", [[""], [str(index) for index in range(500)]], ids=["unparsable", "all_distinct"])
def test_voting_stops_at_sample_cap(fake_engine, replies):
    assert get_winning_rows(fake_engine, [replies], threshold=5, cap=4) == tuple(replies[0].split())
    assert sum(len(request.samples) for request in fake_engine.requests) == 20


def test_sample_epsilon_greedy_explores_with_probability_epsilon():
    selections = [sample_epsilon_greedy([1, 2, 3, 4], {0}, 50, 4, 0.3, random.Random(seed)) for seed in range(500)]
    for selection in selections:
        assert len(set(selection)) == 4
        assert 0 not in selection
    explored_count = sum(index > 4 for selection in selections for index in selection)
    assert explored_count / 2000 == pytest.approx(0.3, abs=0.04)


def test_sample_epsilon_greedy_returns_nearest_if_no_other_index_is_available():
    assert sample_epsilon_greedy([1, 2], {0}, 3, 4, 1, random.Random(0)) == [1, 2]


def test_cpu_recipe_predicts_substrings_of_post(base_overrides):
    run = harness.run("srag_mav", TASK, recipe="cpu", overrides=base_overrides | {"max_new_tokens": 300})
    texts_by_id = {item.id: item.text for item in open_task(TASK, DataDirectory(), {}).get_inputs("test")}
    assert run.result.statuses == {"ok": 12}
    for input_id, prediction in run.predictions().items():
        for quad in prediction.record.quads:
            for span in {quad.target, quad.argument} - {"NULL"}:
                assert span in texts_by_id[input_id]
            assert quad.hateful == ("non-hate" if quad.group == "non-hate" else "hate")


@pytest.mark.parametrize(
    ("ablation", "expected_chat_count", "expected_example_count"),
    [
        pytest.param({"two_stage": False, "retrieval": None, "voting": None}, 1, 0, id="base"),
        pytest.param({"retrieval": None, "voting": None}, 2, 0, id="+prompt"),
        pytest.param({"voting": None}, 2, 1, id="+SRAG"),
        pytest.param({}, 4, 1, id="+MAV"),
    ],
)
def test_ablation_sends_expected_requests(
    base_overrides, fake_engine, ablation, expected_chat_count, expected_example_count
):
    def generate_reply(request, _):
        prompt = request.chat[-1].content
        if "评论：" in prompt:
            return "Racism,Sexism"
        return "甲|乙|racism, sexism" if "论点|群体" in prompt else "甲|乙"

    fake_engine.reply = generate_reply
    base_overrides["retrieval.show_posts"] = True
    overrides = {key: value for key, value in base_overrides.items() if key.split(".")[0] not in ablation}
    overrides |= ablation | {"prompts": "full", "engine.name": "fake", "sft.max_prompt_tokens": 2000, "sft.epochs": 0.3}
    run = harness.run("srag_mav", TASK, recipe="cpu", limit=1, overrides=overrides)

    (prediction,) = run.predictions().values()
    (quad,) = prediction.record.quads
    assert quad.target == "甲"
    assert quad.argument == "乙"
    assert set(quad.group.split(", ")) == {"Sexism", "Racism"}
    assert quad.hateful == "hate"
    assert len({request.chat for request in fake_engine.requests}) == expected_chat_count
    for request in fake_engine.requests:
        assert "新来的同事做事很细心" in request.chat[-1].content
    assert fake_engine.requests[0].chat[-1].content.count("帖子：") == 1 + expected_example_count


@pytest.mark.parametrize(
    "reply",
    [
        "甲 | 乙 | Region | hate [SEP] 丙 | 丁 | non-hate | non-hate [END]",
        "甲|乙|region|hate\n丙|丁|non-hate [END]",
        "甲|乙|Region\n丙|丁|non-hate",
    ],
)
def test_single_stage_reads_submission_format(tmp_path, qwen2, fake_engine, reply):
    fake_engine.reply = lambda *_: reply
    (tmp_path / "plain.yaml").write_text(f"model: {qwen2}\ntwo_stage: false\nengine: {{name: fake}}\n")
    (prediction,) = harness.run("srag_mav", TASK, recipe=str(tmp_path / "plain.yaml"), limit=1).predictions().values()
    assert prediction.status == Status.OK
    assert prediction.record.quads == (("甲", "乙", "Region", "hate"), ("丙", "丁", "non-hate", "non-hate"))


def test_from_run_refuses_example_count_without_voting(base_overrides):
    run_directory = harness.train("srag_mav", TASK, recipe="cpu", overrides=base_overrides | {"sft.epochs": 0.3})
    with pytest.raises(InputError, match=r"examples\.k has no effect: a tuned model takes one example"):
        harness.run(task=TASK, from_run=run_directory, overrides={"voting": None, "examples.k": 20})


def test_prompt_only_recipe_retrieves_k_examples_excluding_query(qwen2, bert, fake_engine):
    fake_engine.reply = lambda *_: "no answer"
    overrides = {"model": qwen2, "retrieval.model": bert, "engine.name": "fake"}
    run = harness.run("srag_mav", TASK, recipe="prompt_only", split="train", overrides=overrides)
    assert not (run.folder / "system" / "model").exists()
    assert {prediction.status for prediction in run.predictions().values()} == {Status.UNPARSED}
    assert run.result.n == 30
    assert len(fake_engine.requests) == 30
    for request in fake_engine.requests:
        message = request.chat[-1]
        assert message.before.count("答案：") == 20
        assert message.text not in message.before


@pytest.mark.parametrize(
    ("recipe", "expected_example_counts"),
    [("cpu", {"index": 30, "sft": 30, "second_round": 30}), ("prompt_only", {"index": 30, "prediction": 0})],
)
def test_dry_run_counts_examples_of_every_stage(qwen2, bert, recipe, expected_example_counts):
    overrides = {"model": qwen2, "retrieval.model": bert} | ({"sft.pruning": None} if recipe == "cpu" else {})
    report = harness.dry_run("srag_mav", TASK, recipe=recipe, overrides=overrides)
    assert {stage.name: stage.examples for stage in report.stages} == expected_example_counts
