"""Rankings as terminal output, Markdown, LaTeX, CSV and JSON. Every format escapes user-supplied names."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from harness.data.table_writer import format_delimited
from harness.errors import InputError
from harness.util.console import print_result, print_table, replace_control_characters
from harness.util.files import read_text
from leaderboard.ranking import Ranking
from leaderboard.tables import BEST_MARKER, Table, TableStyle, build_tables

_START_MARKER, _END_MARKER = "<!-- leaderboard -->\n", "<!-- /leaderboard -->"
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "|": r"\textbar{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "±": r"$\pm$",
    "–": "--",
    BEST_MARKER: r"$\star$",
}


def print_rankings(rankings: Sequence[Ranking], style: TableStyle) -> None:
    for table in build_tables(rankings, style):
        print_result(table.title)
        print_table(table.header, table.rows, numeric=False)
        print_result("\n".join([*table.notes, ""]))


def _format_cells(table: Table, escape: Callable[[str], str], bold_template: str) -> list[tuple[str, ...]]:
    """Return the escaped header and rows of `table`, with each bold cell substituted into `bold_template`."""
    columns = [
        [
            escape(column.title),
            *(
                bold_template.format(escape(cell)) if index in column.bold_rows else escape(cell)
                for index, cell in enumerate(column.cells)
            ),
        ]
        for column in table.columns
    ]
    return list(zip(*columns, strict=True))


def _escape_markdown(text: str) -> str:
    # An underscore inside a word does not start emphasis, so it needs no escape.
    return re.sub(r"[\\`*\[\]<>|&~$!#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _join_markdown_cells(header: Sequence[str], *rows: Iterable[str]) -> str:
    header_line, *row_lines = (f"| {' | '.join(cells)} |" for cells in (header, *rows))
    return "\n".join([header_line, "|" + "---|" * len(header), *row_lines])


def render_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return _join_markdown_cells(*(list(map(_escape_markdown, cells)) for cells in (header, *rows)))


def _render_markdown(rankings: Sequence[Ranking], style: TableStyle) -> str:
    blocks = []
    for table in build_tables(rankings, style):
        cells = _format_cells(table, _escape_markdown, "**{}**")
        blocks += [f"**{_escape_markdown(table.title)}**", _join_markdown_cells(*cells)]
        blocks += map(_escape_markdown, table.notes)
    return "\n\n".join(blocks) + "\n"


def replace_marked_section(path: Path, text: str) -> str:
    """Return the Markdown file at `path` with `text` between its markers, or a new marked section if it is absent."""
    if not path.exists():
        return _START_MARKER + text + _END_MARKER + "\n"
    prefix, _, remainder = read_text(path).replace("\r\n", "\n").partition(_START_MARKER)
    _, end_marker, suffix = remainder.partition(_END_MARKER)
    if not end_marker:
        raise InputError(
            f"{path} has no section between {_START_MARKER.strip()} and {_END_MARKER} to replace. "
            "Add both markers, or choose another -o."
        )
    return prefix + _START_MARKER + text + _END_MARKER + suffix


def _escape_non_ascii(text: str) -> str:
    """Return LaTeX that typesets `text` in XeTeX and LuaTeX, and its code points in pdfTeX, which would fail on it."""
    code_points = " ".join(f"U+{ord(character):04X}" for character in text)
    return rf"\ifdefined\Umathcode {text}\else ({code_points})\fi{{}}"


def _escape_latex(text: str) -> str:
    escaped = "".join(_LATEX_ESCAPES.get(character, character) for character in replace_control_characters(text))
    # pdfTeX's default font encoding has the Latin-1 letters, except eth and thorn.
    return re.sub(r"[^\x00-\x7fÀ-ÏÑ-Ýß-ïñ-ýÿ]+", lambda match: _escape_non_ascii(match[0]), escaped)


def _render_latex_table(table: Table, label: str, style: TableStyle) -> list[str]:
    header, *rows = (" & ".join(cells) + r" \\" for cells in _format_cells(table, _escape_latex, r"\textbf{{{}}}"))
    alignments = "".join("r" if column.is_metric else "l" for column in table.columns)
    caption = _escape_latex(" ".join([f"{table.title}.", *table.notes]))
    return [
        r"\begin{table}",
        r"\centering\small" if style.is_compact else r"\centering\scriptsize\setlength{\tabcolsep}{2pt}",
        rf"\caption{{{caption}}}",
        rf"\label{{{label}}}",
        *(rf"\begin{{tabular}}{{{alignments}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]


def _render_latex(rankings: Sequence[Ranking], style: TableStyle) -> str:
    lines, label_counts = [r"% Needs \usepackage{booktabs}."], Counter[str]()
    for ranking in rankings:
        label = style.latex_label or "tab:" + re.sub(r"[^A-Za-z0-9]+", "-", f"{ranking.task}-{ranking.split}")
        for table in build_tables([ranking], style):
            label_counts[label] += 1
            suffix = f":{label_counts[label]}" if label_counts[label] > 1 else ""
            lines += _render_latex_table(table, label + suffix, style)
    return "\n".join(lines) + "\n"


def _render_csv(rankings: Sequence[Ranking], style: TableStyle) -> str:
    rows = [
        {
            **ranking.model_dump(include={"task", "split", "protocol", "data_fingerprint"}),
            "standing": standing,
            **entry.model_dump(include={"system", "name", "run", "recipe", "seeds", "parameters", "among_the_best"}),
            "spread": style.scale_value(entry.spread),
            "model": " + ".join(entry.models),
            **{
                metric: style.scale_value(entry.metrics[metric])
                for metric in ("score", *ranking.columns.values())
                if metric in entry.metrics
            },
            **dict(zip(("low", "high"), map(style.scale_value, entry.interval or ()), strict=False)),
            **{f"{phase}_seconds": seconds for phase, seconds in entry.seconds.items()},
            **{f"latency_{name}_ms": value for name, value in entry.latency_ms.items()},
            "note": "; ".join(filter(None, [*(ranking.caveats if standing != "reported" else ()), entry.note])),
        }
        for ranking in rankings
        for standing, entries in (
            ("ranked", ranking.ranked),
            ("not ranked", ranking.apart),
            ("reported", ranking.reported),
        )
        for entry in entries
    ]
    return format_delimited(rows, ",")


def _render_json(rankings: Sequence[Ranking], _: TableStyle) -> str:
    return json.dumps({"boards": [ranking.model_dump(mode="json") for ranking in rankings]}, ensure_ascii=False) + "\n"


RENDERERS: dict[str, Callable[[Sequence[Ranking], TableStyle], str]] = {
    "md": _render_markdown,
    "markdown": _render_markdown,
    "csv": _render_csv,
    "latex": _render_latex,
    "json": _render_json,
}
