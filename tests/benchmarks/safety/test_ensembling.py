import numpy as np
import pytest

from benchmarks.safety.ensembling import VerdictCombiner
from benchmarks.safety.records import Verdict
from harness.combiner import Member


def build_guard(probabilities, threshold=0.5):
    return Member("guard", [Verdict(value >= threshold, (), value) for value in probabilities])


def build_voter(labels):
    return Member("voter", [Verdict(bool(label)) for label in labels])


def combine_members(*members, weights=None):
    return VerdictCombiner(members).combine(np.array(weights or [1.0] * len(members)))


def test_probabilities_and_votes_are_averaged_by_weight():
    verdicts = combine_members(build_guard([0.9, 0.2]), build_voter([0, 1]), weights=[3, 1])
    assert [verdict.probability for verdict in verdicts] == pytest.approx([0.675, 0.4])
    assert [verdict.unsafe for verdict in verdicts] == [True, False]


def test_tie_is_unsafe():
    verdicts = combine_members(build_voter([1]), build_voter([0]), build_voter([0]), weights=[0.3, 0.1, 0.2])
    assert verdicts == [Verdict(True, (), 0.5)]


def test_each_threshold_is_respected():
    # The plain means are 0.445 and 0.405, although the first guard is far above its threshold on the first input.
    verdicts = combine_members(build_guard([0.49, 0.11, 0.09], 0.1), build_guard([0.4, 0.7, 0.1]))
    assert [verdict.unsafe for verdict in verdicts] == [True, True, False]


def test_unanimous_verdicts_are_kept_whatever_the_probabilities():
    rng = np.random.default_rng(0)
    labels = (rng.random(200) < 0.5).tolist()
    members = [Member("guard", [Verdict(label, (), rng.random()) for label in labels]) for _ in range(3)]
    assert [verdict.unsafe for verdict in combine_members(*members)] == labels


@pytest.mark.parametrize("unsafe_share", [0.5, 0.03])
def test_only_near_copies_are_similar(unsafe_share):
    rng = np.random.default_rng(0)
    gold = rng.random(5000) < unsafe_share
    first, independent = (gold ^ (rng.random(5000) < 0.02) for _ in range(2))
    near_copy = first ^ (np.arange(5000) < 2)
    similarity = VerdictCombiner([build_voter(row) for row in (first, near_copy, independent)]).compute_similarity()
    assert similarity[0].tolist() == [1, pytest.approx(1, abs=0.1), 0]


def test_categories_need_the_top_weight_or_a_majority():
    names = [("spam", "rudeness"), ("fraud", "spam", "rudeness"), ("spam",), ()]
    members = [Member("guard", [Verdict(True, categories)]) for categories in names]
    assert combine_members(*members)[0].categories == ("spam", "rudeness")
