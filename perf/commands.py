"""Benchmark of command-line latency, including interpreter start-up."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.toxicn.records import format_line
from harness.data.sources import DataDirectory
from harness.registry import open_task
from perf.inputs import perturb_gold_answer
from perf.timing import BenchmarkResult, time_call

_REPEAT_COUNT = 5


def _run_program(program: str, *arguments: str, **environment: str) -> subprocess.CompletedProcess[str]:
    command = [str(Path(sys.executable).parent / program), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, env=os.environ | environment)


def _is_torch_free(*arguments: str) -> bool:
    """Return True if `harness` runs with `arguments` without importing torch."""
    import_log = _run_program("harness", *arguments, PYTHONPROFILEIMPORTTIME="1").stderr
    return "torch" not in {line.rpartition("|")[2].strip() for line in import_log.splitlines()}


def run_benchmark(scale: float, run_directory: Path | None) -> Iterator[BenchmarkResult]:
    reference, agreement = "lm_eval --help", "no torch imported"
    reference_seconds, _ = time_call(lambda: _run_program("lm_eval", "--help"), _REPEAT_COUNT)
    seconds, _ = time_call(lambda: _run_program("harness", "--help"), _REPEAT_COUNT)
    yield BenchmarkResult(
        "harness --help", reference, seconds, reference_seconds, 2, agreement, _is_torch_free("--help")
    )

    rng, examples = random.Random(0), open_task("ccl25", DataDirectory(), {}).get_examples("test1")
    with TemporaryDirectory() as directory:
        path = Path(directory) / "answers.txt"
        lines = [format_line(perturb_gold_answer(example, rng).quads) + "\n" for example in examples]
        path.write_text("".join(lines), "utf-8")
        arguments = ("score", str(path), "--task", "ccl25", "--split", "test1", "--json")
        seconds, process = time_call(lambda: _run_program("harness", *arguments), _REPEAT_COUNT)
        workload = f"harness score, {json.loads(process.stdout)['n']:,} posts with intervals"
        yield BenchmarkResult(
            workload, reference, seconds, reference_seconds, 0.5, agreement, _is_torch_free(*arguments)
        )
