"""The commands `harness thresholds` and `harness synth`."""

from pathlib import Path
from typing import Annotated

import typer

from harness.cli import options
from harness.errors import InputError
from harness.util.console import logger, print_result, print_table


@options.add_task_options("protocol", "groups")
@options.add_prediction_file_options()
def sweep_guard_thresholds(
    source: Annotated[
        Path, typer.Argument(metavar="RUN_OR_FILE", help="A run, or a prediction file with probabilities.")
    ],
    task: options.OptionalTask = None,
    split: options.Split = None,
    dev_source: Annotated[
        Path | None,
        typer.Option("--dev", help="The same guard's run or file on dev. Default: the run's stored dev probabilities."),
    ] = None,
    target_fprs: Annotated[
        list[float] | None, typer.Option("--fpr", help="A target false-positive rate, such as 0.01.")
    ] = None,
    plot_path: Annotated[
        Path | None, typer.Option("-o", "--output", help="Write an SVG plot of precision and recall.")
    ] = None,
    *,
    task_options: options.Values,
    file_options: options.Values,
    data_dir: options.DataDir = None,
    as_json: options.Json = False,
) -> None:
    """Sweep a guard's threshold over stored probabilities, and select one on dev."""
    from benchmarks.safety.threshold_sweep import sweep_thresholds
    from harness.data.sources import DataDirectory
    from harness.registry import open_task
    from harness.reporting.formatting import format_metric
    from harness.reporting.plots import render_threshold_plot
    from harness.reporting.terminal import print_marks
    from harness.store.overwrite import check_outputs
    from harness.util.files import write_atomically

    if plot_path and plot_path.suffix.lower() != ".svg":
        raise InputError(f"--output {plot_path}: the plot format is SVG, so the file name must end in .svg.")
    task_files = open_task(task, DataDirectory(data_dir), task_options).list_files() if task else []
    check_outputs([plot_path], [source, dev_source, *task_files])
    sweep = sweep_thresholds(
        source,
        task,
        split,
        dev_source=dev_source,
        target_fprs=target_fprs or (),
        data_dir=data_dir,
        **task_options,
        **file_options,
    )
    title = f"{sweep.scores.task} {sweep.scores.split}"
    if plot_path:
        write_atomically(plot_path, render_threshold_plot(title, sweep.curves))
        logger.info(f"Wrote {plot_path}.")
    if as_json:
        return options.print_json(
            {
                "sweep": sweep.rows,
                "chosen": sweep.rows_by_rule,
                "refused": sweep.refusals_by_rule,
                "marks": sweep.scores.marks,
            }
        )
    print_result(f"{title}: unsafe when P(unsafe) ≥ threshold")
    print_marks(sweep.scores.marks)
    header = list(sweep.rows[0])
    print_table(header, [list(map(format_metric, row.values())) for row in sweep.rows])
    print_table(
        ["chosen on dev", *header],
        [[rule, *map(format_metric, row.values())] for rule, row in sweep.rows_by_rule.items()],
    )
    for reason in sweep.refusals_by_rule.values():
        print_result(f"Not selected: {reason}")
    if not sweep.rows_by_rule and not sweep.refusals_by_rule:
        print_result("\nTo select a threshold, pass this guard's dev probabilities with --dev.")
    return None


def generate_synthetic_data(
    output_directory: Annotated[Path, typer.Option("-o", "--output", help="The output directory.")] = Path("synthetic"),
    taxonomy_path: Annotated[
        Path | None, typer.Option("--taxonomy", help="A YAML file of categories. Default: the eight of ru_safety.")
    ] = None,
    model: Annotated[str | None, typer.Option("--model", help="The generator: a Hub name or a directory.")] = None,
    judge: Annotated[
        str | None, typer.Option("--judge", help="The model that filters the requests. Default: the generator.")
    ] = None,
    per_class: Annotated[
        int | None, typer.Option("--per-class", help="The number of requests to generate per unsafe class.")
    ] = None,
    settings_path: Annotated[Path | None, typer.Option("--settings", help="A YAML file of settings.")] = None,
    assignments: options.Set = None,
    review_path: Annotated[Path | None, typer.Option("--review", help="The completed review sheet to apply.")] = None,
    as_json: options.Json = False,
) -> None:
    """Generate and filter synthetic requests for training a guard."""
    from benchmarks.safety.synth.pipeline import synthesise_datasets
    from benchmarks.safety.synth.settings import load_synth_settings
    from harness.store.overwrite import check_outputs

    dataset_names = ("raw", "cleaned", "reviewed") if review_path else ("raw", "cleaned")
    output_paths = [output_directory / f"{name}.jsonl" for name in dataset_names]
    check_outputs(output_paths, [taxonomy_path, settings_path, review_path])
    option_values = {"model": model, "judge": judge, "per_class": per_class}
    overrides = {key: value for key, value in option_values.items() if value is not None}
    settings = load_synth_settings(settings_path, overrides | options.parse_overrides(assignments))
    counts_by_class = synthesise_datasets(settings, taxonomy_path, output_directory, review_path)
    if as_json:
        return options.print_json({"folder": str(output_directory), "classes": counts_by_class})
    columns = list(next(iter(counts_by_class.values())))
    totals = {column: sum(counts[column] for counts in counts_by_class.values()) for column in columns}
    rows = []
    for class_name, counts in (*counts_by_class.items(), ("total", totals)):
        relative_change = f"{counts['cleaned'] / counts['raw'] - 1:+.1%}" if counts["raw"] else "undefined"
        rows.append([class_name, *(f"{counts[column]:,}" for column in columns), relative_change])
    print_table(["class", *columns, "raw to cleaned"], rows)
    return print_result(f"\nWrote the datasets and the review sheet to {output_directory}. They are model-labelled.")
