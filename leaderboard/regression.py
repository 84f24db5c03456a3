"""The comparison of the gate's candidates with a stored baseline."""

from pathlib import Path

from pydantic import BaseModel

from harness.errors import InputError
from harness.metrics.resampling import SIGNIFICANCE_LEVEL
from harness.metrics.significance import compute_paired_difference
from harness.metrics.summary import parse_metric_path
from harness.pipeline.comparison import refresh_summary
from harness.reporting.formatting import format_metric
from harness.store.result import FORMAT_VERSION, Result, Scores, read_stored_model
from harness.util.files import write_atomically
from leaderboard.gate import ROUNDING_DIGITS, Candidates, Check

DEFAULT_TOLERANCES = {"score": 0.005}


class Baseline(BaseModel):
    format: int = FORMAT_VERSION
    tolerances: dict[str, float]
    """The largest allowed regression per metric. A slice's metric is named `table/row/metric`."""
    runs: dict[str, Result]
    files: dict[str, Scores] = {}
    """The scores of prediction files."""


def _get_metric_value(scores: Scores, metric: str) -> float | None:
    if scores.get_value(metric) is None:
        refresh_summary(scores)  # An older version may not have stored `metric`.
    return scores.get_value(metric)


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        raise InputError(f"the baseline {path} does not exist. Create it with --update.")
    return read_stored_model(Baseline, path)


def write_baseline(path: Path, candidates: Candidates, tolerances: dict[str, float]) -> None:
    """Write `candidates` as the baseline. If `tolerances` is empty, keep those of the existing file."""
    scores_by_name = {name: scores for name, scores in candidates.items() if isinstance(scores, Scores)}
    previous_tolerances = read_baseline(path).tolerances if path.exists() else DEFAULT_TOLERANCES
    baseline = Baseline(
        tolerances=tolerances or previous_tolerances,
        runs={name: scores for name, scores in scores_by_name.items() if isinstance(scores, Result)},
        files={name: scores for name, scores in scores_by_name.items() if not isinstance(scores, Result)},
    )
    for metric in baseline.tolerances:
        if all(_get_metric_value(scores, metric) is None for scores in scores_by_name.values()):
            raise InputError(f"no run has a value for the metric '{metric}'. Choose another with --watch.")
    write_atomically(path, baseline.model_dump_json() + "\n")


def _check_metric(
    current: Scores, previous: Scores, metric: str, tolerance: float, require_significance: bool
) -> tuple[bool, str]:
    """Return whether `metric` passes, and a description of its change."""
    old_value, new_value = _get_metric_value(previous, metric), _get_metric_value(current, metric)
    if old_value is None or new_value is None:
        return False, f"was {format_metric(old_value)}, and is now missing or undefined"
    _, name = parse_metric_path(metric)
    change = new_value - old_value
    regression = change if name in current.task_class.lower_is_better else -change
    is_within_tolerance = round(regression, ROUNDING_DIGITS) <= tolerance
    detail = f"{old_value:.4f} to {new_value:.4f} ({change:+.4f}; tolerance {tolerance:g})"
    if is_within_tolerance or not require_significance:
        return is_within_tolerance, detail
    assert current.outcomes and previous.outcomes
    p_value = compute_paired_difference(current.outcomes, previous.outcomes, current.task_class, metric).p_value
    return p_value is not None and p_value >= SIGNIFICANCE_LEVEL, f"{detail}, p = {format_metric(p_value)}"


def check_against_baseline(
    baseline: Baseline,
    candidates: Candidates,
    tolerance_overrides: dict[str, float],
    require_significance: bool,
) -> list[Check]:
    """Check each watched metric of each run. A run or metric that cannot be compared yields a failed check.

    An unusable candidate gets no check here, because `check_candidates` fails it.
    """
    previous_by_name: dict[str, Scores] = {**baseline.runs, **baseline.files}
    tolerances = baseline.tolerances | tolerance_overrides
    new_names = [
        name for name, scores in candidates.items() if isinstance(scores, Scores) and name not in previous_by_name
    ]
    checks = [Check(name, "run", False, "not in the baseline") for name in new_names]
    for metric in tolerances:
        if all(_get_metric_value(previous, metric) is None for previous in previous_by_name.values()):
            checks.append(Check("baseline", metric, False, "no run in the baseline has it"))
    for name, previous in previous_by_name.items():
        if name not in candidates:
            checks.append(Check(name, "run", False, "missing"))
        elif isinstance(current := candidates[name], str):
            continue
        elif (current.data_fingerprint, current.protocol) != (previous.data_fingerprint, previous.protocol):
            checks.append(Check(name, "run", False, "scored on other data, or under another protocol"))
        else:
            checks += [
                Check(name, metric, *_check_metric(current, previous, metric, tolerance, require_significance))
                for metric, tolerance in tolerances.items()
                if _get_metric_value(previous, metric) is not None
            ]
    return checks
