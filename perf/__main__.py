"""python -m perf [BENCHMARK]..."""

from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from harness.errors import EXIT_CHECK_FAILED, format_unknown_name
from harness.util.console import logger, print_table, redirect_stdout_to_stderr
from harness.util.process import configure_process
from perf.timing import BenchmarkResult

BENCHMARKS = ("commands", "scoring", "verdicts", "tuning", "generation", "voting")
"""Modules of this package that define `run_benchmark(scale, run_directory)`."""


def _format_row(result: BenchmarkResult) -> list[str]:
    costs = (result.harness_cost, result.reference_cost)
    return [
        result.workload,
        result.reference,
        *(f"{cost:,.2f} s" if result.unit == "s" else f"{cost:,.0f} {result.unit}" for cost in costs),
        f"{result.speedup:.1f}×",
        f"{result.target_speedup:g}×" + (" missed" if result.speedup < result.target_speedup else ""),
        result.agreement + (" DISAGREE" if result.outputs_agree is False else ""),
    ]


def run_benchmarks(
    benchmarks: Annotated[list[str] | None, typer.Argument(help=f"By default, all: {', '.join(BENCHMARKS)}.")] = None,
    scale: Annotated[float, typer.Option("--scale", min=0.01, help="Multiplies the size of each input.")] = 1,
    run_directory: Annotated[
        Path | None,
        typer.Option("--trained", help="A run of srag_mav on ccl25. By default, its cpu recipe is trained."),
    ] = None,
) -> None:
    """Time the harness against each reference implementation. Exit 1 if their outputs disagree."""
    if unknown_names := set(benchmarks or ()) - set(BENCHMARKS):
        raise typer.BadParameter(format_unknown_name("benchmark", unknown_names.pop(), BENCHMARKS))
    configure_process()
    results: list[BenchmarkResult] = []
    for name in benchmarks or BENCHMARKS:
        with redirect_stdout_to_stderr():
            for result in import_module(f"perf.{name}").run_benchmark(scale, run_directory):
                logger.info(f"{result.workload}: {result.speedup:.1f}×; {result.agreement}.")
                results.append(result)
    header = ["work", "peer", "ours", "theirs", "ratio", "target", "answers"]
    print_table(header, [_format_row(result) for result in results], numeric=False)
    if any(result.outputs_agree is False for result in results):
        raise typer.Exit(EXIT_CHECK_FAILED)


if __name__ == "__main__":
    typer.run(run_benchmarks)
