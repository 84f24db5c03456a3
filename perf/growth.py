"""python -m perf.growth: the time and peak memory of each command at two input sizes."""

import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.data.table_writer import write_table
from harness.util.console import print_table
from harness.util.files import read_json, write_json
from leaderboard.ranking import SHIPPED_RESULTS_DIRECTORY
from perf.inputs import sample_examples

_ROW_COUNTS = (2_000, 20_000)
_COMMANDS = {
    "run": "run --system tfidf --task labelled.csv",
    "predict, 5 times the rows": "predict {run} --input new.csv -o labels.csv",
    "predict, XLSX": "predict {run} --input new.xlsx -o labels.xlsx",
    "predict, 20 texts of 10 characters a row": "predict {run} --input long.txt -o labels.csv",
    "data export": "data export labelled.csv --split all -o inputs.jsonl",
    "score": "score a.csv --task labelled.csv --split all",
    "compare": "compare a.csv b.csv --task labelled.csv --split all",
    "thresholds": "thresholds {run}",
    "leaderboard, with mistakes": "leaderboard runs --task labelled.csv --format html --examples -o site",
    "check": "check --baseline baseline.json --update runs",
    "leaderboard, a run for each 100 rows": "leaderboard results",
}
_PYTHON_SNIPPETS = {
    "`harness.predict`, a call for each 100 rows": "for _ in range({row_count} // 100):\n"
    "    harness.predict(run, text)",
    "`load_system`, a call for each 10 rows": "system = harness.load_system(run)\n"
    "for _ in range({row_count} // 10): system.predict(text)",
}


def _write_inputs(directory: Path, row_count: int) -> None:
    rng, examples = random.Random(0), sample_examples("ru_safety", "train", 10_000)
    words = [word for example in examples for word in example.input.text.split()]
    rows = [
        {
            "id": index,
            "text": " ".join([example.input.text[:60], *rng.choices(words, k=6)]),
            "label": example.gold.unsafe,
        }
        for index, example in enumerate(islice(cycle(examples), 5 * row_count))
    ]
    for name, count in (("labelled.csv", row_count), ("new.xlsx", row_count), ("new.csv", 5 * row_count)):
        write_table(directory / name, rows[:count])
    for name in ("a.csv", "b.csv"):
        write_table(directory / name, [{"id": index, "probability": rng.random()} for index in range(row_count)])
    long_texts = (" ".join(rng.choices(words, k=2 * row_count))[: 10 * row_count] for _ in range(20))
    (directory / "long.txt").write_text("\n".join(long_texts), "utf-8")


def _write_result_copies(directory: Path, count: int) -> None:
    result = read_json(next(SHIPPED_RESULTS_DIRECTORY.glob("tfidf-*-ru_safety-test.json")))
    for index in range(count):
        write_json(directory / "results" / f"{index}.json", result | {"system": f"s{index}", "identity": str(index)})


def _generate_commands(directory: Path, row_count: int) -> Iterator[list[str]]:
    """Yield each command line lazily, because later commands use the run that the first one creates."""
    for template in _COMMANDS.values():
        run_directory = str(next(directory.glob("runs/tfidf-*"), ""))
        arguments = [argument.format(run=run_directory) for argument in template.split()]
        yield [str(Path(sys.executable).parent / "harness"), *arguments]
    preamble = "import sys, harness\nrun, text = sys.argv[1:]\n"
    for template in _PYTHON_SNIPPETS.values():
        code = preamble + template.format(row_count=row_count)
        yield [sys.executable, "-c", code, run_directory, "Где купить хороший чай?"]


def _measure_command(command: list[str], directory: Path) -> str:
    """Run `command` in `directory`, and return its wall time and peak memory as a table cell."""
    start_time, environment = time.perf_counter(), os.environ | {"HARNESS_RUNS_DIR": "runs"}
    log_path = directory / "output.log"
    with log_path.open("wb") as log_file:
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log_file, stderr=log_file)
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"{command} failed: {log_path.read_text('utf-8')[-500:]}")
    return f"{time.perf_counter() - start_time:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def main() -> None:
    columns = []
    for row_count in _ROW_COUNTS:
        with TemporaryDirectory() as directory_name:
            directory = Path(directory_name)
            _write_inputs(directory, row_count)
            _write_result_copies(directory, row_count // 100)
            columns.append(
                [_measure_command(command, directory) for command in _generate_commands(directory, row_count)]
            )
    header = ["command", *(f"{row_count:,} rows" for row_count in _ROW_COUNTS)]
    print_table(header, list(zip(_COMMANDS | _PYTHON_SNIPPETS, *columns, strict=True)))


if __name__ == "__main__":
    main()
