"""A paired comparison of two runs, prediction files or groups of seeds."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, compress
from pathlib import Path
from statistics import stdev
from typing import Any

import numpy as np
from pydantic import BaseModel

from harness.errors import InputError, format_unknown_name
from harness.metrics.outcomes import MetricFunction, OutcomeMatrix, Outcomes
from harness.metrics.seed_noise import compute_seed_mean
from harness.metrics.significance import Difference, PairedAnalysis
from harness.metrics.summary import (
    INTERVAL_METHOD,
    compute_metric_values,
    compute_point_estimates,
    compute_summary,
    nan_to_none,
)
from harness.pipeline.scoring import FileScores, score
from harness.pipeline.seed_groups import Source, format_source, resolve_source, validate_seed_group
from harness.store.result import Result, Scores, is_run, load_run
from harness.util.arrays import Floats


class Side(BaseModel):
    name: str
    value: float | None
    interval: tuple[float, float] | None
    marks: dict[str, str]
    seeds: int = 1
    spread: float | None = None
    """The standard deviation of the value over seeds. `interval` covers only the noise of the examples."""
    paths: list[str] = []


class SliceChange(BaseModel):
    slice: str
    n: int
    a: float
    b: float


class Comparison(Difference):
    metric: str
    lower_is_better: bool
    task: str
    split: str
    protocol: str | None
    n: int
    a: Side
    b: Side
    slices: list[SliceChange]
    """Sorted by the absolute difference in `score`, descending."""
    a_better: list[str]
    """The ids of the examples for which substituting A's prediction would raise B's score."""
    b_better: list[str]
    """The ids of the examples for which that substitution would lower B's score."""


