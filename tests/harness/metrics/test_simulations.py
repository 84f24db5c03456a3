"""Seeded simulations of the intervals' coverage and of the paired test's false-rejection rate.

Set HARNESS_SIMULATION_TRIALS for more trials per scenario, and pass -s to print the measured rates.
"""

import os
from collections import Counter
from functools import partial

import numpy as np
import pytest
from scipy.special import expit, ndtr, ndtri
from scipy.stats import binom

from benchmarks.safety.task import SafetyTask
from benchmarks.toxicn.scoring.matching import REQUIRED_FIELD_MASKS
from benchmarks.toxicn.task import QuadrupleTask
from harness.metrics.outcomes import Outcomes
from harness.metrics.significance import PairedAnalysis, compute_paired_difference
from harness.metrics.summary import compute_point_estimates, compute_summary
from tests.support.accuracy_task import AccuracyTask

TRIAL_COUNT = int(os.environ.get("HARNESS_SIMULATION_TRIALS", "16"))
POPULATION_CLUSTER_COUNT = 30_000
# The number of clusters, and whether their sizes are unequal.
DESIGNS = [(1, True), (2, True), (5, True), (20, False), (40, True), (200, False)]


def draw_clusters(rng, cluster_count, is_unequal):
    sizes = rng.choice([1, 2, 8], cluster_count, p=[0.5, 0.3, 0.2]) if is_unequal else np.ones(cluster_count, int)
    return np.repeat(np.arange(cluster_count), sizes)


def draw_correlated_normals(rng, clusters):
    """Draw standard normal values whose correlation within a cluster is 0.8."""
    return 0.8**0.5 * rng.normal(size=clusters[-1] + 1)[clusters] + 0.2**0.5 * rng.normal(size=len(clusters))


def build_outcomes(clusters, counts, probability=None):
    return Outcomes.model_construct(
        ids=[""] * len(clusters),
        clusters=clusters.tolist(),
        tags={"third": np.where(clusters % 3 == 0, "first", "").tolist()},
        counts={name: values.astype(int).tolist() for name, values in counts.items()},
        probability=probability,
    )


def draw_guard_outcomes(rng, clusters, rates, unsafe_share=0.4):
    """Simulate one guard per (false-positive rate, recall) in `rates`, on shared gold labels."""
    is_unsafe = (rng.random(clusters[-1] + 1) < unsafe_share)[clusters]
    all_outcomes = []
    for fpr, recall in rates:
        logits = draw_correlated_normals(rng, clusters) + ndtri(np.where(is_unsafe, recall, fpr))
        flagged = logits > 0
        counts = {"tp": is_unsafe & flagged, "fp": ~is_unsafe & flagged}
        counts |= {"fn": is_unsafe & ~flagged, "tn": ~is_unsafe & ~flagged}
        counts |= {f"spam/{cell}": values & (clusters % 2 == 0) for cell, values in counts.items()}
        counts |= dict.fromkeys(("has_category", "right_unattacked", "flipped"), 0 * clusters)
        all_outcomes.append(build_outcomes(clusters, counts, expit(logits).tolist()))
    return all_outcomes


def draw_quadruple_outcomes(rng, clusters, rates):
    """Simulate one system per match rate in `rates`. A post has one to three quadruples, which match together."""
    gold = rng.choice([1, 2, 3], len(clusters), p=[0.75, 0.2, 0.05])
    all_outcomes = []
    for rate in rates:
        quantiles = ndtr(draw_correlated_normals(rng, clusters))
        predicted = gold + (rng.random(len(gold)) < (1 - rate) / 2)
        counts = {"posts": gold > 0, "gold": gold, "predicted": predicted, "labels_right": quantiles < rate}
        counts |= {name: gold * (quantiles < rate ** (1 + name.endswith("hard"))) for name in REQUIRED_FIELD_MASKS}
        group_names = ("gold", "predicted", "quad_hard", "quad_soft")
        counts |= {f"non-hate/{name}": counts[name] * (clusters % 4 == 0) for name in group_names}
        all_outcomes.append(build_outcomes(clusters, counts))
    return all_outcomes


