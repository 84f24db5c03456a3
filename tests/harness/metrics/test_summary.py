import tracemalloc

import numpy as np
import pytest
from scipy.stats import binomtest

from harness.metrics import resampling
from harness.metrics.outcomes import Outcomes
from harness.metrics.summary import compute_summary
from tests.support.accuracy_task import AccuracyTask, build_outcomes

HALF_CORRECT = np.array([0, 1] * 200)


class TaskWithoutStrata(AccuracyTask):
    @staticmethod
    def list_strata(count_names):
        return ()


def summarise_accuracy(correct_flags, cluster_size=1, task=AccuracyTask):
    return compute_summary(build_outcomes(correct_flags, cluster_size), task)


@pytest.mark.parametrize(("correct_count", "count"), [(0, 39), (5, 5), (1, 1), (1, 200), (3, 20), (200, 400)])
def test_interval_of_independent_rate_matches_clopper_pearson(correct_count, count):
    summary = summarise_accuracy(np.arange(count) < correct_count)
    expected = binomtest(correct_count, count).proportion_ci()
    assert summary.metrics["score"] == correct_count / count
    assert summary.intervals["score"] == pytest.approx(tuple(expected), abs=0.07 * (expected.high - expected.low))


def test_summary_has_estimates_per_slice():
    slices = summarise_accuracy(HALF_CORRECT).slices["parity"]
    assert {name: estimates.n for name, estimates in slices.items()} == {"0": 200, "1": 200}
    assert {name: estimates.metrics["score"] for name, estimates in slices.items()} == {"0": 0, "1": 1}
    assert slices["0"].intervals["score"] == pytest.approx((0, 0.018), abs=0.002)


@pytest.mark.parametrize("cluster_flags", [[0, 1] * 50, [1] * 10])
def test_copies_within_cluster_do_not_change_interval(cluster_flags):
    clustered = summarise_accuracy(np.repeat(cluster_flags, 4), cluster_size=4)
    assert clustered.intervals["score"] == pytest.approx(summarise_accuracy(cluster_flags).intervals["score"])


def test_interval_does_not_depend_on_block_size(monkeypatch):
    expected = summarise_accuracy(HALF_CORRECT)
    monkeypatch.setattr(resampling, "MAX_WEIGHTS_PER_BLOCK", 400 * 7)
    assert summarise_accuracy(HALF_CORRECT) == expected


def test_task_without_strata_has_intervals_only_for_many_varying_clusters():
    summary = summarise_accuracy(HALF_CORRECT, task=TaskWithoutStrata)
    assert summary.intervals["score"] == pytest.approx((0.451, 0.549), abs=0.008)
    assert summary.slices["parity"]["1"].intervals["score"] is None
    assert summarise_accuracy(HALF_CORRECT[:40], task=TaskWithoutStrata).intervals["score"] is None


def test_one_long_tag_or_cluster_name_does_not_multiply_memory():
    values = ["a/" * 50_000, *["short"] * 1999]
    ids, counts = list(map(str, range(2000))), {"correct": [1] * 2000, "total": [1] * 2000}
    outcomes = Outcomes(ids=ids, clusters=values, tags={"source": values}, counts=counts, probability=None)
    tracemalloc.start()
    summary = compute_summary(outcomes, AccuracyTask)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert summary.slices["source"][values[0]].n == 1
    assert peak_bytes < 100e6
