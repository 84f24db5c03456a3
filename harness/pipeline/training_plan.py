"""Training a system: the request, its data, its identity and its cached stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cache.fingerprints import compute_component_digests, compute_digest, compute_file_digest
from harness.cache.source_files import SCORING_COMPONENT
from harness.cache.stages import StageCache
from harness.config.hardware import SINGLE_DEVICE, Hardware, load_hardware
from harness.config.recipe import add_judge_override
from harness.data.leakage import LeakageFilter, TrigramSets
from harness.data.sources import DataDirectory
from harness.data.splits import sample_clusters
from harness.errors import InputError
from harness.models.hub import compute_weights_digest
from harness.pipeline.folds import Fold
from harness.pipeline.identity import list_plugin_engines, log_retraining_reason
from harness.pipeline.recipe_selection import choose_recipe, format_memory_error
from harness.records import Example, Mark
from harness.registry import get_system_class, open_task, resolve_task_class
from harness.store.result import RESPONSE_CACHE_FILE, STAGE_CACHE_DIRECTORY, SYSTEM_DIRECTORY, read_stored_model
from harness.store.trained_system import (
    METADATA_FILE,
    TRAINING_TRIGRAMS_FILE,
    SystemMetadata,
    TrainedSystem,
)
from harness.system import StageBuilder, Training
from harness.task import Task
from harness.training.launcher import check_hardware
from harness.util import machine
from harness.util.console import logger, redirect_stdout_to_stderr
from harness.util.files import write_atomically


@dataclass(frozen=True)
class TrainingRequest:
    """The training options of `harness.train`, `harness.dry_run` and `harness.run`, as documented there."""

    system: str
    recipe: str | None = None
    overrides: Mapping[str, Any] | None = None
    judge: str | None = None
    seed: int = 0
    train_limit: int | None = None
    refit: bool = False
    hardware: Path | str | None = None
    fold: Fold | None = None
    """The fold of the scored task to hold out. It is treated as a test split, so it is removed from dev too."""
    quiet: bool = False
    """Whether to skip the message about the recipe, which an earlier request of the command has logged."""


def open_tasks(
    task: Path | str, train_on: Path | str | None, data_dir: Path | str | None, options: Mapping[str, object]
) -> tuple[Task[Any], Task[Any]]:
    """Return the task to score on and the task to train on. Each receives the `options` that it accepts."""
    data = DataDirectory(data_dir)
    if train_on is None or str(train_on) == str(task):
        scored_task = open_task(task, data, options)
        return scored_task, scored_task
    source_options = _select_task_options(train_on, options)
    # An option that neither task accepts goes to the scored task, which refuses it.
    other_options = {name: value for name, value in options.items() if name not in source_options}
    scored_task = open_task(task, data, other_options | _select_task_options(task, options))
    source_task = open_task(train_on, data, source_options)
    if source_task.family != scored_task.family:
        raise InputError(
            f"--train-on {source_task.name} is a {source_task.family} task and {scored_task.name} a "
            f"{scored_task.family} task. Use two tasks of the same family."
        )
    return scored_task, source_task


def _select_task_options(task: Path | str, options: Mapping[str, object]) -> dict[str, object]:
    task_class = resolve_task_class(task, options)
    return {name: value for name, value in options.items() if name in (*task_class.option_names, "encoding")}


def _get_text(example: Example[Any]) -> str:
    return example.input.text


class TrainingData:
    """The `splits` of `source_task` for a system that is scored on `task`, and the held-out texts to exclude."""

    def __init__(
        self, request: TrainingRequest, task: Task[Any], source_task: Task[Any], splits: Sequence[str]
    ) -> None:
        for option, has_no_effect in (
            ("--train-limit", request.train_limit and "train" not in splits),
            ("--refit", request.refit and "train" not in splits),
            ("--train-on", source_task is not task and not splits),
        ):
            if has_no_effect:
                raise InputError(f"{option} has no effect: with this recipe, {request.system} learns from no example.")
        self._data_directory, self._request = task.data, request
        self.marks: dict[str, str] = {}
        if request.train_limit:
            self.marks[Mark.PARTIAL] = f"trained on a sample of at most {request.train_limit:,} examples"
        self._train_examples = list(source_task.get_examples("train")) if "train" in splits else []
        self._dev_examples = source_task.get_examples("dev") if "dev" in splits or request.refit else ()
        test_splits = task.test_splits if splits else ()
        self._test_texts = [text for split in test_splits for text in task.get_held_out_texts(split)]
        if fold := request.fold:
            self._test_texts += fold.list_held_out_texts()
            if source_task is task:
                self._train_examples = fold.exclude_examples("train", self._train_examples)
                self._dev_examples = fold.exclude_examples("dev", self._dev_examples)
        self._dev_texts: list[str] = []
        if request.refit:
            self.marks[Mark.REFIT] = "trained on train plus dev"
            self._train_examples += self._dev_examples
            self._dev_examples = ()
        elif "train" in splits:
            self._dev_texts = [text for dev_task in {task, source_task} for text in dev_task.get_held_out_texts("dev")]

    def compute_fingerprints(self) -> dict[str, str]:
        return {
            "training_data": compute_digest([self._train_examples, self._dev_examples]),
            "held_out": compute_digest([self._test_texts, sorted(self._dev_texts)]),
        }

    def build_training(self, build_stage: StageBuilder, hardware: Hardware) -> Training[Any]:
        """Apply the leakage filter and `train_limit`, and return the argument of `System.train`."""
        leakage_filter = LeakageFilter(TrigramSets.from_texts(self._test_texts + self._dev_texts))
        examples = leakage_filter.admit("train", self._train_examples, _get_text)
        if limit := self._request.train_limit:
            examples = sample_clusters(examples, limit, self._request.seed)[:limit]
            leakage_filter.set_training_texts([_get_text(example) for example in examples])
        dev_filter = LeakageFilter(TrigramSets.from_texts(self._test_texts))
        dev_examples = dev_filter.admit("dev", self._dev_examples, _get_text)
        leakage_filter.removed["dev"] = len(self._dev_examples) - len(dev_examples)
        if removed_count := sum(leakage_filter.removed.values()):
            logger.info(f"The leak check removed {removed_count:,} examples from train and dev.")
        return Training(
            examples=examples,
            dev=dev_examples,
            data=self._data_directory,
            leaks=leakage_filter,
            stage=build_stage,
            report={"examples": len(examples)},
            marks=dict(self.marks),
            hardware=hardware,
        )


class TrainingSetup:
    """A request resolved to its data, hardware, system class and recipe. Dry runs and real runs both start here."""

    def __init__(self, request: TrainingRequest, task: Task[Any], source_task: Task[Any]) -> None:
        self.request, self.task, self.source_task = request, task, source_task
        self.hardware = load_hardware(request.hardware)
        self.system_class = get_system_class(request.system, task.family)
        self.overrides = add_judge_override(request.overrides, request.judge, task.options.get("judge"))
        self.recipe_name, self.recipe = choose_recipe(
            self.system_class, request.recipe, self.overrides, self.hardware, request.quiet
        )
        if self.hardware != SINGLE_DEVICE and not any(stage.settings for stage in self.recipe.stages()):
            raise InputError(f"--hardware has no effect: the recipe {self.recipe_name} fine-tunes no model.")
        self.splits = self.system_class.list_required_splits(self.recipe)
        self.data = TrainingData(request, task, source_task, self.splits)
        self.memory_error = format_memory_error(self.system_class, self.recipe, self.hardware)


class TrainingPlan:
    """Everything that determines a trained system, validated and hashed before training starts.

    Attributes:
        setup: The resolved request.
        metadata: The metadata of the system, without the outputs of training.
        identity: The digest of `metadata.components`, under which the trained system is cached.
    """

    def __init__(self, request: TrainingRequest, task: Task[Any], source_task: Task[Any]) -> None:
        self.setup = setup = TrainingSetup(request, task, source_task)
        recipe, hardware = setup.recipe, setup.hardware
        if setup.memory_error:
            raise InputError(setup.memory_error)
        check_hardware(hardware)
        for stage in recipe.stages():
            if stage.settings:
                hardware.get_batch_partition(stage.settings)  # Raises if the batch cannot be split across devices.

        self._weights_digests = {stage.model: compute_weights_digest(stage.model) for stage in recipe.stages()}
        input_digests = setup.data.compute_fingerprints()
        for index, (model, digest) in enumerate(self._weights_digests.items(), 1):
            input_digests[f"weights {index} ({Path(model).name})"] = digest
        for index, path in enumerate(recipe.list_files(), 1):
            input_digests[f"file {index} ({path.name})"] = compute_file_digest(path)
        code_digests = compute_component_digests(
            setup.system_class, type(task), type(source_task), *list_plugin_engines(recipe, training_only=True)
        )
        del code_digests[SCORING_COMPONENT]
        environment = {
            "seed": request.seed,
            "library versions": machine.get_library_versions(),
            "device type": machine.describe_machine()["gpu_memory_gb"] > 0,
        }
        self._shared_stage_key = [code_digests, environment]

        self.metadata = SystemMetadata(
            system=request.system,
            recipe=setup.recipe_name,
            overrides=setup.overrides,
            settings=recipe.dump_settings(),
            seed=request.seed,
            trained_on=Path(source_task.name).name,
            task_type=source_task.task_type,
            task_schema=task.get_schema(),
            fingerprints=input_digests | {"code": compute_digest(code_digests)},
            marks=setup.data.marks,
            hardware=hardware.model_dump(exclude_defaults=True),
        )
        options = {
            **self.metadata.model_dump(include={"format", "system", "trained_on", "task_schema", "hardware"}),
            **{f"recipe key {key}": value for key, value in recipe.dump_identity(training_only=True).items()},
            "train_limit": request.train_limit,
            "refit": request.refit,
        }
        self.metadata.components = {
            **{f"{name} (source)": digest for name, digest in code_digests.items()},
            **input_digests,
            **{name: compute_digest(value) for name, value in (environment | options).items()},
        }
        self.identity = compute_digest(self.metadata.components)

    def execute_plan(self, runs_directory: Path, run_directory: Path) -> TrainedSystem:
        """Train the system or restore it from the stage cache, and link it into `run_directory`."""
        cache = StageCache(runs_directory / STAGE_CACHE_DIRECTORY, self._shared_stage_key)
        system_directory = cache.build(
            SYSTEM_DIRECTORY,
            self.identity,
            lambda output_directory: self._train_system(cache, output_directory, runs_directory),
            run_directory / SYSTEM_DIRECTORY,
            resume=False,
        )
        # A cached system may have been trained with other inference or operational settings.
        requested = self.metadata.model_dump(include={"recipe", "overrides", "settings"})
        stored_metadata = read_stored_model(SystemMetadata, system_directory / METADATA_FILE)
        return TrainedSystem(system_directory, stored_metadata.model_copy(update=requested))

    def _train_system(self, cache: StageCache, output_directory: Path, runs_directory: Path) -> None:
        def build_stage(
            name: str, key: Any, build: Callable[[Path], None], models: Sequence[str] | None = None
        ) -> Path:
            digests = [self._weights_digests[model] for model in (self._weights_digests if models is None else models)]
            return cache.build(name, [key, digests], build, output_directory / name)

        setup, metadata = self.setup, self.metadata
        if setup.request.fold is None:
            log_retraining_reason(metadata, runs_directory)
        training = setup.data.build_training(build_stage, setup.hardware)
        with redirect_stdout_to_stderr():
            cache_path = runs_directory / RESPONSE_CACHE_FILE
            system = setup.system_class(setup.recipe, output_directory, metadata.seed, metadata.task_schema, cache_path)
            system.save_prompts()
            system.train(training)
        if example_count := training.report["examples"]:
            logger.info(f"Used {example_count:,} training examples.")
        training.leaks.get_training_trigrams().save(output_directory / TRAINING_TRIGRAMS_FILE)
        outputs = {"removed": training.leaks.removed, "report": training.report, "marks": training.marks}
        metadata_json = metadata.model_copy(update=outputs).model_dump_json(indent=1)
        write_atomically(output_directory / METADATA_FILE, metadata_json)