def compare(
    a: Source,
    b: Source,
    task: Path | str | None = None,
    split: str | None = None,
    *,
    metric: str = "score",
    repaired: bool = False,
    field: str | None = None,
    id_field: str | None = None,
    probability_field: str | None = None,
    unsafe_verdict: Sequence[str] | None = None,
    data_dir: Path | str | None = None,
    runs_dir: Path | str | None = None,
    **task_options: object,
) -> Comparison:
    """Test the difference A − B in `metric` with a paired permutation test over clusters.

    A side with several seeds is averaged, and the test then accounts for the noise of the seeds too.

    Args:
        a: A run directory, a result file or a prediction file. For a group of seeds: a sequence of those, their paths
            joined by commas, a directory of runs, or the `name` of runs in `runs_dir`.
        b: The same, for the other system.
        task: A task name, or the path of a labelled file. Defaults to the task of the run among `a` and `b`, so it
            is required if both are prediction files.
        split: The split to compare on. Defaults to the run's split, then the task's first test split.
        metric: The name of the metric to test, or `table/row/name` for that of a slice.
        repaired: Whether to compare prediction files after repair instead of as written.
        field: The field of a prediction file that holds the prediction. Detected by default.
        id_field: The field that holds the example id, or "none" to join rows by position. Detected by default.
        probability_field: The field that holds a guard's P(unsafe). Detected by default.
        unsafe_verdict: The verdicts that mean unsafe. Defaults to the usual words.
        data_dir: The data directory. Defaults to `HARNESS_DATA_DIR`, then the user's cache directory.
        runs_dir: The directory in which a name is looked up. Defaults to `HARNESS_RUNS_DIR`, then `runs`.
        **task_options: Options that the task declares, such as `protocol`. They default to the run's options.

    Returns:
        The difference with its 95% interval and two-sided p-value (None where `metric` is undefined), the `score` of
        each slice, and the ids of the examples on which each side is better.

    Raises:
        InputError: If a path cannot be read, a run is incomplete, the sides differ in examples or protocol, a run
            contradicts `task`, `split` or `protocol`, `task` is missing, `metric` is unknown, an option has no effect,
            a group mixes methods or repeats a seed, or a file can be scored only after repair and `repaired` is False.
    """
    names = [format_source(source) for source in (a, b)]
    path_groups = [resolve_source(source, task, split, runs_dir) for source in (a, b)]
    paths = list(chain.from_iterable(path_groups))
    results = {path: load_run(path).result for path in paths if is_run(path)}
    for name, group in zip(names, path_groups, strict=True):
        validate_seed_group(name, group, results)
    options: dict[str, Any] = {key: value for key, value in task_options.items() if value is not None}
    file_options: dict[str, Any] = {
        "field": field,
        "id_field": id_field,
        "probability_field": probability_field,
        "unsafe_verdict": unsafe_verdict,
    }
    for path, result in results.items():
        validate_result(path, result, task, split, options.get("protocol"))
        if results.keys() == set(paths):
            reject_unused_options(path, result, options | file_options)
        task, split = task or result.task, split or result.split
    for result in results.values():
        options = result.task_options | options
    if task is None:
        raise InputError(f"--task is required, because {names[0]} and {names[1]} are both prediction files.")

    def load_scores(path: Path) -> Scores:
        if path in results:
            return results[path]
        scores = select_file_scores(score(path, task, split, data_dir=data_dir, **file_options, **options), repaired)
        if scores.outcomes is None:
            raise InputError(f"{path} cannot be scored as written. Compare with --repaired.")
        return scores

    scores_by_path = {path: load_scores(path) for path in paths}
    _check_pairable(scores_by_path)
    score_groups = [[scores_by_path[path] for path in group] for group in path_groups]
    outcomes_a, outcomes_b = ([scores.outcomes for scores in group if scores.outcomes] for group in score_groups)
    first_scores = score_groups[0][0]
    task_class = first_scores.task_class
    # Not the stored names: a result of an older version lacks the newer metrics, which its outcomes still give.
    if metric not in (metric_names := compute_metric_values(outcomes_a[0], task_class)):
        raise InputError(format_unknown_metric(metric, metric_names))
    analysis = PairedAnalysis([outcomes_a, outcomes_b], task_class, metric)

    def build_side(index: int) -> Side:
        value, seed_values = nan_to_none(analysis.values[index]), analysis.seed_values[index]
        return Side(
            name=names[index],
            value=value,
            interval=analysis.get_interval(index),
            marks={mark: reason for scores in score_groups[index] for mark, reason in scores.marks.items()},
            seeds=len(seed_values),
            spread=stdev(seed_values) if len(seed_values) > 1 and value is not None else None,
            paths=list(map(str, path_groups[index])),
        )

    gains = _compute_example_gains(outcomes_a, outcomes_b, task_class.slice_metrics)
    return Comparison(
        **dict(analysis.compute_differences(0, [1])[0]),
        metric=metric,
        lower_is_better=is_lower_better(metric, first_scores),
        **first_scores.model_dump(include={"task", "split", "protocol", "n"}),
        a=build_side(0),
        b=build_side(1),
        slices=_compute_slice_changes(*score_groups),
        a_better=list(compress(outcomes_a[0].ids, gains > 0)),
        b_better=list(compress(outcomes_a[0].ids, gains < 0)),
    )


def is_lower_better(metric: str, scores: Scores) -> bool:
    return metric.rpartition("/")[2] in scores.task_class.lower_is_better


def format_unknown_metric(metric: str, metric_names: Iterable[str]) -> str:
    """Return the error message for `metric`, which suggests metrics of slices only if it names a slice."""
    return format_unknown_name("metric", metric, [name for name in metric_names if ("/" in name) == ("/" in metric)])


def select_file_scores(scores: FileScores, repaired: bool) -> Scores:
    """Return a prediction file's scores as written or after repair, with a mark that says what repair changes."""
    repairs = "; ".join(f"{name} ({count:,} rows)" for name, count in scores.repairs.items())
    repaired_score = scores.repaired["score"]
    marks = {"repaired" if repaired else "as written": repairs} if repairs else {}
    if not repaired and repaired_score is not None and repaired_score != scores.metrics["score"]:
        causes = filter(None, [*(note.rstrip(".") for note in scores.notes), repairs])
        marks = {"as written": "; ".join([f"repair would give {repaired_score:.4f} (see --repaired)", *causes])}
    selected = scores.after_repair if repaired else scores
    return selected.model_copy(update={"marks": selected.marks | marks})


