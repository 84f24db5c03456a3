import json
from difflib import SequenceMatcher

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import harness
from benchmarks.toxicn.records import Answer, Quad, parse_line
from benchmarks.toxicn.scoring.matching import PROTOCOLS, classify_mistakes, count_matches
from harness.records import Mark
from harness.registry import open_task

REFERENCE_MATCHERS = {
    "state": lambda gold, predicted: SequenceMatcher(None, gold, predicted).ratio() >= 0.5,
    "ccl": lambda gold, predicted: SequenceMatcher(None, predicted, gold).ratio() > 0.5,
}
FIELD_INDICES = {"target": [0], "argument": [1], "pair": [0, 1], "triple": [0, 1, 3], "quad": [0, 1, 2, 3]}

SPANS = st.text("甲乙丙丁", max_size=7)
QUADS = st.builds(
    Quad, SPANS, SPANS, st.sampled_from(["Region, Sexism", "Sexism, Region"]), st.sampled_from(["hate", "non-hate"])
)
ANSWERS = st.lists(QUADS, max_size=4).map(tuple)


def count_reference_matches(gold, predicted, field_indices, is_span_match):
    comparators = (is_span_match, is_span_match, str.__eq__, str.__eq__)
    unmatched_gold = list(gold)
    for predicted_quad in predicted:
        for gold_quad in unmatched_gold:
            if all(comparators[index](gold_quad[index], predicted_quad[index]) for index in field_indices):
                unmatched_gold.remove(gold_quad)
                break
    return len(gold) - len(unmatched_gold)


@given(ANSWERS, ANSWERS, st.sampled_from(list(REFERENCE_MATCHERS)))
def test_count_matches_equals_reference_implementation(gold, predicted, protocol):
    counts = count_matches(Answer(gold), Answer(predicted), PROTOCOLS[protocol])
    for name, field_indices in FIELD_INDICES.items():
        for mode, is_span_match in (("hard", str.__eq__), ("soft", REFERENCE_MATCHERS[protocol])):
            expected_count = count_reference_matches(gold, predicted, field_indices, is_span_match)
            assert counts[f"{name}_{mode}"] == expected_count, f"{name}_{mode}"


@given(st.text("abcdefg", max_size=260), st.text("abcdefg", max_size=260), st.sampled_from(list(REFERENCE_MATCHERS)))
@example("ab" * 110, "ba" * 110, "state")
@example("ab", "ac", "state")
@example("ab", "ac", "ccl")
def test_soft_matching_equals_difflib_on_long_spans(gold, predicted, protocol):
    assert PROTOCOLS[protocol](gold, predicted) == REFERENCE_MATCHERS[protocol](gold, predicted)


def test_malformed_item_counts_as_unmatched_prediction():
    assert parse_line("a | b | c | d [SEP] a|b|c|d [SEP] [END]") == Answer((Quad("a", "b", "c", "d"),), 1)
    assert count_matches(Answer(), parse_line("prose"), PROTOCOLS["ccl"])["predicted"] == 1


@pytest.mark.parametrize(
    ("line", "expected_error_types"),
    [
        ("外地人 | 不守规矩 | Region | hate", []),
        ("外地人 | 就是不守规矩 | Region | hate", ["boundary"]),
        ("外地人 | 不守规矩 | Racism | hate", ["wrong group"]),
        ("外地人 | 不守规矩 | non-hate | non-hate", ["wrong verdict"]),
        ("天气 | 很好 | Region | hate", ["missed", "spurious"]),
    ],
)
def test_classify_mistakes_returns_error_types(line, expected_error_types):
    gold = parse_line("外地人 | 不守规矩 | Region | hate")
    assert classify_mistakes(gold, parse_line(line), PROTOCOLS["state"]) == expected_error_types


@pytest.mark.parametrize("protocol", REFERENCE_MATCHERS)
@pytest.mark.parametrize("name", ["qwen3_8b.txt", "qwen3_0.6b.txt", "bert.txt", "chinese_labels.txt"])
def test_score_reproduces_participant_file_metrics(participant_files, name, protocol):
    expected = json.loads((participant_files / "expected.json").read_text())[name]["as_written"][protocol]
    scores = harness.score(participant_files / name, "ccl25", "test1", protocol=protocol)
    assert {metric: round(scores.metrics[metric], 6) for metric in expected} == expected
    assert Mark.ESTIMATE in scores.marks
    assert scores.slices.keys() == {"group", "topic", "platform", "quadruples"}


def test_splits_have_published_sizes(real_data):
    state, ccl = (open_task(name, real_data, {}) for name in ("state_toxicn", "ccl25"))
    assert [len(state.get_examples(split)) for split in state.splits] == [5624, 800, 1605]
    assert [len(ccl.get_examples(split)) for split in ccl.splits] == [3500, 500, 2000, 2000]
    train_count, dev_count, test_count = (
        sum(len(item.gold.quads) for item in state.get_examples(split)) for split in state.splits
    )
    assert train_count + dev_count == 7631
    assert test_count == 1902
