"""harness data"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from harness.cli import options
from harness.registry import get_system_classes, list_file_task_types, open_task
from harness.util.console import print_result, print_table
from harness.util.entry_points import get_entry_points

if TYPE_CHECKING:
    from harness.data.sources import DataDirectory
    from harness.task import Task

_OptionalTaskArgument = Annotated[str | None, typer.Argument(help="By default, every published task.")]


def _open_published_tasks(data_directory: "DataDirectory") -> "list[Task[Any]]":
    names = [name for name in get_entry_points("task") if name not in list_file_task_types()]
    return [task for name in names if (task := open_task(name, data_directory, {})).list_sources()]


def fetch_data(task: _OptionalTaskArgument = None, data_dir: options.DataDir = None) -> None:
    """Download and verify a task's files, and those that its systems read."""
    from harness.data.sources import DataDirectory
    from harness.file_tasks.task import FileTask
    from harness.store.overwrite import check_outputs

    data_directory = DataDirectory(data_dir)
    tasks = [open_task(task, data_directory, {})] if task else _open_published_tasks(data_directory)
    families = {task_instance.family for task_instance in tasks}
    system_classes = [
        system_class
        for name in get_entry_points("system")
        for system_class in get_system_classes(name)
        if system_class.family in families
    ]
    task_sources = [source for task_instance in tasks for source in task_instance.list_sources()]
    system_sources = [source for system_class in system_classes for source in system_class.sources]
    sources = dict.fromkeys(task_sources + system_sources)
    paths = dict.fromkeys(data_directory.root / source.name for source in sources)
    check_outputs((path for path in paths if not path.exists()), [task])
    for source in sources:
        data_directory.read(source)
    for task_instance in tasks:
        if isinstance(task_instance, FileTask):
            task_instance.files.fetch_hub_datasets()
    print_result(f"{len(sources)} files verified in {data_directory.root}.")


@options.add_task_options("attacks", "judge")
def check_data(
    task: _OptionalTaskArgument = None,
    *,
    task_options: options.Values,
    data_dir: options.DataDir = None,
    as_json: options.Json = False,
) -> None:
    """Print the splits' sizes, their overlaps and the anomalies in the gold labels."""
    from harness.data.sources import DataDirectory
    from harness.pipeline.overlap import count_overlaps

    data_directory, reports = DataDirectory(data_dir), {}
    for name in [task] if task else [published.name for published in _open_published_tasks(data_directory)]:
        task_instance = open_task(name, data_directory, task_options)
        publishers = {source.publisher for source in task_instance.list_sources()}
        related_tasks = [
            other_task
            for other_task in _open_published_tasks(data_directory)
            if other_task.name != name and any(source.publisher in publishers for source in other_task.list_sources())
        ]
        split_sizes = {split: len(task_instance.get_inputs(split)) for split in task_instance.splits}
        overlaps = count_overlaps(task_instance, related_tasks)
        anomaly_counts = dict(task_instance.count_label_anomalies())
        reports[name] = {
            "splits": split_sizes,
            "overlaps": [overlap._asdict() for overlap in overlaps],
            "oddities": anomaly_counts,
        }
        if not as_json:
            print_result(f"{name}: " + ", ".join(f"{split} {size:,}" for split, size in split_sizes.items()))
            print_table(
                ["texts of", "found in", "identical", "or nearly"],
                [[row.held_out, row.found_in, f"{row.identical:,}", f"{row.matching:,}"] for row in overlaps],
            )
            print_table(
                ["label anomaly", "count"], [[anomaly, f"{count:,}"] for anomaly, count in anomaly_counts.items()]
            )
    if as_json:
        options.print_json(reports)


@options.add_task_options("judge")
def export_inputs(
    task: Annotated[str, typer.Argument(help="A task's name, a task file, or your own dataset.")],
    split: options.Split = None,
    output: options.OptionalOutput = None,
    labels: Annotated[bool, typer.Option("--labels", help="Include the labels of train or dev, leak-checked.")] = False,
    format: Annotated[str, typer.Option("--format", help="table, alpaca (LLaMA-Factory) or messages (TRL).")] = "table",
    *,
    task_options: options.Values,
    data_dir: options.DataDir = None,
) -> None:
    """Write a split's inputs for an external system to label or, with --labels, to train on."""
    from harness.pipeline.data_export import export_data

    rows = export_data(task, output, split=split, labels=labels, format=format, data_dir=data_dir, **task_options)
    if not output:
        for row in rows:
            options.print_json(row)