def compute_true_values(draw_outcomes, task, is_unequal):
    """Return each simulated system's metrics on a large population. A slice has the values of the whole."""
    rng, values_by_system = np.random.default_rng(1), []
    for outcomes in draw_outcomes(rng, draw_clusters(rng, POPULATION_CLUSTER_COUNT, is_unequal)):
        matrix = outcomes.to_matrix()
        slice_values = compute_point_estimates(task.slice_metrics, matrix)
        values = {f"third/first/{name}": value for name, value in slice_values.items()}
        values_by_system.append(values | compute_point_estimates(task.metrics, matrix))
    return values_by_system


def is_missed(interval, true_value):
    return interval is not None and not interval[0] <= true_value <= interval[1]


def assert_rate_within_limit(counts, limit):
    """Check the `counts` of events by (metric, design): each metric over all designs, and each design alone.

    One design has few trials by default, so it may reach the count that a nominal rate of 5% gives once in 1,000.
    """
    ((worst_case, worst_count),) = counts.most_common(1)
    print(f"limit {limit}: highest rate {worst_count / TRIAL_COUNT:.3f}, for {worst_case}")
    assert worst_count <= max(limit * TRIAL_COUNT, binom.isf(0.001, TRIAL_COUNT, 0.05)), worst_case
    for metric in {metric for metric, _ in counts}:
        assert sum(counts[metric, design] for design in DESIGNS) <= limit * TRIAL_COUNT * len(DESIGNS), metric


def simulate_guards(*rates, **options):
    return SafetyTask, partial(draw_guard_outcomes, rates=rates, **options)


def simulate_quadruples(*rates):
    return QuadrupleTask, partial(draw_quadruple_outcomes, rates=rates)


SINGLE_SYSTEMS = {
    "accurate guard": simulate_guards((0.01, 0.99)),
    "mediocre guard": simulate_guards((0.3, 0.7)),
    "guard that rarely flags": simulate_guards((0.002, 0.02), unsafe_share=0.2),
    "rare matches": simulate_quadruples(0.02),
    "some matches": simulate_quadruples(0.5),
    "frequent matches": simulate_quadruples(0.99),
}
# The two systems of a pair have the same true value of the metric.
NULL_PAIRS = {
    "score": ("score", *simulate_guards((0.2, 0.8), (0.2, 0.8))),
    "score at opposite errors": ("score", *simulate_guards((0.01, 0.6), (0.4, 0.99), unsafe_share=0.5)),
    "rare false alarms": ("fpr", *simulate_guards((0.02, 0.9), (0.02, 0.9))),
    "precision at different recalls": ("precision", *simulate_guards((0.02, 0.04), (0.45, 0.9))),
    "auroc": ("auroc", *simulate_guards((0.1, 0.9), (0.1, 0.9))),
    "slice": ("third/first/recall", *simulate_guards((0.1, 0.5), (0.1, 0.5))),
    "quadruples": ("score", *simulate_quadruples(0.4, 0.4)),
}


@pytest.mark.parametrize("scenario", SINGLE_SYSTEMS)
def test_interval_covers_true_value(scenario):
    task, draw_outcomes = SINGLE_SYSTEMS[scenario]
    true_values = {unequal: compute_true_values(draw_outcomes, task, unequal)[0] for unequal in (False, True)}
    rng, miss_counts, shown_counts = np.random.default_rng(0), Counter(), Counter()
    for design in DESIGNS:
        cluster_count, is_unequal = design
        for _ in range(TRIAL_COUNT):
            summary = compute_summary(*draw_outcomes(rng, draw_clusters(rng, cluster_count, is_unequal)), task)
            for metric, true_value in true_values[is_unequal].items():
                interval = summary.get_estimates(metric).intervals.get(metric.rpartition("/")[2])
                shown_counts[metric, cluster_count] += interval is not None
                miss_counts[metric, design] += true_value is not None and is_missed(interval, true_value)
    assert_rate_within_limit(miss_counts, 0.1)
    assert shown_counts["score", 200] == TRIAL_COUNT


