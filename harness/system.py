"""The contract of a system."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from harness.config.engine import EngineSettings
from harness.config.hardware import SINGLE_DEVICE, Hardware
from harness.config.recipe import Recipe
from harness.data.leakage import LeakageFilter
from harness.data.sources import DataDirectory, Source
from harness.engines.contract import Engine, Usage, open_engine
from harness.models.hub import count_parameters
from harness.records import Example, Input, Prediction, Record
from harness.util.files import read_json, write_json

__all__ = ["PROMPTS_FILE", "AnyRecipe", "DataFile", "StageBuilder", "System", "Training"]

PROMPTS_FILE = "prompts.json"
"""The file in a trained system's directory that holds the prompts it was trained with."""

AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


class DataFile(NamedTuple):
    """A file of a trained system that reveals dataset text, which `harness export` omits by default.

    Attributes:
        content: What the file holds, for the model card.
        is_required: Whether `predict` reads the file.
    """

    content: str
    is_required: bool = True


class StageBuilder(Protocol):
    def __call__(self, name: str, key: Any, build: Callable[[Path], None], models: Sequence[str] | None = None) -> Path:
        """Build a training stage, or restore it from the cache.

        Args:
            name: The name of the stage's directory in `System.folder`.
            key: Every setting and example that `build` reads. The seed and the code are added automatically.
            build: Writes the stage's files into the directory that it receives. That directory may contain the
                partial output of an interrupted attempt.
            models: The recipe's models whose weights `build` reads. Defaults to all of them.

        Returns:
            The stage's directory, `System.folder / name`.
        """


@dataclass(frozen=True)
class Training(Generic[Record]):
    """The argument of `System.train`. It contains no test example.

    Attributes:
        examples: The training examples, after the leakage filter.
        dev: The examples for model selection, which must not be trained on. Empty under `--refit`.
        data: The directory from which to read the system's `sources`.
        leaks: The leakage filter. Any additional text must pass `leaks.admit` before it is trained on or indexed.
        stage: Caches a slow step of training.
        report: Values to store in the result file. They must contain no dataset text. `examples` is the number of
            training examples; a system that uses another number than `len(examples)` must set it.
        marks: Caveats, by name, to attach to every result of the trained system.
        hardware: The devices to train on.
    """

    examples: Sequence[Example[Record]]
    dev: Sequence[Example[Record]]
    data: DataDirectory
    leaks: LeakageFilter
    stage: StageBuilder
    report: dict[str, Any] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)
    hardware: Hardware = SINGLE_DEVICE


