"""Rankings as format-independent tables of strings, which the renderers and the site share."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from harness.data.splits import FOLDS_SPLIT
from harness.metrics.resampling import SIGNIFICANCE_LEVEL
from harness.reporting.formatting import format_metric
from leaderboard.ranking import Ranking, RankingEntry

BEST_MARKER = "★"
_BEST_MARKER_LEGEND = (
    f"{BEST_MARKER}: the best score, or not distinguishable from it "
    f"(paired permutation test, Holm's correction, {SIGNIFICANCE_LEVEL:.0%})."
)
_NOT_REPORTED = "–"


@dataclass(frozen=True)
class TableStyle:
    """The options that change how rankings are shown.

    Attributes:
        is_compact: Whether a ranked row has only its label and its metrics, as in a paper.
        percent: Whether metrics are multiplied by 100.
        latex_label: The label of the first LaTeX table. By default, it is made from the task and the split.
    """

    is_compact: bool = False
    percent: bool = False
    latex_label: str | None = None

    def scale_value(self, value: float | None) -> float | None:
        return round(100 * value, 10) if self.percent and value is not None else value

    def format_value(self, value: float | None) -> str:
        return format_metric(self.scale_value(value), 2 if self.percent else 3)


class Column(NamedTuple):
    title: str
    cells: list[str]
    is_metric: bool = False
    bold_rows: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[Column]
    notes: list[str]

    @property
    def header(self) -> list[str]:
        return [column.title for column in self.columns]

    @property
    def rows(self) -> list[list[str]]:
        return [list(cells) for cells in zip(*(column.cells for column in self.columns), strict=True)]


def _format_duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"


def _format_parameter_count(count: int) -> str:
    for unit, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= unit:
            return f"{count / unit:.{1 if count < 10 * unit else 0}f}{suffix}"
    return str(count or "")


def _add_best_marker(text: str, entry: RankingEntry) -> str:
    return f"{text} {BEST_MARKER}" if entry.among_the_best else text


def _build_method_columns(entries: Sequence[RankingEntry]) -> list[Column]:
    names = [entry.name or "" for entry in entries]
    return [
        *([Column("name", names)] if any(names) else []),
        Column("system", [_add_best_marker(entry.system, entry) for entry in entries]),
        Column("recipe", [entry.recipe for entry in entries]),
        Column("model", [entry.model_label for entry in entries]),
    ]


def _build_run_columns(entries: Sequence[RankingEntry]) -> list[Column]:
    """Return the column `run`, unless all `entries` are the project's results and their methods look different."""
    if all(entry.is_shipped and entry.run not in entry.label for entry in entries):
        return []
    return [Column("run", [entry.run for entry in entries])]


def _build_metric_column(ranking: Ranking, title: str, style: TableStyle) -> Column:
    """Return a column of the ranked entries. Every cell that shows the best value is bold."""
    metric, entries = ranking.columns[title], ranking.ranked
    cells = [style.format_value(entry.metrics[metric]) for entry in entries]
    values = [value for entry in entries if (value := entry.metrics[metric]) is not None]
    select_best = min if metric in ranking.lower_is_better else max
    best_cell = style.format_value(select_best(values)) if len(values) > 1 else None
    bold_rows = frozenset(index for index, cell in enumerate(cells) if cell == best_cell)
    for index, entry in enumerate(entries):
        if metric in entry.spreads and (style.is_compact or metric == "score"):
            cells[index] += f" ± {style.format_value(entry.spreads[metric])}"
            cells[index] += "" if style.is_compact else f" ({entry.seeds} seeds)"
    return Column(title, cells, True, bold_rows)


