"""The HTML page: tables and plots for each ranking, and the optional mistake browser."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from statistics import mean
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from harness.pipeline.comparison import refresh_summary
from harness.reporting.plots import COLOURS, render_cost_plot, render_threshold_plot
from leaderboard.ranking import Ranking, RankingEntry
from leaderboard.tables import TableStyle, build_tables

_ColouredEntries = Sequence[tuple[RankingEntry, str]]


class _Dot(NamedTuple):
    name: str
    colour: str
    value: float
    interval: tuple[float, float] | None


class _DotPlot(NamedTuple):
    title: str
    rows: dict[str, list[_Dot]]

    @property
    def axis_max(self) -> float:
        max_value = max(max(dot.value, *dot.interval or (0,)) for dots in self.rows.values() for dot in dots)
        return 0.5 if max_value <= 0.5 else 1


def _build_slice_dots(entries: _ColouredEntries, table: str, metric: str) -> dict[str, list[_Dot]]:
    dots_by_slice: dict[str, list[_Dot]] = {}
    for entry, colour in entries:
        slices_by_seed = [scores.slices.get(table, {}) for scores in entry.seed_scores]
        for name, first_estimates in slices_by_seed[0].items():
            seed_values = [slices[name].metrics[metric] for slices in slices_by_seed if name in slices]
            if values := [value for value in seed_values if value is not None]:
                interval = first_estimates.intervals[metric] if len(slices_by_seed) == 1 else None
                dots_by_slice.setdefault(name, []).append(_Dot(entry.label, colour, mean(values), interval))
    return dots_by_slice


def _build_dot_plots(entries: _ColouredEntries) -> list[_DotPlot]:
    score_dots: dict[str, list[_Dot]] = {}
    for entry, colour in entries:
        dot = _Dot(entry.label, colour, entry.metrics["score"] or 0, entry.interval)
        score_dots.setdefault(entry.label, []).append(dot)
    plots = [_DotPlot("Score, with its 95% interval", score_dots)]
    plotted_slices = entries[0][0].seed_scores[0].task_class.plotted_slices if entries else {}
    for table, metric in plotted_slices.items():
        plots.append(_DotPlot(f"{metric} by {table}", _build_slice_dots(entries, table, metric)))
    return [plot for plot in plots if plot.rows]


def _render_figures(entries: _ColouredEntries) -> Iterator[tuple[str, Markup]]:
    """Yield the title and SVG of the cost plot and of each entry's threshold plot."""
    cost_points = [
        (entry.label, colour, sum(entry.seconds.values()), entry.metrics["score"] or 0)
        for entry, colour in entries
        if entry.seconds
    ]
    if cost_points:
        title = "Score against cost"
        yield title, Markup(render_cost_plot(title, cost_points))
    for entry, _ in entries:
        scores = entry.seed_scores[0]
        if scores.outcomes and (curves := scores.task_class.compute_curves(scores.outcomes.to_matrix())):
            title = f"{entry.label} by threshold" + (", first seed" if entry.seeds > 1 else "")
            yield title, Markup(render_threshold_plot(title, curves))


def _build_panel(ranking: Ranking, style: TableStyle) -> dict[str, Any]:
    coloured_entries = list(zip(ranking.ranked, cycle(COLOURS)))
    for entry in ranking.ranked:
        if entry.seeds == 1:  # The slices of several seeds are plotted without intervals.
            refresh_summary(entry.seed_scores[0])
    return {
        "ranking": ranking,
        "tables": list(build_tables([ranking], style)),
        "coloured_entries": coloured_entries,
        "dot_plots": _build_dot_plots(coloured_entries),
        "figures": list(_render_figures(coloured_entries)),
    }


def render_page(rankings: Sequence[Ranking], style: TableStyle, mistakes: list[dict[str, Any]] | None) -> str:
    """Render a self-contained HTML page that makes no network request."""
    environment = Environment(
        loader=PackageLoader("leaderboard.site", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    panels = [_build_panel(ranking, style) for ranking in rankings]
    return environment.get_template("page.html").render(panels=panels, mistakes=mistakes)
