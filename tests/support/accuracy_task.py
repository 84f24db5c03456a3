"""The smallest metric definition, for tests of intervals and paired tests."""

from harness.metrics.outcomes import Outcomes, Stratum, divide_or_nan
from harness.records import Outcome


class AccuracyTask:
    @staticmethod
    def metrics(rows, weights):
        totals = rows.sum_counts(weights)
        return {"score": divide_or_nan(totals["correct"], totals["total"])}

    slice_metrics = metrics

    @staticmethod
    def list_strata(count_names):
        return [Stratum(("total",), {"total": 1, "correct": 1}, {"total": 1})]

    @staticmethod
    def is_biased(metric):
        return False


def build_outcomes(correct_flags, cluster_size=1):
    return Outcomes.from_rows(
        [
            Outcome(
                str(index), str(index // cluster_size), {"parity": str(index % 2)}, {"correct": int(flag), "total": 1}
            )
            for index, flag in enumerate(correct_flags)
        ]
    )
