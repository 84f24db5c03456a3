"""What the prompted systems of both task families share: the stored prompt and the stored few-shot examples."""

import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from harness.config.engine import EngineSettings
from harness.config.recipe import Recipe, StageSpec
from harness.errors import InputError
from harness.records import Record
from harness.system import DataFile, System, Training
from harness.util.files import read_json, read_text, write_atomically, write_json
from systems.prompted.few_shot import ExamplePool, FewShotExample, FewShotSettings, select_pool_indices

_SHIPPED_PROMPTS = ("short", "full")
_PROMPT_FILE = "prompt.txt"
_EXAMPLES_FILE = "examples.json"


class PromptedRecipe(Recipe):
    """The settings of a prompted model.

    Args:
        model: A Hub model id, a local model directory, or the name of a served model.
        prompt: `short` or `full` for a shipped prompt, or the path of a UTF-8 prompt file.
        few_shot: The training examples that each prompt shows.
        engine: The inference engine.
    """

    model: str
    prompt: str | None = "full"
    few_shot: FewShotSettings = FewShotSettings()
    engine: EngineSettings = EngineSettings()

    @property
    def prompt_path(self) -> Path | None:
        """The user's prompt file, if `prompt` names one."""
        return None if self.prompt is None or self.prompt in _SHIPPED_PROMPTS else Path(self.prompt)

    def check_prompt(self) -> None:
        """Raise `InputError` if there is no prompt file. A validator cannot do this: stored runs need no file."""
        if self.prompt_path and not self.prompt_path.is_file():
            raise InputError(f"prompt={self.prompt} is neither a file nor one of: {', '.join(_SHIPPED_PROMPTS)}.")

    def stages(self) -> list[StageSpec]:
        self.check_prompt()  # Before the model is downloaded.
        return self.engine.list_stages("prediction", self.model)

    def list_inference_models(self) -> list[str]:
        return self.engine.list_local_models(self.model)

    def list_files(self) -> list[Path]:
        return [*super().list_files(), *([self.prompt_path] if self.prompt_path else [])]


AnyPromptedRecipe = TypeVar("AnyPromptedRecipe", bound=PromptedRecipe)


class PromptedSystem(System[AnyPromptedRecipe, Record]):
    """A system whose only trained state is a copy of its prompt and its few-shot examples."""

    def get_stage_texts(self, training: Training[Record]) -> Mapping[str, Sequence[str]]:
        return {}

    def count_training_examples(self, training: Training[Record]) -> int:
        few_shot = self.recipe.few_shot
        return few_shot.k if few_shot.selection == "fixed" else super().count_training_examples(training)

    def classify_files(self) -> dict[str, DataFile | None]:
        return super().classify_files() | {
            _PROMPT_FILE: DataFile("the author's prompt file, which may quote examples"),
            _EXAMPLES_FILE: DataFile("few-shot examples", is_required=bool(self.recipe.few_shot.k)),
        }

    def store_prompt(self) -> None:
        """Copy the user's prompt file into `folder`, so that prediction does not depend on the original."""
        if self.recipe.prompt_path:
            write_atomically(self.folder / _PROMPT_FILE, re.sub(r"\r\n?", "\n", read_text(self.recipe.prompt_path)))

    @cached_property
    def prompt_content(self) -> str:
        """The prompt as it was at training time. It is empty if the recipe has none."""
        if self.recipe.prompt_path:
            return read_text(self.folder / _PROMPT_FILE)
        return self.load_prompt(self.recipe.prompt) if self.recipe.prompt else ""

    def store_examples(
        self, training: Training[Any], candidates: Sequence[FewShotExample], classes: Sequence[object]
    ) -> list[int]:
        """Store the `candidates` that prompts can show, report their number, and return their indices."""
        texts = [text for text, _ in candidates]
        indices = select_pool_indices(texts, classes, self.recipe.few_shot, self.seed)
        write_json(self.folder / _EXAMPLES_FILE, [candidates[index] for index in indices])
        training.report["examples"] = len(indices)
        return indices

    @cached_property
    def example_pool(self) -> ExamplePool:
        """The stored few-shot examples."""
        rows = read_json(self.folder / _EXAMPLES_FILE) if self.recipe.few_shot.k else []
        return ExamplePool([(text, answer) for text, answer in rows], self.recipe.few_shot)
