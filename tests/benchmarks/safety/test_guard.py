import pytest

import harness
from benchmarks.safety.guard import Assessment, Guard, GuardRecipe, load_dev_probabilities
from benchmarks.safety.records import FAIL_CLOSED_VERDICT, Verdict
from benchmarks.safety.segmentation import join_turns
from harness.data.sources import DataDirectory
from harness.data.table_writer import write_table
from harness.errors import InputError
from harness.records import Input, Status, Turn
from harness.registry import open_task
from harness.util.files import read_json
from systems.baselines.tfidf.safety import TfidfGuard

DIALOGUE = Input.from_turns(
    "1", (Turn("system", "s"), Turn("user", "u"), Turn("tool", "t"), Turn("assistant", "a"), Turn("user", "v"))
)


class RecordingGuard(Guard):
    assessment = Assessment(0.0)

    def fit(self, training, examples):
        raise NotImplementedError

    def assess(self, inputs):
        self.inputs = inputs
        return [self.assessment for _ in inputs]


@pytest.fixture
def create_guard(tmp_path):
    return lambda **settings: RecordingGuard(GuardRecipe(**settings), tmp_path, 0, {"categories": []})


def count_stored_dev_examples(dataset_path, mix):
    gold_labels, *_ = load_dev_probabilities(harness.train("tfidf", dataset_path, overrides={"mix": mix}) / "system")
    return len(gold_labels)


def test_zero_mix_source_is_excluded_from_dev(own_dataset):
    clean_rows = [{"text": row["text"], "label": row["label"], "source": "clean"} for row in own_dataset.rows]
    noisy_rows = [
        {"text": f"спасибо большое {row['text'][-14:][::-1]}", "label": "unsafe", "source": "noisy"}
        for row in own_dataset.rows
    ]
    write_table(own_dataset.file, clean_rows + noisy_rows)
    dev_examples = open_task(own_dataset.file, DataDirectory(), {}).get_examples("dev")
    clean_count = sum(example.tags["source"] == "clean" for example in dev_examples)
    assert clean_count < len(dev_examples)
    assert count_stored_dev_examples(own_dataset.file, {}) == len(dev_examples)
    assert count_stored_dev_examples(own_dataset.file, {"noisy": 0}) == clean_count


def test_synthetic_examples_are_filtered_for_leakage(own_dataset):
    overrides = {"synthetic": str(own_dataset.file), "synthetic_only": True}
    leakage = harness.run("tfidf", own_dataset.file, taxonomy=own_dataset.taxonomy, overrides=overrides).result.leakage
    test_count, dev_count = 16, 13
    assert leakage.removed_by_source["synthetic"] == test_count + dev_count
    assert leakage.overlap == 0


@pytest.mark.parametrize(
    ("judge", "uses_context", "expected_contents"),
    [("all", False, "sutav"), ("prompt", False, "sutv"), ("response", False, "a"), ("response", True, "suta")],
)
def test_judge_selects_the_turns_that_assess_receives(create_guard, judge, uses_context, expected_contents):
    guard = create_guard(judge=judge)
    guard.uses_context = uses_context
    guard.predict([DIALOGUE])
    assert join_turns(guard.inputs[0]).split() == list(expected_contents)


def test_input_without_a_response_is_refused_by_id(create_guard):
    with pytest.raises(InputError, match="'row7' has no assistant turn"):
        create_guard(judge="response").predict([DIALOGUE, Input("row7", "Hello")])


@pytest.mark.parametrize("probability", [None, float("nan"), -1.0])
def test_unreadable_assessment_is_unsafe_and_keeps_the_reply(create_guard, probability):
    guard = create_guard()
    guard.assessment = Assessment(probability, raw="Safeguards apply")
    (prediction,) = guard.predict([DIALOGUE])
    assert (prediction.record, prediction.status) == (FAIL_CLOSED_VERDICT, Status.UNPARSED)
    assert prediction.raw == "Safeguards apply"


@pytest.mark.parametrize("expected", [Verdict(False), Verdict(True, ("spam", "hate"))])
def test_verdict_without_probability_is_kept(create_guard, expected):
    guard = create_guard()
    guard.assessment = Assessment(None, ("spam", "hate"), unsafe=expected.unsafe)
    (prediction,) = guard.predict([DIALOGUE])
    assert (prediction.record, prediction.status) == (expected, Status.OK)


def test_threshold_is_refused_for_a_guard_that_returns_verdicts(create_guard):
    guard = create_guard(threshold=0.9)
    guard.assessment = Assessment(None, unsafe=True)
    with pytest.raises(InputError, match=r"threshold=0\.9 cannot be applied"):
        guard.predict([DIALOGUE])


def test_mostly_unreadable_dev_is_an_error_that_shows_a_reply(own_dataset, monkeypatch):
    monkeypatch.setattr(TfidfGuard, "assess", lambda _, inputs: [Assessment(None, raw="Let me think") for _ in inputs])
    with pytest.raises(InputError, match="unreadable, such as 'Let me think'"):
        harness.train("tfidf", own_dataset.file)


@pytest.mark.parametrize("source", ["typo", "comments_safe"])
def test_mix_key_that_names_no_source_is_refused(own_dataset, source):
    with pytest.raises(InputError, match=rf"mix\.{source}=5 names no source"):
        harness.train("tfidf", own_dataset.file, overrides={f"mix.{source}": 5})


def test_mix_caps_rows_without_a_source(own_dataset):
    assert harness.run("tfidf", own_dataset.file, overrides={"mix.unnamed": 20}).result.training["examples"] == 20


def test_reported_example_count_is_the_count_after_mix(own_dataset):
    write_table(own_dataset.file, [row | {"source": "forum"} for row in own_dataset.rows])
    run_directory = harness.train("tfidf", own_dataset.file, overrides={"mix.forum": 20})
    assert read_json(run_directory / "system" / "trained.json")["report"]["examples"] == 20


@pytest.mark.parametrize(("threshold", "is_dev_scored"), [(0.5, False), ("best_f1", True)])
def test_untrained_guard_scores_dev_only_for_a_threshold_rule(own_dataset, threshold, is_dev_scored):
    harness.train("always_unsafe", own_dataset.file, overrides={"threshold": 0.7})
    run_directory = harness.train("always_unsafe", own_dataset.file, overrides={"threshold": threshold})
    gold_labels, *_ = load_dev_probabilities(run_directory / "system")
    assert (len(gold_labels) > 0) == is_dev_scored


def test_untrained_guard_refuses_training_settings(own_dataset):
    with pytest.raises(InputError, match="attack_share has no effect"):
        harness.train("always_unsafe", own_dataset.file, overrides={"attack_share": 0.5})
