"""A threshold sweep over the probabilities stored in a run or a prediction file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.safety.guard import DEV_FILE, load_dev_probabilities
from benchmarks.safety.records import FAMILY
from benchmarks.safety.scoring.metrics import get_gold_labels
from benchmarks.safety.scoring.thresholds import (
    BEST_F1,
    compute_metrics_at_threshold,
    compute_threshold_curves,
    select_threshold,
)
from harness.errors import InputError
from harness.metrics.outcomes import OutcomeMatrix
from harness.pipeline.comparison import reject_unused_options, validate_result
from harness.pipeline.scoring import score
from harness.store.result import SYSTEM_DIRECTORY, Result, Scores, is_run, load_run
from harness.util.arrays import Floats

_DEFAULT_TARGET_FPRS = (0.01, 0.05)
_SWEEP_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class ThresholdSweep:
    scores: Scores
    curves: dict[str, list[tuple[float, float]]]
    rows: list[dict[str, float | None]]
    """The metrics at each of a fixed list of thresholds."""
    rows_by_rule: dict[str, dict[str, float | None]]
    """The metrics on the swept split at the threshold that each rule selects on dev."""
    refusals_by_rule: dict[str, str]
    """The reason for each default rule for which dev has too few examples."""


def _load_outcomes(source: Path, task: str | None, split: str | None, **options: Any) -> tuple[Scores, OutcomeMatrix]:
    """Load a run or score a prediction file, and require a probability for every example."""
    if not is_run(source) and task is None:
        raise InputError(f"{source} is not a run. Pass --task to sweep a prediction file.")
    scores: Scores = load_run(source).result if is_run(source) else score(source, str(task), split, **options)
    if scores.task_class.family != FAMILY:
        raise InputError(f"{scores.task} is not a safety task, so it has no threshold.")
    if scores.outcomes is None or np.isnan((outcomes := scores.outcomes.to_matrix()).probability).any():
        raise InputError(f"{source} does not contain a probability for every example, which a sweep requires.")
    return scores, outcomes


def _load_dev_data(
    source: Path, dev_source: Path | str | None, task: str, **options: Any
) -> tuple[Floats, Floats, Sequence[str] | None] | None:
    """Return the gold labels, probabilities and clusters of dev, or None if there are none."""
    if dev_source is not None:
        scores, outcomes = _load_outcomes(Path(dev_source), task, "dev", **options)
        if scores.split != "dev":
            raise InputError(f"--dev {dev_source} is a run on {scores.split}. Thresholds are chosen on dev.")
        assert scores.outcomes
        return get_gold_labels(outcomes), outcomes.probability, scores.outcomes.clusters
    if not (source / SYSTEM_DIRECTORY / DEV_FILE).exists():
        return None
    dev_data = load_dev_probabilities(source / SYSTEM_DIRECTORY)
    return dev_data if len(dev_data[0]) else None


def sweep_thresholds(
    source: Path | str,
    task: str | None = None,
    split: str | None = None,
    *,
    dev_source: Path | str | None = None,
    target_fprs: Sequence[float] = (),
    **options: Any,
) -> ThresholdSweep:
    """Compute the metrics of `source` at fixed thresholds and at thresholds selected on dev.

    Selection uses `dev_source`, or else the dev probabilities in the run directory, and never the swept split.
    `options` are passed to `harness.score`. A rate in `target_fprs` that dev cannot support raises `InputError`.
    Without `target_fprs`, the rates are 0.01 and 0.05, and such a rate is listed in `refusals_by_rule`.
    """
    source = Path(source)
    for target_fpr in target_fprs:
        if not 0 < target_fpr < 1:
            raise InputError(f"--fpr {target_fpr:g} is not in (0, 1). Pass a fraction, such as 0.01 for 1%.")
    scores, outcomes = _load_outcomes(source, task, split, **options)
    if isinstance(scores, Result):
        validate_result(source, scores, task, split, None)
        if dev_source is None or is_run(Path(dev_source)):
            reject_unused_options(source, scores, options | {"data_dir": None})
    gold_labels, probabilities = get_gold_labels(outcomes), outcomes.probability
    dev_data = _load_dev_data(source, dev_source, task or scores.task, **(scores.task_options | options))
    if target_fprs and dev_data is None:
        raise InputError(
            f"--fpr selects a threshold on dev, and {source} has no dev probabilities. Pass them with --dev."
        )
    rows_by_rule, refusals_by_rule = {}, {}
    fpr_rules = [f"fpr:{np.format_float_positional(fpr)}" for fpr in target_fprs or _DEFAULT_TARGET_FPRS]
    if dev_data is not None:
        for rule in (BEST_F1, *fpr_rules):
            try:
                threshold = select_threshold(rule, *dev_data)
            except InputError as error:
                if target_fprs and rule != BEST_F1:
                    raise
                refusals_by_rule[rule] = str(error)
            else:
                rows_by_rule[rule] = compute_metrics_at_threshold(threshold, gold_labels, probabilities)
    rows = [compute_metrics_at_threshold(threshold, gold_labels, probabilities) for threshold in _SWEEP_THRESHOLDS]
    return ThresholdSweep(scores, compute_threshold_curves(outcomes), rows, rows_by_rule, refusals_by_rule)