class System(ABC, Generic[AnyRecipe, Record]):
    """A method that trains on examples and predicts records.

    `train` writes into `folder`. `predict` runs on a new instance, possibly on another machine, so it must read all
    trained state from `folder`.

    Args:
        recipe: The validated settings, an instance of `recipe_type`.
        folder: The directory of the trained state.
        seed: The seed of all randomness in training and prediction.
        schema: The task's description of its labels, such as a taxonomy.
        answers: The file in which server responses are cached, if any.

    Attributes:
        family: The task family that the system runs on.
        recipe_type: The model that validates the system's recipes.
        sources: The data files that the system reads in addition to the task's.
        chunk_size: The number of inputs per call of `predict`. Predictions are stored after each call.
    """

    family: ClassVar[str]
    recipe_type: ClassVar[type[Recipe]] = Recipe
    sources: ClassVar[tuple[Source, ...]] = ()
    chunk_size: ClassVar[int] = 128

    def __init__(
        self, recipe: AnyRecipe, folder: Path, seed: int, schema: dict[str, Any], answers: Path | None = None
    ) -> None:
        self.recipe, self.folder, self.seed, self.schema = recipe, folder, seed, schema
        self.usage, self._response_cache_path = Usage(), answers

    def open_engine(self, settings: EngineSettings, model: str | Path) -> Engine:
        """Open an engine that counts its tokens in `usage` and caches server responses.

        Args:
            settings: The engine's settings, normally from the recipe.
            model: A Hugging Face model id or a local directory.

        Returns:
            The engine.

        Raises:
            InputError: If the engine is unknown or the model cannot be loaded.
        """
        return open_engine(settings, str(model), self.usage, self._response_cache_path)

    @classmethod
    def list_required_splits(cls, recipe: AnyRecipe) -> tuple[str, ...]:
        """List the splits that `train` reads under `recipe`.

        Args:
            recipe: The validated settings.

        Returns:
            `train`, `dev`, both or neither. The harness does not load an unlisted split, and passes it to `train` as
            an empty sequence.
        """
        return ("train", "dev")

    @classmethod
    def get_package_directory(cls) -> Path:
        """Return the directory that contains `recipes/` and `prompts/`."""
        return Path(inspect.getfile(cls)).parent

    @classmethod
    def load_installed_prompt(cls, name: str) -> str:
        """Return the text of `prompts/NAME.txt` in the installed package, without trailing newlines."""
        return (cls.get_package_directory() / "prompts" / f"{name}.txt").read_text("utf-8").rstrip("\n")

    def load_prompt(self, name: str) -> str:
        """Load a prompt as it was when the system was trained.

        Args:
            name: The prompt's path under `prompts/`, without `.txt`.

        Returns:
            The stored prompt, or the installed prompt if none is stored under `name`.

        Raises:
            FileNotFoundError: If the prompt is neither stored nor installed.
        """
        return self._stored_prompts[name] if name in self._stored_prompts else self.load_installed_prompt(name)

    def save_prompts(self) -> None:
        """Store the installed prompts in `folder`. The harness calls this before `train`."""
        directory = self.get_package_directory() / "prompts"
        names = sorted(path.relative_to(directory).with_suffix("").as_posix() for path in directory.rglob("[!.]*.txt"))
        if names:
            write_json(self.folder / PROMPTS_FILE, {name: self.load_installed_prompt(name) for name in names})

    @cached_property
    def _stored_prompts(self) -> dict[str, str]:
        path = self.folder / PROMPTS_FILE
        return dict(read_json(path)) if path.exists() else {}

    def parameters(self) -> int:
        """Return the number of model parameters that prediction uses, or 0 if it is unknown."""
        return count_parameters(self.folder) + sum(map(count_parameters, self.recipe.list_inference_models()))

    def get_prediction_settings(self) -> dict[str, Any]:
        """Return the values that `harness predict` shows beside each prediction, such as a guard's threshold."""
        return {}

    def classify_files(self) -> dict[str, DataFile | None]:
        """Declare which files in `folder` reveal dataset text, for `harness export`.

        Returns:
            A `DataFile`, or None for a file without dataset text, by a glob pattern relative to `folder`. The files of
            a model in the transformers format need no entry. Any other undeclared file is treated as a required
            `DataFile`.
        """
        return {PROMPTS_FILE: None}

    def count_training_examples(self, training: Training[Record]) -> int:
        """Return the number of examples that `train` would use, for a dry run. Must not call `training.stage`."""
        return len(training.examples)

    def get_stage_texts(self, training: Training[Record]) -> Mapping[str, Sequence[str]]:
        """List the texts that each stage would process, for a dry run. Must not call `training.stage`.

        Args:
            training: The data that `train` would receive.

        Returns:
            The text of each example, by the name in `recipe.stages()`. Only an inference-only stage may be omitted.
        """
        return {stage.name: [example.input.text for example in training.examples] for stage in self.recipe.stages()}

    @abstractmethod
    def train(self, training: Training[Record]) -> None:
        """Train, and write everything that `predict` needs into `folder`.

        Args:
            training: The examples, the leakage filter and the stage cache.

        Raises:
            InputError: If the recipe cannot be trained on these examples.
        """

    @abstractmethod
    def predict(self, inputs: Sequence[Input]) -> Sequence[Prediction[Record]]:
        """Predict a record for each input.

        Args:
            inputs: At most `chunk_size` inputs.

        Returns:
            One prediction per input, in the same order and with the same ids.

        Raises:
            EngineError: If a back end fails. The harness marks the chunk as failed and retries it on the next run.
        """