def refresh_summary(scores: Scores) -> None:
    """Recompute the metrics and intervals of `scores` from its outcomes, if an older version computed them."""
    if scores.outcomes and scores.interval_method != INTERVAL_METHOD:
        for name, value in compute_summary(scores.outcomes, scores.task_class):
            setattr(scores, name, value)


def reject_unused_options(path: Path, result: Result, options: Mapping[str, object]) -> None:
    """Raise `InputError` for an option that `result` was not scored with. A file's directory is not compared."""
    stored_options = result.task_options | {"protocol": result.protocol}
    for name, value in options.items():
        if value is not None and Path(str(value)).name != Path(str(stored_options.get(name))).name:
            raise InputError(
                f"--{name.replace('_', '-')} {value} applies only to a prediction file, and {path} is a run that was "
                "scored without it. Remove the option."
            )


def validate_result(path: Path, result: Result, task: Path | str | None, split: str | None, protocol: object) -> None:
    """Raise `InputError` if the run at `path` is incomplete, or contradicts `task`, `split` or `protocol`."""
    if not result.complete:
        raise InputError(f"{path} is incomplete. Run its command again to finish it.")
    for parameter, expected, actual in (
        ("task", task and Path(task).name, result.task),
        ("split", split, result.split),
        ("protocol", protocol, result.protocol),
    ):
        if expected and expected != actual:
            raise InputError(f"{path} was scored with {parameter}={actual}, but {expected} was requested.")


def _check_pairable(scores_by_path: Mapping[Path, Scores]) -> None:
    """Raise `InputError` unless all scores have the same examples and protocol."""
    (first_path, first), *others = scores_by_path.items()
    for path, scores in others:
        if first.data_fingerprint != scores.data_fingerprint:
            raise InputError(
                f"{first_path} and {path} were scored on different examples (n={first.n:,} and n={scores.n:,}), "
                "so they cannot be paired. Score both on the same data, split and limit."
            )
        if first.protocol != scores.protocol:
            raise InputError(
                f"{first_path} was scored with protocol={first.protocol} and {path} with protocol={scores.protocol}. "
                "Score both with the same --protocol."
            )


def _compute_slice_changes(a: Sequence[Scores], b: Sequence[Scores]) -> list[SliceChange]:
    changes = []
    for table, slices in a[0].slices.items():
        for name, estimates in slices.items():
            score_a, score_b = (
                compute_seed_mean([scores.get_value(f"{table}/{name}/score") for scores in group]) for group in (a, b)
            )
            if score_a is not None and score_b is not None:
                changes.append(SliceChange(slice=f"{table}: {name}", n=estimates.n, a=score_a, b=score_b))
    return sorted(changes, key=lambda change: -abs(change.a - change.b))


def _compute_example_gains(a: Sequence[Outcomes], b: Sequence[Outcomes], metric_function: MetricFunction) -> Floats:
    """Return, for each example, the change in B's score if only its mean outcome over seeds is replaced with A's."""
    count_names = list(dict.fromkeys(name for outcomes in (*a, *b) for name in outcomes.counts))
    counts_a, counts_b = (np.mean([item.to_matrix(count_names).counts for item in group], axis=0) for group in (a, b))
    unique_deltas, delta_indices = np.unique(counts_a - counts_b, axis=0, return_inverse=True)
    totals = counts_b.sum(axis=0)

    def compute_score(counts: Floats) -> float:
        matrix = OutcomeMatrix(count_names, counts[None], np.full(1, np.nan))
        return compute_point_estimates(metric_function, matrix)["score"] or 0.0

    scores = np.array([compute_score(totals + delta) for delta in unique_deltas])
    gains: Floats = (scores - compute_score(totals))[delta_indices]
    return gains
