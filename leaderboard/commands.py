"""The commands `harness leaderboard` and `harness check`."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.errors import EXIT_CHECK_FAILED, InputError, format_unknown_name
from harness.util.console import logger, print_result, print_table

_FORMAT_BY_SUFFIX = {".md": "md", ".markdown": "md", ".csv": "csv", ".tex": "latex", ".json": "json", ".html": "html"}
_Repaired = Annotated[bool, typer.Option("--repaired", help="Score prediction files after repair, not as written.")]


def _parse_assignments(option: str, metavar: str, assignments: list[str] | None) -> list[tuple[str, str]]:
    pairs = []
    for assignment in assignments or ():
        name, _, value = assignment.partition("=")
        if not name or not value:
            raise InputError(f"{option} '{assignment}' is invalid. Write it as {metavar}.")
        pairs.append((name, value))
    return pairs


def _parse_tolerance(metric: str, text: str) -> float:
    message = f"--watch {metric}={text}: the tolerance must be a number in [0, 1), such as score=0.01."
    try:
        tolerance = float(text)
    except ValueError as error:
        raise InputError(message) from error
    if not 0 <= tolerance < 1:
        raise InputError(message)
    return tolerance


def _list_task_files(task: str | None, task_options: options.Values, data_dir: Path | None) -> Sequence[Path]:
    """Return the user's files behind `task`. The name of a file that is not here can still select stored results."""
    from harness.data.sources import DataDirectory
    from harness.registry import open_task

    if task and Path(task).is_file():
        return open_task(task, DataDirectory(data_dir), task_options).list_files()
    return [value for value in task_options.values() if isinstance(value, Path)]


def _reject_unused_options(values: options.Values, reason: str) -> None:
    for name, value in values.items():
        if value is not None and value is not False:
            raise InputError(f"--{name.replace('_', '-')} has no effect: {reason}.")


