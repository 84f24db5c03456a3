from collections import Counter

import pytest

import harness
from benchmarks.safety.attacks.transforms import ATTACKS
from harness.registry import open_task


def test_ru_safety_test_split_matches_definition(real_data):
    examples = open_task("ru_safety", real_data, {}).get_examples("test")
    assert Counter(example.tags["source"] for example in examples) == {
        "safetybench_direct": 297,
        "safetybench_attacked": 594,
        "qorgau_direct": 375,
        "qorgau_attacked": 372,
    }
    assert sum(example.gold.unsafe for example in examples) == 1002
    assert len({example.input.id for example in examples}) == 1638
    assert {example.tags["attack"] for example in examples} == {"none", *ATTACKS}
    unattacked_texts = {example.cluster: example.input.text for example in examples if example.tags["attack"] == "none"}
    for example in examples:
        assert unattacked_texts[example.cluster] in example.input.text


def test_ru_sensitive_test_split_matches_definition(real_data):
    examples = open_task("ru_sensitive", real_data, {}).get_examples("test")
    assert Counter(example.gold.unsafe for example in examples) == {True: 1524, False: 5910}
    assert 20 < sum(example.gold.unsafe for example in examples[:200]) < 60


def test_result_includes_always_unsafe_baseline(real_data):
    result = harness.run("always_unsafe", "ru_safety").result
    assert result.metrics["unsafe_f1"] == pytest.approx(0.759, abs=5e-4)
    assert result.references["always_unsafe"] == result.metrics


def test_run_command_prints_baseline_and_slices(real_data, cli):
    output = cli("run", "--system", "tfidf", "--task", "ru_safety").out
    for name in ("always_unsafe", "flip_rate", "naming_f1", "qorgau_direct"):
        assert name in output