@pytest.mark.parametrize("scenario", NULL_PAIRS)
def test_true_null_is_rarely_rejected(scenario):
    metric, task, draw_outcomes = NULL_PAIRS[scenario]
    rng, rejection_counts, miss_counts = np.random.default_rng(0), Counter(), Counter()
    for design in DESIGNS:
        for _ in range(TRIAL_COUNT):
            difference = compute_paired_difference(*draw_outcomes(rng, draw_clusters(rng, *design)), task, metric)
            rejection_counts[metric, design] += difference.p_value is not None and difference.p_value < 0.05
            miss_counts[metric, design] += is_missed(difference.interval, 0)
    assert_rate_within_limit(rejection_counts, 0.07)
    assert_rate_within_limit(miss_counts, 0.1)


@pytest.mark.parametrize("metric", ["score", "fpr", "auroc"])
def test_real_difference_is_detected_and_covered(metric):
    task, draw_outcomes = simulate_guards((0.03, 0.95), (0.25, 0.75))
    values_a, values_b = compute_true_values(draw_outcomes, task, False)
    rng = np.random.default_rng(0)
    differences = [
        compute_paired_difference(*draw_outcomes(rng, np.arange(200)), task, metric) for _ in range(TRIAL_COUNT)
    ]
    true_difference = values_a[metric] - values_b[metric]
    assert np.mean([difference.p_value < 0.05 for difference in differences]) >= 0.9
    miss_count = sum(is_missed(difference.interval, true_difference) for difference in differences)
    assert_rate_within_limit(Counter({(metric, (200, False)): miss_count}), 0.1)


def compare_seed_groups(rng, seed_counts, seed_deviations, gain=0.0, example_count=60):
    """Compare two methods whose accuracy varies with the seed, on examples that suit one method or the other."""
    clusters, groups = np.arange(example_count), []
    for seed_count, deviation, offset in zip(seed_counts, seed_deviations, (gain, 0), strict=True):
        margins = rng.normal(offset, 1, example_count)
        seed_margins = [
            margins + rng.normal(0, deviation) + rng.normal(0, 0.3, example_count) for _ in range(seed_count)
        ]
        groups.append(
            [build_outcomes(clusters, {"correct": row > 0, "total": 1 + 0 * clusters}) for row in seed_margins]
        )
    return PairedAnalysis(groups, AccuracyTask).compute_differences(0, [1])[0]


@pytest.mark.parametrize(
    ("seed_counts", "seed_deviations"),
    [((3, 3), (0, 0)), ((3, 3), (0.6, 0.6)), ((3, 3), (1, 0)), ((2, 4), (0.8, 0.1)), ((1, 3), (0.6, 0.6))],
)
def test_true_null_is_rarely_rejected_for_seed_groups(seed_counts, seed_deviations):
    rng = np.random.default_rng(0)
    differences = [compare_seed_groups(rng, seed_counts, seed_deviations) for _ in range(4 * TRIAL_COUNT)]
    rejection_rate = np.mean([difference.p_value < 0.05 for difference in differences])
    print(f"seeds {seed_counts}, deviations {seed_deviations}: rejection rate {rejection_rate:.3f}")
    assert rejection_rate <= 0.07
    assert all(is_missed(difference.interval, 0) for difference in differences if difference.p_value < 0.05)


def test_real_difference_between_seed_groups_is_detected():
    rng = np.random.default_rng(0)
    differences = [compare_seed_groups(rng, (3, 3), (0.05, 0.05), 0.8, 200) for _ in range(TRIAL_COUNT)]
    assert np.mean([difference.p_value < 0.05 for difference in differences]) >= 0.9
