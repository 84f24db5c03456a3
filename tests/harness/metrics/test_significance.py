import numpy as np
import pytest
from scipy.stats import binomtest

from harness.metrics.significance import PairedAnalysis, adjust_holm, compute_paired_difference
from tests.support.accuracy_task import AccuracyTask, build_outcomes

HALF_CORRECT = np.array([0, 1] * 200)
IMPROVED = np.where(np.arange(400) < 30, 1, HALF_CORRECT)


def compare_accuracy(flags_a, flags_b, cluster_size=1, metric="score"):
    a, b = (build_outcomes(flags, cluster_size) for flags in (flags_a, flags_b))
    return compute_paired_difference(a, b, AccuracyTask, metric)


def test_paired_difference_detects_small_consistent_gain():
    gain = compare_accuracy(IMPROVED, HALF_CORRECT)
    assert gain.difference == pytest.approx(15 / 400)
    assert gain.p_value < 0.01
    assert gain.interval[0] > 0.01


@pytest.mark.parametrize(("a_wins", "b_wins"), [(1, 0), (4, 0), (7, 0), (12, 4), (10, 25)])
def test_p_value_of_independent_rate_matches_exact_mcnemar_test(a_wins, b_wins):
    flags_a, flags_b = ([flag] * a_wins + [1 - flag] * b_wins + [1] * 50 for flag in (1, 0))
    expected = binomtest(a_wins, a_wins + b_wins).pvalue
    assert compare_accuracy(flags_a, flags_b).p_value == pytest.approx(expected, abs=0.012, rel=0.2)


def test_paired_difference_is_not_significant_for_equal_accuracy():
    assert compare_accuracy(1 - HALF_CORRECT, HALF_CORRECT).p_value == 1
    identical = compare_accuracy(HALF_CORRECT, HALF_CORRECT)
    assert identical.p_value == 1
    assert identical.interval == pytest.approx((-0.0075, 0.0075), abs=0.001)


def test_one_cluster_is_never_significant():
    assert compare_accuracy([1] * 100, [0] * 100, cluster_size=100).p_value == 1


def test_slice_difference_uses_only_examples_of_slice():
    differences = [compare_accuracy(IMPROVED, HALF_CORRECT, metric=f"parity/{parity}/score") for parity in (0, 1)]
    assert [item.difference for item in differences] == pytest.approx([15 / 200, 0])
    assert [item.p_value < 0.01 for item in differences] == [True, False]


def test_systems_with_different_seed_counts_are_compared_by_their_means():
    improved, half_correct = build_outcomes(IMPROVED), build_outcomes(HALF_CORRECT)
    analysis = PairedAnalysis([[improved, half_correct], [half_correct] * 3], AccuracyTask)
    (gain,) = analysis.compute_differences(0, [1])
    assert gain.difference == pytest.approx(7.5 / 400)
    assert gain.p_value > 0.3, "only one of two seeds is better"


def test_adjust_holm_returns_monotone_values_in_input_order():
    assert adjust_holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])