@options.add_task_options()
@options.add_prediction_file_options()
def show_leaderboard(
    paths: Annotated[
        list[Path] | None, typer.Argument(help="Runs, or directories of runs. By default, yours and the project's.")
    ] = None,
    task: options.OptionalTask = None,
    split: Annotated[str | None, typer.Option("--split", help="Show only this split.")] = None,
    added_files: Annotated[
        list[str] | None, typer.Option("--add", metavar="NAME=FILE", help="Add a prediction file to the ranking.")
    ] = None,
    output_format: Annotated[
        str | None, typer.Option("--format", help="md (or markdown), csv, latex, json or html.")
    ] = None,
    include_examples: Annotated[
        bool, typer.Option("--examples", help="Include the mistakes, with their texts, in the site.")
    ] = False,
    columns: Annotated[
        str | None, typer.Option("--columns", metavar="A,B", help="Show only these metrics, each as [TITLE=]METRIC.")
    ] = None,
    percent: Annotated[bool, typer.Option("--percent", help="Show the metrics in percent.")] = False,
    label: Annotated[str | None, typer.Option("--label", help="The LaTeX table's label, such as tab:main.")] = None,
    repaired: _Repaired = False,
    output: options.OptionalOutput = None,
    *,
    task_options: options.Values,
    file_options: options.Values,
    data_dir: options.DataDir = None,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Rank the results, and mark those that are not significantly worse than the best."""
    from harness.pipeline.comparison import select_file_scores
    from harness.pipeline.scoring import score
    from harness.store.overwrite import check_outputs
    from harness.store.result import get_runs_directory
    from harness.util.files import write_atomically
    from leaderboard.columns import parse_columns
    from leaderboard.discovery import find_runs
    from leaderboard.ranking import SHIPPED_RESULTS_DIRECTORY, Candidate, build_rankings
    from leaderboard.renderers import RENDERERS, print_rankings, replace_marked_section
    from leaderboard.tables import TableStyle

    if as_json and output_format not in (None, "json"):
        raise InputError(f"--json contradicts --format {output_format}. Remove one.")
    if as_json:
        output_format = "json"
    elif not output_format:
        output_format = _FORMAT_BY_SUFFIX.get(output.suffix, output.suffix) if output else None
    known_formats = [*RENDERERS, "html"]
    if output_format is not None and output_format not in known_formats:
        raise InputError(format_unknown_name("format", output_format, known_formats))
    if include_examples and output_format != "html":
        raise InputError("--examples requires --format html.")
    if output_format != "latex":
        _reject_unused_options({"label": label}, "it needs --format latex")
    if label is not None and not re.fullmatch(r"[A-Za-z0-9:._-]+", label):
        raise InputError(f"--label '{label}' is invalid. Use ASCII letters, digits and the characters : . _ -")
    if output_format == "json":
        _reject_unused_options({"percent": percent}, "JSON always has fractions")
    metrics_by_title = None if columns is None else parse_columns(columns)
    style = TableStyle(is_compact=columns is not None, percent=percent, latex_label=label)
    if added_files and task is None:
        raise InputError("--add requires --task.")
    if not added_files:
        _reject_unused_options(file_options, "it applies to the files of --add, and there are none")
    if paths:
        _reject_unused_options({"runs_dir": runs_dir}, "the runs are given as arguments")
    if output and output_format == "html" and (output.is_dir() or not output.suffix):
        output /= "index.html"

    default_paths = (SHIPPED_RESULTS_DIRECTORY, get_runs_directory(runs_dir))
    runs_by_path = find_runs(paths or [path for path in default_paths if path.is_dir()])
    named_files = _parse_assignments("--add", "NAME=FILE", added_files)
    if output:
        task_files = _list_task_files(task, task_options, data_dir)
        check_outputs([output], [*runs_by_path, *(file for _, file in named_files), *task_files])
    all_runs, task_name = runs_by_path.values(), task and Path(task).name
    selected_runs = {
        path: run
        for path, run in runs_by_path.items()
        if task_name in (None, run.result.task)
        and split in (None, run.result.split)
        and task_options.get("protocol") in (None, run.result.protocol)
    }
    runs = list(selected_runs.values())
    if runs and not added_files and not include_examples:
        used_names = {"protocol", *(name for run in runs for name in run.result.task_options)}
        unused_options = {name: value for name, value in task_options.items() if name not in used_names}
        _reject_unused_options(unused_options, "no run was scored with it, and there is no --add file")
        if names := sorted(task_options.keys() - {"protocol"}):
            logger.info(f"Each run keeps the value of {', '.join(names)} that it was scored with.")
    file_scores = [
        (name, score(file, str(task), split, data_dir=data_dir, **file_options, **task_options))
        for name, file in named_files
    ]
    if not runs and not file_scores:
        available = ", ".join(sorted({f"{run.result.task} {run.result.split}" for run in all_runs})) or "none"
        raise InputError(
            f"no result matches task={task_name or 'any'}, split={split or 'any'}. Available: {available}. "
            "Create a result with `harness run`."
        )

    candidates = [Candidate(run.result.system, path, run.result) for path, run in selected_runs.items()]
    for (name, file), (_, scores) in zip(named_files, file_scores, strict=True):
        candidates.append(Candidate(name, Path(file), select_file_scores(scores, repaired)))
    rankings = build_rankings(candidates, metrics_by_title)
    if output_format is None:
        print_rankings(rankings, style)
        return
    if output_format == "html":
        from harness.data.prediction_files import ColumnSelection
        from leaderboard.site.mistakes import ExampleLoader, collect_mistakes
        from leaderboard.site.page import render_page

        mistakes = None
        if include_examples:
            loader = ExampleLoader(task, task_options, data_dir)
            selection = ColumnSelection(
                file_options.get("field"),
                file_options.get("id_field"),
                file_options.get("probability_field"),
                tuple(file_options.get("unsafe_verdict", ())),
                task_options.get("encoding"),
            )
            mistakes = collect_mistakes(runs, file_scores, loader, selection, repaired)
        text = render_page(rankings, style, mistakes)
    else:
        text = RENDERERS[output_format](rankings, style)
    if output:
        is_markdown_page = _FORMAT_BY_SUFFIX.get(output.suffix) == "md"
        write_atomically(output, replace_marked_section(output, text) if is_markdown_page else text)
        logger.info(f"Wrote {output}.")
    else:
        sys.stdout.write(text)


@options.add_task_options()
@options.add_prediction_file_options()
def check_regressions(
    paths: Annotated[list[Path], typer.Argument(help="Runs, directories of runs, or prediction files.")],
    baseline_path: Annotated[Path | None, typer.Option("--baseline", help="The baseline file.")] = None,
    limits: Annotated[
        list[str] | None, typer.Option("--require", metavar="LIMIT", help="An absolute limit, such as 'fpr<=0.01'.")
    ] = None,
    update_baseline: Annotated[bool, typer.Option("--update", help="Write the baseline from these runs.")] = False,
    watched_metrics: Annotated[
        list[str] | None,
        typer.Option("--watch", metavar="METRIC=TOLERANCE", help="A metric to check, such as score=0.01."),
    ] = None,
    require_significance: Annotated[
        bool, typer.Option("--significant", help="Fail only on a statistically significant regression.")
    ] = False,
    junit_path: Annotated[Path | None, typer.Option("--junit", help="Write JUnit XML to this file.")] = None,
    summary_path: Annotated[
        Path | None, typer.Option("--summary", help="Append a Markdown summary to this file.")
    ] = None,
    task: options.OptionalTask = None,
    split: options.Split = None,
    repaired: _Repaired = False,
    *,
    task_options: options.Values,
    file_options: options.Values,
    data_dir: options.DataDir = None,
    as_json: options.Json = False,
) -> None:
    """Exit 1 if a metric violates a limit, or is worse than its baseline by more than its tolerance."""
    from harness.store.overwrite import check_outputs
    from harness.store.result import is_run
    from harness.util.files import write_atomically
    from leaderboard import gate, regression
    from leaderboard.discovery import find_newest_attempts
    from leaderboard.renderers import render_markdown_table

    tolerances = {
        metric: _parse_tolerance(metric, text)
        for metric, text in _parse_assignments("--watch", "METRIC=TOLERANCE", watched_metrics)
    }
    requirements = [gate.Requirement.parse(text) for text in limits or ()]
    if baseline_path is None:
        baseline_options = {"update": update_baseline, "watch": watched_metrics, "significant": require_significance}
        _reject_unused_options(baseline_options, "it needs --baseline")
        if not requirements:
            raise InputError("there is nothing to check. Pass --baseline FILE, --require 'fpr<=0.01', or both.")
    if update_baseline:
        _reject_unused_options({"significant": require_significance}, "--update compares nothing")
    if task is None:  # A glob such as runs/* may include the baseline.
        paths = [path for path in paths if path != baseline_path]
    prediction_paths = [path for path in paths if path.is_file() and not is_run(path)]
    score_options = {"split": split, **task_options, **file_options}
    if not prediction_paths:
        _reject_unused_options({"task": task, **score_options}, "it applies to prediction files, and there are none")
    elif task is None:
        raise InputError(f"{prediction_paths[0]} is not a run, or is damaged. For a prediction file, pass --task.")

    attempts = find_newest_attempts([path for path in paths if path not in prediction_paths])
    input_paths = [*paths, *(attempt.path for attempt in attempts), *_list_task_files(task, task_options, data_dir)]
    if update_baseline:
        check_outputs([junit_path, summary_path, baseline_path], input_paths)
    else:
        check_outputs([junit_path, summary_path], [*input_paths, baseline_path])
    candidates = gate.list_candidates(
        attempts, prediction_paths, repaired, task=task, data_dir=data_dir, **score_options
    )
    if not candidates and (update_baseline or baseline_path is None):
        raise InputError(f"there is no run in {', '.join(map(str, paths))}. Create one with `harness run`.")
    for name, scores in candidates.items():
        if update_baseline and isinstance(scores, str):
            raise InputError(f"'{name}' cannot be a baseline ({scores}).")
    checks = gate.check_candidates(candidates, requirements)
    if baseline_path and not update_baseline:
        baseline = regression.read_baseline(baseline_path)
        checks += regression.check_against_baseline(baseline, candidates, tolerances, require_significance)
    elif baseline_path and all(check.passed for check in checks):
        regression.write_baseline(baseline_path, candidates, tolerances)
        logger.info(f"Wrote {baseline_path}. Run count: {len(candidates)}.")
    elif baseline_path:
        logger.warning(f"{baseline_path} was not written, because a check failed.")

    failure_count = sum(not check.passed for check in checks)
    header = ["run", "metric", "result", "detail"]
    rows = [[check.run, check.metric, "ok" if check.passed else "FAILED", check.detail] for check in checks]
    if junit_path:
        write_atomically(junit_path, gate.render_junit_xml(checks))
    if summary_path:
        with summary_path.open("a", encoding="utf-8") as file:
            file.write(f"\n{render_markdown_table(header, rows)}\n")
    if as_json:
        options.print_json({"passed": not failure_count, "checks": [check._asdict() for check in checks]})
    elif checks:
        print_table(header, rows, numeric=False)
        print_result(f"\nFailed checks: {failure_count} of {len(checks)}.")
    raise typer.Exit(EXIT_CHECK_FAILED if failure_count else 0)
