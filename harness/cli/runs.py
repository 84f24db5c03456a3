"""harness runs list, show, delete and prune"""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli import options
from harness.errors import InputError
from harness.util.console import print_result, print_table

if TYPE_CHECKING:
    from harness.pipeline.management.deletion import Deletion
    from harness.pipeline.management.details import RunDetails

RUN_HELP = "A run's directory, its name, or the start of its identity."
_DryRun = Annotated[bool, typer.Option("--dry-run", help="Report what would be deleted, and delete nothing.")]
_MAX_CURVE_ROWS = 20
_PRINTED_IDENTITY_LENGTH = 10


def _format_size(byte_count: int) -> str:
    from rich.filesize import decimal

    return decimal(byte_count)


def list_runs(runs_dir: options.RunsDir = None, as_json: options.Json = False) -> None:
    """List the stored runs, with their state and size."""
    from harness.pipeline.management import inventory

    listing = inventory.list_runs(runs_dir=runs_dir)
    if as_json:
        options.print_json(listing.model_dump(mode="json"))
        return
    rows = [
        [
            run.identity[:_PRINTED_IDENTITY_LENGTH] or run.directory.name,
            run.name or "",
            run.state,
            f"{run.system} ({run.recipe})",
            f"{run.task} {run.split or ''}",
            str(run.seed),
            "" if run.score is None else f"{run.score:.4f}",
            _format_size(run.size_bytes),
            f"{run.modified_at.astimezone():%Y-%m-%d %H:%M}",
        ]
        for run in listing.runs
    ]
    print_table(["identity", "name", "state", "system", "task", "seed", "score", "size", "modified"], rows, False)
    print_result(f"Runs: {len(rows):,}. Total size, with the cached stages: {_format_size(listing.total_bytes)}.")


def _print_curves(details: "RunDetails") -> None:
    for stage, points in details.curves.items():
        columns = [name for name in ("loss", "dev_loss", "reward") if any(getattr(p, name) is not None for p in points)]
        stride = math.ceil(len(points) / _MAX_CURVE_ROWS)
        rows = [
            [
                f"{point.step:,}",
                *("" if (value := getattr(point, name)) is None else f"{value:.4f}" for name in columns),
            ]
            for index, point in enumerate(points)
            if index % stride == 0 or point is points[-1] or point.dev_loss is not None
        ]
        print_table([f"step of {stage}", *columns], rows)


def _write_plot(details: "RunDetails", path: Path) -> None:
    from harness.reporting.plots import render_loss_plot
    from harness.store.overwrite import check_outputs
    from harness.util.files import write_atomically

    if path.suffix.lower() != ".svg":
        raise InputError(f"-o {path}: the plot is an SVG file. Use a name that ends in .svg.")
    check_outputs([path], [details.directory])
    curves = {
        f"{stage}{suffix}": curve
        for stage, points in details.curves.items()
        for name, suffix in (("loss", ""), ("dev_loss", " dev"))
        if (curve := [(point.step, value) for point in points if (value := getattr(point, name)) is not None])
    }
    if not curves:
        raise InputError(f"{details.directory} has no training curve to plot: it holds no fine-tuned model.")
    write_atomically(path, render_loss_plot(f"Loss of {details.name or details.system}", curves))


def show_run(
    run: Annotated[str, typer.Argument(help=RUN_HELP)],
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Plot the curves in this SVG file.")] = None,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Show a run's state, results and training curves."""
    from harness.pipeline.management import details as run_details
    from harness.reporting.terminal import print_run
    from harness.store.result import load_run

    details = run_details.show_run(run, runs_dir=runs_dir)
    stored_run = load_run(details.directory) if details.state == "finished" else None
    if output:
        _write_plot(details, output)
    if as_json:
        result = stored_run.result.model_dump(mode="json", exclude={"outcomes"}) if stored_run else None
        options.print_json(details.model_dump(mode="json") | {"result": result})
        return
    if stored_run:
        print_run(stored_run)
    else:
        print_result(
            f"{details.system} (recipe {details.recipe}) on {details.task}\nRun directory: {details.directory}"
        )
    print_result(
        f"Name: {details.name or 'none'}. Identity: {details.identity or 'unknown'}. State: {details.state}. "
        f"Seed: {details.seed}. Size: {_format_size(details.size_bytes)}."
    )
    _print_curves(details)


def _print_deletion(deletion: "Deletion", as_json: bool) -> None:
    if as_json:
        options.print_json(deletion.model_dump(mode="json"))
        return
    deleted, kept, freed = (
        ("Would delete", "Would keep", "Would free") if deletion.dry_run else ("Deleted", "Kept", "Freed")
    )
    for path in (*deletion.runs, *deletion.stages):
        print_result(f"{deleted} {path}")
    for path, reason in deletion.kept.items():
        print_result(f"{kept} {path}: {reason}.")
    print_result(f"{freed} {_format_size(deletion.freed_bytes)}.")


def delete_runs(
    runs: Annotated[list[str], typer.Argument(help=RUN_HELP)],
    dry_run: _DryRun = False,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Delete runs, and the cached stages that only they use."""
    from harness.pipeline.management import deletion

    _print_deletion(deletion.delete_runs(runs, dry_run=dry_run, runs_dir=runs_dir), as_json)


def prune_runs(
    unfinished: Annotated[
        bool, typer.Option("--unfinished", help="Also delete unfinished runs and checkpoints.")
    ] = False,
    dry_run: _DryRun = False,
    runs_dir: options.RunsDir = None,
    as_json: options.Json = False,
) -> None:
    """Delete the cached stages that no run uses."""
    from harness.pipeline.management import deletion

    _print_deletion(deletion.prune_runs(unfinished=unfinished, dry_run=dry_run, runs_dir=runs_dir), as_json)
