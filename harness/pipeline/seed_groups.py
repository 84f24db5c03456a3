"""The sides of a comparison: one run or prediction file, or one for each seed of a method."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.errors import InputError, format_unknown_name
from harness.pipeline.management.inventory import RunEntry, read_run_entries, select_matches
from harness.store.method import compute_method_key
from harness.store.result import Result, get_runs_directory

Source = Path | str | Sequence[Path | str]


def format_source(source: Source) -> str:
    return str(source) if isinstance(source, Path | str) else ",".join(map(str, source))


def _select_directories(entries: Sequence[RunEntry], task: Path | str | None, split: str | None) -> list[Path]:
    """Return the runs on `task` and `split`, or all runs if none matches, so that validation names the mismatch."""
    task_name = task and Path(task).name
    matches = [entry for entry in entries if task_name in (None, entry.task) and split in (None, entry.split)]
    return [entry.directory for entry in sorted(matches or entries, key=lambda entry: entry.seed)]


def resolve_source(
    source: Source, task: Path | str | None, split: str | None, runs_dir: Path | str | None
) -> list[Path]:
    """Return the runs or prediction files that `source` stands for.

    Args:
        source: A path, a directory of runs, the name or identity prefix of runs, or several of these, as a sequence or
            joined by commas.
        task: Selects among the runs of a directory or a name.
        split: The same.
        runs_dir: The directory in which a name or an identity is looked up.

    Raises:
        InputError: If `source` is empty, or is neither an existing path nor a reference to a run.
    """
    if isinstance(source, Path | str):
        if Path(source).exists():
            entries = [entry for entry in read_run_entries(Path(source)) if entry.state != "trained"]
            return _select_directories(entries, task, split) or [Path(source)]
        runs_directory = get_runs_directory(runs_dir)
        entries = read_run_entries(runs_directory)
        if matches := select_matches(str(source), entries):
            return _select_directories(matches, task, split)
        if "," not in str(source):
            names = {entry.name for entry in entries if entry.name}
            hint = f" In {runs_directory}: {format_unknown_name('run name', str(source), names)}" if names else ""
            raise InputError(f"{source} does not exist.{hint}")
        source = [item.strip() for item in str(source).split(",") if item.strip()]
    if not source:
        raise InputError("a side of the comparison is an empty sequence. Pass at least one run or file.")
    return [path for item in source for path in resolve_source(item, task, split, runs_dir)]


def validate_seed_group(name: str, paths: Sequence[Path], results: Mapping[Path, Result]) -> None:
    """Raise `InputError` unless `paths` are distinct, and those in `results` are different seeds of one method."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"{name} lists a path twice. List each seed once.")
    run_paths = [path for path in paths if path in results]
    paths_by_seed: dict[int, Path] = {}
    for path in run_paths:
        first, result = results[run_paths[0]], results[path]
        if (first.task, first.split) != (result.task, result.split):
            raise InputError(
                f"{name} has runs on {first.task} {first.split} and on {result.task} {result.split}. "
                "Select one with --task and --split."
            )
        if compute_method_key(first) != compute_method_key(result):
            raise InputError(
                f"{name} is not a group of seeds: {run_paths[0]} and {path} differ in their settings, code or data. "
                "List the seeds of one method as PATH,PATH."
            )
        if (other_path := paths_by_seed.setdefault(result.seed, path)) != path:
            raise InputError(f"{name} has seed={result.seed} twice: {other_path} and {path}. List each seed once.")
