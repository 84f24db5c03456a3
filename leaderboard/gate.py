"""The candidates of `harness check`, their absolute limits, and the report of the checks."""

import math
import operator
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from harness.errors import InputError, format_unknown_name
from harness.metrics.summary import parse_metric_path
from harness.pipeline.comparison import refresh_summary, select_file_scores
from harness.pipeline.scoring import score
from harness.records import Mark
from harness.reporting.formatting import format_metric
from harness.store.result import Result, Scores
from harness.util.console import replace_control_characters
from leaderboard.discovery import RunAttempt

ROUNDING_DIGITS = 12
_DISQUALIFYING_MARKS = (Mark.INCOMPLETE, Mark.LEAKED)
_OPERATORS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_LATENCY_FIELDS = {"latency_p50_ms": "p50_ms", "latency_p95_ms": "p95_ms"}

Candidates = dict[str, Scores | str]
"""The scores of each run or prediction file, or the reason why it has no usable scores, by name."""


class Check(NamedTuple):
    run: str
    metric: str
    passed: bool
    detail: str


class Requirement(NamedTuple):
    metric: str
    operator: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Requirement":
        """Parse `METRIC<=LIMIT`, with any operator in `_OPERATORS`. Raise `InputError` if `text` has another form."""
        match = re.fullmatch(r"(.*[^\s<>=])\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", text.strip())
        if not match or not math.isfinite(float(match[3])):
            raise InputError(
                f"--require '{text}' is invalid. Write a metric, one of {' '.join(_OPERATORS)} and a number, in "
                "quotes so that the shell does not redirect: 'fpr<=0.01'."
            )
        return cls(match[1], match[2], float(match[3]))


def _validate_scores(scores: Scores) -> Scores | str:
    """Return `scores`, or the reason why its metrics must not be used."""
    marks = [mark for mark in scores.marks if mark in _DISQUALIFYING_MARKS or scores.outcomes is None]
    if marks or scores.outcomes is None:
        return "; ".join(f"{mark}: {scores.marks[mark]}" for mark in marks) or "it cannot be scored as written"
    return scores


def list_candidates(
    attempts: Sequence[RunAttempt], prediction_paths: Sequence[Path], repaired: bool, **score_options: Any
) -> Candidates:
    """Collect the results of `attempts`, and score `prediction_paths` with the arguments `score_options`.

    Raises:
        InputError: If a prediction file cannot be read, or two have one name.
    """
    candidates: Candidates = {}
    for name, path, _, result in attempts:
        candidates[name] = _validate_scores(result) if result else f"unfinished: the newest run, {path}, has no result"
    for path in prediction_paths:
        scores = select_file_scores(score(path, **score_options), repaired)
        name = f"{path.name} {scores.task} {scores.split}"
        if name in candidates:
            raise InputError(f"two prediction files have the name {path.name}. Rename one.")
        candidates[name] = _validate_scores(scores)
    return candidates


def _check_requirement(name: str, scores: Scores, requirement: Requirement) -> Check:
    """Compare a metric's value with its limit. A missing or undefined metric fails."""
    refresh_summary(scores)
    metric, interval = requirement.metric, None
    label = f"{metric}{requirement.operator}{requirement.limit:g}"
    if metric in _LATENCY_FIELDS:
        if not isinstance(scores, Result) or scores.latency is None:
            return Check(name, label, False, "not measured; use `harness run --latency`")
        value = getattr(scores.latency, _LATENCY_FIELDS[metric])
    else:
        estimates, (_, metric_name) = scores.get_estimates(metric), parse_metric_path(metric)
        if metric_name not in estimates.metrics:
            return Check(name, label, False, format_unknown_name("metric", metric, [*scores.metrics, *_LATENCY_FIELDS]))
        value, interval = estimates.metrics[metric_name], estimates.intervals.get(metric_name)
    passed = value is not None and _OPERATORS[requirement.operator](round(value, ROUNDING_DIGITS), requirement.limit)
    detail = format_metric(value) + (" (95% interval {:.3f}–{:.3f})".format(*interval) if interval else "")
    return Check(name, label, passed, "; ".join([detail, *(f"{mark}: {text}" for mark, text in scores.marks.items())]))


def check_candidates(candidates: Candidates, requirements: Sequence[Requirement]) -> list[Check]:
    """Fail each unusable candidate, and check the others against `requirements`."""
    checks = []
    for name, scores in candidates.items():
        if isinstance(scores, str):
            checks.append(Check(name, "run", False, scores))
        else:
            checks += [_check_requirement(name, scores, requirement) for requirement in requirements]
    return checks


def render_junit_xml(checks: Sequence[Check]) -> bytes:
    failure_count = sum(not check.passed for check in checks)
    suite = ElementTree.Element("testsuite", name="harness check", tests=str(len(checks)), failures=str(failure_count))
    for check in checks:
        run, metric, detail = map(replace_control_characters, (check.run, check.metric, check.detail))
        test_case = ElementTree.SubElement(suite, "testcase", classname=run, name=metric)
        if not check.passed:
            ElementTree.SubElement(test_case, "failure", message=detail)
    return bytes(ElementTree.tostring(suite, "utf-8", xml_declaration=True))
