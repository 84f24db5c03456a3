"""Rankings of results, grouped by task, split, protocol and data fingerprint."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PurePath
from statistics import mean, stdev
from typing import NamedTuple

from pydantic import BaseModel, Field

from harness.errors import InputError
from harness.metrics.resampling import SIGNIFICANCE_LEVEL
from harness.metrics.seed_noise import compute_seed_mean
from harness.metrics.significance import PairedAnalysis, adjust_holm
from harness.pipeline.comparison import format_unknown_metric, is_lower_better
from harness.records import Mark
from harness.store.method import compute_method_key
from harness.store.result import Result, Scores
from harness.util.files import parse_yaml, read_text
from leaderboard.columns import collect_metric_values, get_default_columns
from leaderboard.methods import format_recipes, list_models

SHIPPED_RESULTS_DIRECTORY = Path(__file__).parent / "results"
_UNRANKED_MARKS = (Mark.INCOMPLETE, Mark.LEAKED, Mark.PARTIAL, Mark.SAMPLE)
_RUN_ID_LENGTH = 10


class Candidate(NamedTuple):
    """A run or a prediction file to rank."""

    system: str
    path: Path
    scores: Scores

    @property
    def is_shipped(self) -> bool:
        return self.path.resolve().parent == SHIPPED_RESULTS_DIRECTORY.resolve()


class RankingEntry(BaseModel):
    system: str
    name: str | None = None
    """The name that the user gave the runs."""
    label: str = ""
    """The name, or else a description of the method. It is unique within a ranking."""
    run: str = ""
    """The digests that end the names of the run directories, or the name of the prediction file."""
    paths: list[str] = []
    is_shipped: bool = False
    """True for the project's own results."""
    recipe: str = ""
    models: list[str] = []
    """The backbone models, as the recipe names them."""
    seeds: int = 1
    metrics: dict[str, float | None]
    spread: float | None = None
    """The standard deviation of `score` over seeds."""
    spreads: dict[str, float] = {}
    """The standard deviation of each defined metric, if there are several seeds."""
    interval: tuple[float, float] | None = None
    parameters: int = 0
    seconds: dict[str, float] = {}
    latency_ms: dict[str, float] = {}
    """The percentiles `p50` and `p95` of a single request's latency, averaged over the seeds that measured it."""
    among_the_best: bool = False
    """True for the top entry, and for each entry that is not significantly worse."""
    note: str = ""
    seed_scores: list[Scores] = Field([], exclude=True)

    @property
    def model_label(self) -> str:
        return " + ".join(PurePath(model).name for model in self.models)


class Ranking(BaseModel):
    task: str
    split: str
    protocol: str | None
    data_fingerprint: str
    n: int
    caveats: dict[str, str]
    """The marks that apply to every measured entry."""
    columns: dict[str, str]
    """The metrics to show, by column title."""
    lower_is_better: list[str]
    """The metrics among `columns` for which a lower value is better."""
    ranked: list[RankingEntry]
    apart: list[RankingEntry]
    """The unranked entries: those with a disqualifying mark or an undefined score."""
    reported: list[RankingEntry]
    """The scores published in papers."""


def _build_entry(seeds: Sequence[Candidate], recipe: str, columns: Mapping[str, str], note: str) -> RankingEntry:
    seed_scores = [candidate.scores for candidate in seeds]
    entry = RankingEntry(
        system=seeds[0].system,
        run=seeds[0].path.name,
        paths=[str(candidate.path) for candidate in seeds],
        is_shipped=seeds[0].is_shipped,
        recipe=recipe,
        seeds=len(seeds),
        metrics={},
        note=note,
        seed_scores=seed_scores,
    )
    values_by_seed = [collect_metric_values(scores, columns) for scores in seed_scores]
    for metric in ("score", *columns.values()):
        values = [seed_values.get(metric) for seed_values in values_by_seed]
        entry.metrics[metric] = compute_seed_mean(values)
        if len(seeds) > 1 and entry.metrics[metric] is not None:
            entry.spreads[metric] = stdev(value or 0 for value in values)
    entry.spread = entry.spreads.get("score")
    if results := [scores for scores in seed_scores if isinstance(scores, Result)]:
        first_result = results[0]
        run_ids = " ".join(result.identity[:_RUN_ID_LENGTH] for result in results)
        entry.name, entry.run = first_result.name, f"project {run_ids}" if entry.is_shipped else run_ids
        entry.models = list_models(first_result)
        entry.parameters = first_result.parameters
        entry.seconds = {phase: mean(result.seconds[phase] for result in results) for phase in first_result.seconds}
        if latencies := [result.latency for result in results if result.latency]:
            entry.latency_ms = {
                "p50": mean(latency.p50_ms for latency in latencies),
                "p95": mean(latency.p95_ms for latency in latencies),
            }
    return entry


def _set_labels(entries: Sequence[RankingEntry]) -> None:
    """Set the `label` of each entry. Entries that would share one also get their `run`."""
    for entry in entries:
        details = ", ".join(filter(None, [entry.recipe, entry.model_label]))
        entry.label = entry.name or (f"{entry.system} ({details})" if details else entry.system)
    label_counts = Counter(entry.label for entry in entries)
    for entry in entries:
        if label_counts[entry.label] > 1:
            entry.label += f" [{entry.run}]"


