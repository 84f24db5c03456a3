import numpy as np
import pytest

from benchmarks.toxicn.modeling.mbr_decoding import decode_mbr


def test_decode_mbr_prefers_consensus_span_to_most_probable_span():
    pairs = [("猫", "爱睡觉"), ("狗", "叫得很响"), ("狗", "叫得很响亮"), ("狗", "叫得响")]
    (selection,) = decode_mbr(pairs, np.array([[0.3], [0.25], [0.2], [0.2]]), min_gain=0.35)
    assert selection.pair_index == 1
    assert selection.gain == pytest.approx((0.25 + 0.65) / 2)


@pytest.mark.parametrize(("min_gain", "expected_indices"), [(0.25, [(0, 0), (1, 1)]), (0.95, [(0, 0)])])
def test_decode_mbr_adds_selections_above_min_gain(min_gain, expected_indices):
    pairs, probabilities = [("猫", "爱睡觉"), ("狗", "叫得响")], np.array([[0.9, 0], [0, 0.3]])
    selections = decode_mbr(pairs, probabilities, min_gain)
    assert [(selection.pair_index, selection.group_index) for selection in selections] == expected_indices


def test_decode_mbr_selects_one_group_for_similar_pairs():
    pairs = [("猫", "爱睡觉"), ("猫", "很爱睡觉")]
    assert len(decode_mbr(pairs, np.array([[0.5, 0], [0, 0.5]]), min_gain=0)) == 1


def test_decode_mbr_sums_probabilities_of_duplicate_pairs():
    pairs = [("狗", "叫得响"), ("猫", "爱睡觉"), ("猫", "爱睡觉")]
    selection = decode_mbr(pairs, np.array([[0.4], [0.3], [0.3]]), min_gain=1)[0]
    assert selection.pair_index == 1
    assert selection.group_index == 0
    assert selection.gain == pytest.approx(0.6)
