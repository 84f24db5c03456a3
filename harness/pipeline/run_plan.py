"""The run loop: train, predict, score, store."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.cache.fingerprints import compute_component_digests, compute_digest
from harness.cache.source_files import SCORING_COMPONENT
from harness.data.splits import FOLDS_SPLIT
from harness.errors import InputError
from harness.pipeline.folds import Fold
from harness.pipeline.identity import compute_inference_digests, list_plugin_engines
from harness.pipeline.latency import measure_latency
from harness.pipeline.overlap import format_label_conflicts
from harness.pipeline.prediction import format_unreadable_error
from harness.pipeline.run_results import (
    SystemOutput,
    build_result,
    compute_task_digest,
    format_run_name,
    predict_with_log,
)
from harness.pipeline.scoring import get_scored_examples
from harness.pipeline.training_plan import TrainingPlan, TrainingRequest
from harness.records import Example
from harness.store.prediction_log import PredictionLog
from harness.store.result import (
    FOLDS_DIRECTORY,
    PREDICTIONS_FILE,
    RESULT_FILE,
    SYSTEM_DIRECTORY,
    Result,
    Run,
    TaskDescription,
    load_run,
)
from harness.store.run_start import RunStart, read_run_start
from harness.store.trained_system import TrainedSystem
from harness.task import Task
from harness.util import machine
from harness.util.console import logger
from harness.util.files import link_tree, lock_directory


@dataclass(frozen=True)
class _Part:
    """One system of a run, the examples that it predicts, and its directory relative to the run directory."""

    source: TrainedSystem | TrainingPlan
    examples: Sequence[Example[Any]]
    directory: Path = Path()


class RunPlan:
    """A validated run that has not started. It has one system, or one per fold.

    Attributes:
        identity: The digest of everything that can change the result.
    """

    def __init__(self, parts: Sequence[_Part], task: Task[Any], split: str, examples: Sequence[Example[Any]]) -> None:
        self._parts, self._task, self._split, self._examples = parts, task, split, examples
        self._fold_count = len(parts) if split == FOLDS_SPLIT else None
        source = parts[0].source
        if isinstance(source, TrainedSystem):
            settings, code_digests = source.recipe, compute_inference_digests(source, type(task))
        else:
            settings = source.setup.recipe
            engines = list_plugin_engines(settings)
            code_digests = compute_component_digests(source.setup.system_class, type(task), *engines)
        self._scoring_digest = code_digests[SCORING_COMPONENT]
        # The scoring code invalidates the predictions too, because a guard selects its threshold with it.
        self.identity = compute_digest(
            [
                [_get_system_identity(part.source) for part in parts],
                code_digests,
                source.metadata.recipe,
                settings.dump_identity(),
                compute_task_digest(task, split, examples),
            ]
        )

    @classmethod
    def from_split(
        cls, source: TrainedSystem | TrainingPlan, task: Task[Any], split: str, limit: int | None
    ) -> "RunPlan":
        """Plan a run in which `source` predicts the first `limit` examples of `split`."""
        examples = get_scored_examples(task, split)[:limit]
        return cls([_Part(source, examples)], task, split, examples)

    @classmethod
    def from_folds(
        cls, request: TrainingRequest, task: Task[Any], source_task: Task[Any], folds: Sequence[Fold]
    ) -> "RunPlan":
        """Plan a run in which each of `folds` is predicted by a system that is trained without it."""
        parts = [
            _Part(
                TrainingPlan(replace(request, fold=fold, quiet=request.quiet or number > 1), task, source_task),
                fold.examples,
                Path(FOLDS_DIRECTORY, str(number)),
            )
            for number, fold in enumerate(folds, 1)
        ]
        return cls(parts, task, FOLDS_SPLIT, task.get_examples(FOLDS_SPLIT))

    def log_label_conflicts(self) -> None:
        """Warn of texts with conflicting labels in the splits that the run reads."""
        source, splits_by_task = self._parts[0].source, {self._task: {self._split}}
        if isinstance(source, TrainingPlan):
            splits_by_task.setdefault(source.setup.source_task, set()).update(source.setup.splits)
        if self._fold_count:
            splits_by_task[self._task] = {FOLDS_SPLIT}
        for task, splits in splits_by_task.items():
            if splits and (conflicts := format_label_conflicts(task, sorted(splits))):
                logger.warning(conflicts)

    def execute_run(self, runs_directory: Path, name: str | None = None, latency_requests: int | None = None) -> Run:
        """Run, resume or reuse the run in `runs_directory`. If `name` is None, the run keeps its stored name."""
        task, metadata = self._task, self._parts[0].source.metadata
        directory_name = format_run_name(metadata.system, metadata.recipe, task, self._split, self.identity)
        run_directory = runs_directory / directory_name
        with lock_directory(run_directory):
            name = name or _read_stored_name(run_directory)
            provenance = metadata.model_dump(include={"system", "recipe", "overrides", "seed", "trained_on"})
            description = dict(TaskDescription.from_task(task, self._split))
            RunStart(**description, **provenance, name=name, folds=self._fold_count).save(run_directory)
            if result := self._load_finished_result(run_directory):
                logger.info(f"This run is already finished: {run_directory}")
                if name and name != result.name:
                    result.name = name
                    result.save(run_directory)
            else:
                result = self._compute_result(run_directory, name)
            request_count = min(latency_requests or 0, result.n)
            if request_count and result.complete and not (result.latency and result.latency.requests == request_count):
                system = TrainedSystem.open(run_directory).load_uncached_system()
                result.latency = measure_latency(system, [example.input for example in self._examples], request_count)
                result.save(run_directory)
        return Run(run_directory, result)

    def _compute_result(self, run_directory: Path, name: str | None) -> Result:
        (run_directory / RESULT_FILE).unlink(missing_ok=True)
        task, outputs = self._task, []
        for number, part in enumerate(self._parts, 1):
            if self._fold_count:
                logger.info(f"Fold {number} of {self._fold_count}.")
            outputs.append(_execute_part(part, run_directory, task.record_type))
        predictions_by_id = {prediction.id: prediction for output in outputs for prediction in output.predictions}
        predictions = [predictions_by_id[example.input.id] for example in self._examples]
        if self._fold_count:
            PredictionLog(run_directory / PREDICTIONS_FILE, task.record_type).rewrite(predictions)
        result = build_result(self.identity, outputs, task, self._split, self._examples, predictions)
        result.fingerprints[SCORING_COMPONENT] = self._scoring_digest
        result.name, result.folds = name, self._fold_count
        result.save(run_directory)
        if error := format_unreadable_error(type(task), predictions):
            logger.error(f"No score: {error}")
        return result

    def _load_finished_result(self, run_directory: Path) -> Result | None:
        """Return the result in `run_directory` if the run is complete and intact, and store the requested settings."""
        try:
            stored_run = load_run(run_directory)
            trained_systems = [TrainedSystem.open(run_directory / part.directory) for part in self._parts]
        except InputError:
            return None
        if not stored_run.result.complete or len(stored_run.predictions()) != stored_run.result.n:
            return None
        # Only operational settings can differ. Later predictions from this directory must use the new values.
        for part, trained_system in zip(self._parts, trained_systems, strict=True):
            if trained_system.metadata.settings != part.source.metadata.settings:
                updates = part.source.metadata.model_dump(include={"overrides", "settings"})
                replace(trained_system, metadata=trained_system.metadata.model_copy(update=updates)).save_settings()
        return stored_run.result


def _get_system_identity(source: TrainedSystem | TrainingPlan) -> list[Any]:
    if isinstance(source, TrainedSystem):
        return [source.manifest["digest"], machine.get_library_versions()]
    return [source.identity]


def _read_stored_name(run_directory: Path) -> str | None:
    with suppress(InputError):  # The caller replaces a damaged start record.
        if start := read_run_start(run_directory):
            return start.name
    return None


def _execute_part(part: _Part, run_directory: Path, record_type: type[Any]) -> SystemOutput:
    directory, runs_directory = run_directory / part.directory, run_directory.parent
    if isinstance(part.source, TrainingPlan):
        trained_system = part.source.execute_plan(runs_directory, directory)
    else:
        link_tree(part.source.directory, directory / SYSTEM_DIRECTORY)
        trained_system = TrainedSystem(directory / SYSTEM_DIRECTORY, part.source.metadata)
    trained_system.save_settings()
    return predict_with_log(trained_system, part.examples, runs_directory, record_type)