def _load_reported_entries(task: str, split: str, metrics: Collection[str]) -> list[RankingEntry]:
    """Return the published rows on `task` and `split` that have any of `metrics`."""
    path = Path(__file__).with_name("published.yaml")
    return [
        RankingEntry(system=system, label=system, metrics=values, note=f"{paper['citation']}: {paper['comparability']}")
        for paper in parse_yaml(read_text(path), path)
        if (paper["task"], paper["split"]) == (task, split)
        for system, values in paper["systems"].items()
        if values.keys() & metrics
    ]


def _rank_entries(entries: Sequence[RankingEntry]) -> list[RankingEntry]:
    """Sort `entries` by descending score, and set their `interval` and `among_the_best`."""
    ranked = sorted(entries, key=lambda entry: -(entry.metrics["score"] or 0))
    outcomes_by_entry = [[scores.outcomes for scores in entry.seed_scores if scores.outcomes] for entry in ranked]
    analysis = PairedAnalysis(outcomes_by_entry, ranked[0].seed_scores[0].task_class)
    differences = analysis.compute_differences(0, range(1, len(ranked)))
    p_values = [1.0, *adjust_holm([difference.p_value or 1.0 for difference in differences])]
    for index, entry in enumerate(ranked):
        entry.interval = analysis.get_interval(index)
        entry.among_the_best = p_values[index] >= SIGNIFICANCE_LEVEL
    return ranked


def _group_seeds(candidates: Sequence[Candidate]) -> list[list[Candidate]]:
    """Group the runs of one method, name and origin. A prediction file is a group of its own."""
    candidates_by_method: dict[object, dict[int, Candidate]] = {}
    for index, candidate in enumerate(candidates):
        if isinstance(result := candidate.scores, Result):
            # Keyed by seed, so that a seed that was run twice counts once.
            method = (compute_method_key(result), result.name, candidate.is_shipped)
            candidates_by_method.setdefault(method, {})[result.seed] = candidate
        else:
            candidates_by_method[index] = {0: candidate}
    return [[by_seed[seed] for seed in sorted(by_seed)] for by_seed in candidates_by_method.values()]


def _build_ranking(candidates: Sequence[Candidate], columns: Mapping[str, str]) -> Ranking:
    first_scores = candidates[0].scores
    caveats = {mark: reason for mark, reason in first_scores.marks.items() if mark == Mark.ESTIMATE}
    methods = _group_seeds(candidates)
    recipes = iter(format_recipes([first.scores for first, *_ in methods if isinstance(first.scores, Result)]))

    rankable, unranked = list[RankingEntry](), list[RankingEntry]()
    for seeds in methods:
        recipe = next(recipes) if isinstance(seeds[0].scores, Result) else ""
        marks = {mark: reason for mark, reason in seeds[0].scores.marks.items() if mark not in caveats}
        note = "; ".join(f"{mark}: {reason}" for mark, reason in marks.items())
        entry = _build_entry(seeds, recipe, columns, note)
        if entry.metrics["score"] is None and not note:
            entry.note = "the score is undefined on these examples"
        (unranked if marks.keys() & _UNRANKED_MARKS or entry.metrics["score"] is None else rankable).append(entry)
    _set_labels([*rankable, *unranked])
    return Ranking(
        **first_scores.model_dump(include={"task", "split", "protocol", "data_fingerprint", "n"}),
        caveats=caveats,
        columns=dict(columns),
        lower_is_better=[metric for metric in columns.values() if is_lower_better(metric, first_scores)],
        ranked=_rank_entries(rankable) if rankable else [],
        apart=unranked,
        reported=_load_reported_entries(first_scores.task, first_scores.split, columns.values()) if rankable else [],
    )


def build_rankings(candidates: Sequence[Candidate], columns: Mapping[str, str] | None = None) -> list[Ranking]:
    """Rank the `candidates` that share their examples and protocol.

    Args:
        candidates: The runs and prediction files.
        columns: The metrics to show, by title. A ranking gets those that it has, and is omitted if it has none. By
            default, each gets its task's main metrics.

    Raises:
        InputError: If no candidate has one of the metrics in `columns`.
    """
    groups: dict[tuple[str, str, str, int, str], list[Candidate]] = {}
    for candidate in candidates:
        scores = candidate.scores
        key = (scores.task, scores.split, scores.protocol or "", -scores.n, scores.data_fingerprint)
        groups.setdefault(key, []).append(candidate)
    sorted_groups = [groups[key] for key in sorted(groups)]
    if not columns:
        return [_build_ranking(group, get_default_columns(group[0].scores)) for group in sorted_groups]
    metrics_by_group = [
        {"score"}.union(*(collect_metric_values(item.scores, columns) for item in group)) for group in sorted_groups
    ]
    known_metrics = set[str]().union(*metrics_by_group)
    for metric in columns.values():
        if metric not in known_metrics:
            raise InputError(f"--columns: {format_unknown_metric(metric, known_metrics)}")
    return [
        _build_ranking(group, group_columns)
        for group, metrics in zip(sorted_groups, metrics_by_group, strict=True)
        if (group_columns := {title: metric for title, metric in columns.items() if metric in metrics})
    ]