def _build_ranked_columns(ranking: Ranking, style: TableStyle) -> list[Column]:
    entries = ranking.ranked
    metric_columns = [_build_metric_column(ranking, title, style) for title in ranking.columns]
    if style.is_compact:
        seed_counts = [str(entry.seeds) for entry in entries]
        return [
            Column("system", [_add_best_marker(entry.label, entry) for entry in entries]),
            *([Column("seeds", seed_counts)] if len(set(seed_counts)) > 1 else []),
            *metric_columns,
        ]
    score_column, *other_columns = metric_columns
    return [
        *_build_method_columns(entries),
        score_column,
        Column("95% interval", ["–".join(map(style.format_value, entry.interval or ())) for entry in entries]),
        *other_columns,
        Column("parameters", [_format_parameter_count(entry.parameters) for entry in entries]),
        *(
            Column(phase, [_format_duration(entry.seconds.get(phase)) for entry in entries])
            for phase in ("train", "predict")
        ),
        *(
            Column(f"latency {name}", [f"{row.latency_ms[name]:,.1f} ms" if row.latency_ms else "" for row in entries])
            for name in dict.fromkeys(name for entry in entries for name in entry.latency_ms)
        ),
        *_build_run_columns(entries),
    ]


def _list_ranked_notes(ranking: Ranking, style: TableStyle) -> list[str]:
    notes = [_BEST_MARKER_LEGEND]
    if style.is_compact and (seed_counts := {entry.seeds for entry in ranking.ranked}) != {1}:
        notes.append(f"Mean ± standard deviation over {seed_counts.pop() if len(seed_counts) == 1 else 'the'} seeds.")
    return [*notes, *(f"{entry.label}: {entry.note}." for entry in ranking.ranked if entry.note)]


def _build_unranked_columns(ranking: Ranking, style: TableStyle) -> list[Column]:
    entries = ranking.apart
    metric_columns = [
        Column(title, [style.format_value(entry.metrics[metric]) for entry in entries], True)
        for title, metric in ranking.columns.items()
    ]
    reasons = Column("reason", [entry.note for entry in entries])
    if style.is_compact:
        return [Column("system", [entry.label for entry in entries]), *metric_columns, reasons]
    return [*_build_method_columns(entries), metric_columns[0], reasons, *_build_run_columns(entries)]


def _build_reported_table(ranking: Ranking, title: str, style: TableStyle) -> Table:
    """Return the reported entries, with a column for each metric that any of them has, and their sources."""
    entries = ranking.reported
    columns = [Column("system", [entry.system for entry in entries])]
    for column_title, metric in ranking.columns.items():
        cells = [style.format_value(row.metrics[metric]) if metric in row.metrics else _NOT_REPORTED for row in entries]
        if set(cells) != {_NOT_REPORTED}:
            columns.append(Column(column_title, cells, True))
    sources = list(dict.fromkeys(entry.note for entry in entries))
    if len(sources) == 1:
        return Table(title, columns, [f"From {sources[0]}."])
    columns.append(Column("source", [f"({sources.index(entry.note) + 1})" for entry in entries]))
    return Table(title, columns, [f"({number}) From {source}." for number, source in enumerate(sources, 1)])


def build_tables(rankings: Sequence[Ranking], style: TableStyle) -> Iterator[Table]:
    """Yield each ranking's non-empty tables: the ranked, unranked and reported entries, in that order."""
    unit = ", in percent" if style.percent else ""
    for ranking in rankings:
        split_name = f"{ranking.task} {ranking.split}"
        title = f"{split_name}, {ranking.n:,} examples" + (f", {ranking.protocol} protocol" if ranking.protocol else "")
        caveats = [f"{mark.capitalize()}: {reason}." for mark, reason in ranking.caveats.items()]
        if ranking.split == FOLDS_SPLIT:
            caveats.append("The metrics are those of the pooled out-of-fold predictions on train and dev.")
        if ranking.ranked:
            notes = [*_list_ranked_notes(ranking, style), *caveats]
            yield Table(title + unit, _build_ranked_columns(ranking, style), notes)
        if ranking.apart:
            yield Table(f"{title}{unit}: not ranked", _build_unranked_columns(ranking, style), caveats)
        if ranking.reported:
            yield _build_reported_table(ranking, f"{split_name}{unit}: reported, not measured here", style)
