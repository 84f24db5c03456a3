"""Plots as standalone SVG."""

from collections.abc import Callable, Mapping, Sequence
from html import escape
from itertools import cycle
from math import ceil, floor, log10

Point = tuple[float, float]
_Projection = Callable[[Point], Point]
"""Converts data coordinates to SVG coordinates."""

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a4c93", "#6b6b6b")
_LEFT, _TOP, _WIDTH, _HEIGHT = 40, 30, 340, 190
_ROW_HEIGHT = 30
_UNIT_INTERVAL_TICKS = {tick / 5: f"{tick / 5:.1f}" for tick in range(6)}


def _render_plot(
    title: str,
    x_label: str,
    x_ticks: Mapping[float, str],
    y_ticks: Mapping[float, str],
    render_data: Callable[[_Projection], list[str]],
    height: int = _HEIGHT,
) -> str:
    """Render the axes and the elements that `render_data` returns. The first and last ticks are the axis limits."""
    (x_min, *_, x_max), (y_min, *_, y_max) = x_ticks, y_ticks

    def project_point(point: Point) -> Point:
        x_fraction, y_fraction = (point[0] - x_min) / (x_max - x_min), (point[1] - y_min) / (y_max - y_min)
        return round(_LEFT + _WIDTH * x_fraction, 1), round(_TOP + height * (1 - y_fraction), 1)

    bottom = _TOP + height
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 400 {bottom + 42}" role="img" font-family="sans-serif" '
        f'font-size="12"><title>{escape(title)}</title><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{_LEFT + _WIDTH / 2}" y="{bottom + 36}" text-anchor="middle">{escape(x_label)}</text>',
    ]
    for value, label in x_ticks.items():
        x, _ = project_point((value, y_min))
        elements.append(f'<path d="M{x} {_TOP}v{height}" stroke="#e2e2e2"/>')
        elements.append(f'<text x="{x}" y="{bottom + 16}" text-anchor="middle">{label}</text>')
    for value, label in y_ticks.items():
        _, y = project_point((x_min, value))
        elements.append(f'<path d="M{_LEFT} {y}h{_WIDTH}" stroke="#e2e2e2"/>')
        elements.append(f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{label}</text>')
    return "\n".join([*elements, *render_data(project_point), "</svg>\n"])


def render_threshold_plot(title: str, curves: Mapping[str, Sequence[Point]]) -> str:
    """Plot metrics against the decision threshold. Both axes range from 0 to 1."""

    def render_curves(project_point: _Projection) -> list[str]:
        elements = []
        for index, ((name, points), colour) in enumerate(zip(curves.items(), cycle(COLOURS))):
            coordinates = " ".join("{},{}".format(*project_point(point)) for point in points)
            elements.append(f'<polyline points="{coordinates}" fill="none" stroke="{colour}" stroke-width="2"/>')
            elements.append(f'<text x="{_LEFT + 100 * index}" y="20" fill="{colour}">— {escape(name)}</text>')
        return elements

    x_label = "threshold t: flagged when the probability ≥ t"
    return _render_plot(title, x_label, _UNIT_INTERVAL_TICKS, _UNIT_INTERVAL_TICKS, render_curves)


def render_cost_plot(title: str, points: Sequence[tuple[str, str, float, float]]) -> str:
    """Plot score against time on a logarithmic axis. Each of `points` is (name, colour, seconds, score)."""
    log_seconds = [log10(max(seconds, 0.1)) for _, _, seconds, _ in points]
    scores = [score for *_, score in points]
    exponents = range(floor(min(log_seconds)), floor(max(log_seconds)) + 2)
    x_ticks = {float(exponent): f"{10.0**exponent:,g}" for exponent in exponents}
    min_tenth, max_tenth = ceil(10 * min(scores)) - 1, floor(10 * max(scores)) + 1
    y_ticks = {tenth / 10: f"{tenth / 10:.1f}" for tenth in range(max(0, min_tenth), min(10, max_tenth) + 1)}

    def render_markers(project_point: _Projection) -> list[str]:
        return [
            '<circle cx="{}" cy="{}" r="6" fill="{}" stroke="white"><title>{}</title></circle>'.format(
                *project_point((x, score)), colour, escape(name)
            )
            for (name, colour, _, score), x in zip(points, log_seconds, strict=True)
        ]

    return _render_plot(title, "seconds to train and predict", x_ticks, y_ticks, render_markers)


def render_interval_plot(title: str, x_label: str, estimates: Sequence[tuple[str, float, Point | None]]) -> str:
    """Plot one row per item of `estimates`, which is (label, value, interval). Each label is above its interval."""
    values = [x for _, value, interval in estimates for x in (value, *(interval or ()))]
    min_step = max(max(values) - min(values), 0.005) / 5
    magnitude = 10.0 ** floor(log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step)
    first_tick = floor(min(values) / step)
    ticks = range(first_tick, max(first_tick + 1, ceil(max(values) / step)) + 1)
    x_ticks = {tick * step: f"{tick * step:.4g}" for tick in ticks}

    def render_rows(project_point: _Projection) -> list[str]:
        elements = [f'<text x="200" y="18" text-anchor="middle" font-size="10">{escape(title)}</text>']
        for index, (label, value, interval) in enumerate(estimates):
            row_y = len(estimates) - index - 0.7
            (x, y), (low_x, _), (high_x, _) = (project_point((x, row_y)) for x in (value, *(interval or (value,) * 2)))
            colour = COLOURS[1 if index == 0 else 0]
            elements += [
                f'<text x="{_LEFT + 3}" y="{y - 8:.1f}" font-size="10">{escape(label)}</text>',
                f'<path d="M{low_x} {y}H{high_x}" stroke="{colour}" stroke-width="2"/>',
                f'<circle cx="{x}" cy="{y}" r="4" fill="{colour}"><title>{value:.4f}</title></circle>',
            ]
        return elements

    y_ticks = {0.0: "", float(len(estimates)): ""}
    return _render_plot(title, x_label, x_ticks, y_ticks, render_rows, _ROW_HEIGHT * len(estimates))


def render_loss_plot(title: str, curves: Mapping[str, Sequence[Point]]) -> str:
    """Plot losses against the optimiser step. Each of `curves` has at least one point."""
    steps, losses = zip(*(point for points in curves.values() for point in points), strict=True)
    step_interval, min_loss = ceil(max(steps) / 4), min(0, *losses)
    loss_interval = (max(losses) - min_loss) / 4 or 1
    x_ticks = {float(index * step_interval): f"{index * step_interval:,}" for index in range(5)}
    y_ticks = {loss: f"{loss:.2g}" for loss in (min_loss + index * loss_interval for index in range(5))}

    def render_curves(project_point: _Projection) -> list[str]:
        elements = []
        for index, ((name, points), colour) in enumerate(zip(curves.items(), cycle(COLOURS))):
            # With the first point repeated and round caps, a curve of one point is drawn as a dot.
            coordinates = " ".join("{},{}".format(*project_point(point)) for point in (points[0], *points))
            elements += [
                f'<polyline points="{coordinates}" fill="none" stroke="{colour}" stroke-width="2" '
                'stroke-linecap="round"/>',
                f'<text x="{_LEFT + _WIDTH - 4}" y="{_TOP + 14 * (index + 1)}" text-anchor="end" fill="{colour}">'
                f"{escape(name)}</text>",
            ]
        return elements

    return _render_plot(title, "optimiser step", x_ticks, y_ticks, render_curves)
