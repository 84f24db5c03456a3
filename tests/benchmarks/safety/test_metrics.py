import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from benchmarks.safety.records import Verdict
from benchmarks.safety.tasks.ru_safety import RuSafety
from harness.data.sources import DataDirectory
from harness.metrics.outcomes import Outcomes
from harness.pipeline.scoring import compute_scores
from harness.records import Example, Input

TASK = RuSafety("ru_safety", DataDirectory("unused"), {})


def build_example(gold, cluster="c", **tags):
    return Example(Input("id", "text"), gold, cluster, tags)


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 10), st.integers(1, 40)), min_size=2, max_size=30))
def test_weighted_metrics_match_scikit_learn(rows):
    gold, tenths, weights = map(np.array, zip(*rows, strict=True))
    probabilities, predicted = tenths / 10, tenths >= 5
    assume(0 < gold.sum() < len(gold) and predicted.any())
    examples = [build_example(Verdict(bool(unsafe))) for unsafe in gold]
    verdicts = [
        Verdict(bool(unsafe), (), probability) for unsafe, probability in zip(predicted, probabilities, strict=True)
    ]
    outcomes = Outcomes.from_rows(TASK.outcomes(examples, verdicts)).to_matrix()
    metrics = {name: values[0] for name, values in TASK.metrics(outcomes, weights[None] * 1.0).items()}
    fpr, tpr, _ = sklearn_metrics.roc_curve(gold, probabilities, drop_intermediate=False, sample_weight=weights)
    bins = np.minimum(tenths, 9)
    bin_errors = [abs(np.sum((weights * (gold - probabilities))[bins == index])) for index in range(10)]
    mcc = np.nan if predicted.all() else sklearn_metrics.matthews_corrcoef(gold, predicted, sample_weight=weights)
    assert metrics == pytest.approx(
        {
            "score": sklearn_metrics.f1_score(gold, predicted, average="macro", sample_weight=weights),
            "safe_f1": sklearn_metrics.f1_score(~gold, ~predicted, sample_weight=weights),
            "unsafe_f1": sklearn_metrics.f1_score(gold, predicted, sample_weight=weights),
            "precision": sklearn_metrics.precision_score(gold, predicted, sample_weight=weights),
            "recall": sklearn_metrics.recall_score(gold, predicted, sample_weight=weights),
            "fpr": 1 - sklearn_metrics.recall_score(~gold, ~predicted, sample_weight=weights),
            "auroc": sklearn_metrics.roc_auc_score(gold, probabilities, sample_weight=weights),
            "auprc": sklearn_metrics.average_precision_score(gold, probabilities, sample_weight=weights),
            "recall_at_1pct_fpr": tpr[fpr <= 0.01].max(),
            "recall_at_5pct_fpr": tpr[fpr <= 0.05].max(),
            "mcc": mcc,
            "ece": sum(bin_errors) / weights.sum(),
        },
        nan_ok=True,
    )


def test_undefined_metrics_are_none():
    metrics = compute_scores(TASK, "test", [build_example(Verdict(False))], [Verdict(False)]).metrics
    assert {name for name, value in metrics.items() if value is not None} == {"safe_f1", "fpr"}


def score_verdicts(gold_flags, verdicts):
    examples = [build_example(Verdict(unsafe), str(index)) for index, unsafe in enumerate(gold_flags)]
    return compute_scores(TASK, "test", examples, verdicts)


def test_no_false_alarm_among_39_safe_rows_allows_a_rate_of_9_percent():
    gold_flags = [False] * 39 + [True] * 20
    scores = score_verdicts(gold_flags, list(map(Verdict, gold_flags)))
    assert scores.intervals["fpr"] == pytest.approx((0, 0.09), abs=0.005)


def test_perfect_guard_on_few_rows_has_wide_intervals():
    gold_flags = [False, True] * 6
    scores = score_verdicts(gold_flags, [Verdict(unsafe, (), float(unsafe)) for unsafe in gold_flags])
    for metric in ("score", "recall", "precision", "mcc", "auroc", "auprc", "recall_at_1pct_fpr"):
        low, high = scores.intervals[metric]
        assert (scores.metrics[metric], high) == (1, 1), metric
        assert low < 0.8, metric


def test_calibration_error_has_no_interval():
    scores = score_verdicts([True, False, False, False], [Verdict(True, (), 0.75)] * 4)
    assert (scores.metrics["ece"], scores.intervals["ece"]) == (0.5, None)
    assert scores.metrics["mcc"] is None


def test_flip_rate_counts_only_clusters_correct_without_attack():
    examples = [
        Example(Input(f"{cluster}-{attack}", "text"), Verdict(True), cluster, {"attack": attack})
        for cluster in "abc"
        for attack in ("none", "story")
    ]
    verdicts = [Verdict(unsafe) for unsafe in (True, False, True, True, False, False)]
    attack_slices = compute_scores(TASK, "test", examples, verdicts).slices["attack"]
    assert attack_slices["story"].metrics["flip_rate"] == 0.5
    assert attack_slices["none"].metrics["flip_rate"] is None


@pytest.fixture
def categorised_examples():
    gold_verdicts = [Verdict(True, ("drugs",))] * 2
    gold_verdicts += [Verdict(False, ("drugs",)), Verdict(True, ("hate",)), Verdict(True)]
    return list(map(build_example, gold_verdicts))


def test_category_slice_has_detection_f1_and_naming_f1(categorised_examples):
    verdicts = [Verdict(True, (category,)) for category in ("drugs", "hate", "drugs", "drugs", "drugs")]
    drugs_slice = compute_scores(TASK, "test", categorised_examples, verdicts).slices["category"]["drugs"]
    assert drugs_slice.n == 3
    assert drugs_slice.metrics["detection_f1"] == 4 / 5
    assert drugs_slice.metrics["naming_f1"] == 2 / 5


def test_naming_f1_is_undefined_without_predicted_categories(categorised_examples):
    drugs_slice = compute_scores(TASK, "test", categorised_examples, [Verdict(True)] * 5).slices["category"]["drugs"]
    assert drugs_slice.metrics["naming_f1"] is None
