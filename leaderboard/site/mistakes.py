"""The mispredicted examples, with their texts. The site includes them only with `--examples`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from harness.cache.fingerprints import compute_digest
from harness.data.prediction_files import ColumnSelection
from harness.data.sources import DataDirectory
from harness.errors import InputError
from harness.pipeline.scoring import FileScores
from harness.records import Example
from harness.registry import open_task
from harness.store.result import PREDICTIONS_FILE, Run, Scores
from harness.task import Task
from harness.util.console import logger
from harness.util.entry_points import get_entry_points


@dataclass(frozen=True)
class ExampleLoader:
    """Reloads the examples behind a result, which itself stores no text."""

    task: str | None
    task_options: Mapping[str, object]
    data_dir: Path | None

    def load_examples(self, scores: Scores) -> tuple[Task[Any], Sequence[Example[Any]]]:
        """Return the task and the examples that `scores` was computed on."""
        if self.task is None and scores.task not in get_entry_points("task"):
            raise InputError(f"--examples needs the labelled file {scores.task}. Pass its path with --task.")
        options = {**scores.task_options, **self.task_options}
        task = open_task(self.task or scores.task, DataDirectory(self.data_dir), options)
        examples = task.get_examples(scores.split)[: scores.n]
        if (fingerprint := compute_digest(examples)) != scores.data_fingerprint:
            raise InputError(
                f"the {scores.split} examples of {scores.task} have changed since they were scored: data_fingerprint "
                f"is {fingerprint}, expected {scores.data_fingerprint}. Restore the data, or omit --examples."
            )
        return task, examples


def _serialize_mistakes(
    name: str, scores: Scores, task: Task[Any], examples: Sequence[Example[Any]], records: Sequence[Any]
) -> dict[str, Any]:
    rows = [
        {
            "id": example.input.id,
            "text": example.input.text,
            "errorTypes": list(dict.fromkeys(error_types)),
            "slices": [f"{tag}: {value}" for tag, value in example.tags.items() if value],
            "gold": list(map(asdict, task.format_record(example.gold))),
            "predicted": list(map(asdict, task.format_record(record))),
        }
        for example, record in zip(examples, records, strict=True)
        if (error_types := task.explain(example.gold, record))
    ]
    return {"name": f"{name} on {scores.task} {scores.split}", "rows": rows}


def collect_mistakes(
    runs: Sequence[Run],
    file_scores: Sequence[tuple[str, FileScores]],
    loader: ExampleLoader,
    columns: ColumnSelection,
    repaired: bool,
) -> list[dict[str, Any]]:
    """Return the JSON data for mistakes.js: one object per complete run directory and per prediction file."""
    complete_runs = [run for run in runs if run.result.complete and (run.folder / PREDICTIONS_FILE).exists()]
    if not complete_runs and not file_scores:
        raise InputError("--examples requires a complete run directory or an --add file: result files hold no text.")
    reports = []
    for run in complete_runs:
        result, predictions = run.result, run.predictions()
        task, examples = loader.load_examples(result)
        if missing_ids := {example.input.id for example in examples} - predictions.keys():
            raise InputError(
                f"{run.folder / PREDICTIONS_FILE} is damaged: {len(missing_ids):,} of {len(examples):,} predictions "
                "are missing. Repeat the command that created it."
            )
        records = [predictions[example.input.id].record for example in examples]
        overrides = "".join(f", {key}={value}" for key, value in result.overrides.items())
        name = f"{result.system} ({result.recipe}{overrides}, seed {result.seed})"
        reports.append(_serialize_mistakes(name, result, task, examples, records))
    for name, scores in file_scores:
        task, examples = loader.load_examples(scores)
        file_predictions = task.read_predictions(Path(scores.file), scores.split, columns)
        file_records = (
            file_predictions.repaired if repaired else file_predictions.as_written or file_predictions.repaired
        )
        reports.append(_serialize_mistakes(name, scores, task, examples, file_records))
    logger.warning("The site contains dataset text. Do not publish it unless the data's terms allow that.")
    return reports
