"""The baseline of the benchmark's paper: supervised fine-tuning, then one greedy completion per post."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from pydantic import Field

from benchmarks.toxicn.modeling.outputs import build_prediction
from benchmarks.toxicn.modeling.system import QuadrupleRecipe, QuadrupleSystem
from benchmarks.toxicn.modeling.targets import Post, build_training_posts
from benchmarks.toxicn.records import Answer, format_line
from harness.config.engine import EngineSettings
from harness.config.recipe import StageSpec
from harness.config.training import SftSettings
from harness.engines.contract import Chat, Engine, Request, build_chat
from harness.records import Input, Prediction
from harness.system import Training
from harness.training.demonstrations import Demonstration
from harness.training.stages import sft_stage

_MODEL_DIRECTORY = "model"


class BasicSftRecipe(QuadrupleRecipe):
    inference_keys = ("max_new_tokens", "engine")

    model: str
    prompts: Literal["full", "short"] = "full"
    sft: SftSettings
    max_new_tokens: int = Field(256, ge=1)
    engine: EngineSettings = EngineSettings()

    def stages(self) -> list[StageSpec]:
        return [StageSpec("sft", self.model, self.sft)]


class BasicSft(QuadrupleSystem[BasicSftRecipe]):
    """One prompt and one answer, in the submission format."""

    recipe_type = BasicSftRecipe

    @cached_property
    def _system_prompt(self) -> str:
        return self.load_task_prompt(self.recipe.prompts)

    @cached_property
    def _engine(self) -> Engine:
        return self.open_engine(self.recipe.engine, self.folder / _MODEL_DIRECTORY)

    def _build_chat(self, text: str) -> Chat:
        return build_chat(self._system_prompt, "{text}", text)

    def _build_demonstrations(self, posts: Sequence[Post]) -> list[Demonstration]:
        return [Demonstration(self._build_chat(post.text), format_line(post.quads)) for post in posts]

    def get_stage_texts(self, training: Training[Answer]) -> dict[str, list[str]]:
        demonstrations = self._build_demonstrations(self.load_training_posts(training))
        return {"sft": [demonstration.text for demonstration in demonstrations]}

    def train(self, training: Training[Answer]) -> None:
        sft_stage(
            training,
            _MODEL_DIRECTORY,
            self.recipe.model,
            self._build_demonstrations(self.load_training_posts(training)),
            self.recipe.sft,
            self.seed,
            build_dev=lambda: self._build_demonstrations(build_training_posts(training.dev, self.groups)),
        )

    def predict(self, inputs: Sequence[Input]) -> list[Prediction[Answer]]:
        outputs = self._engine.generate(
            [Request(self._build_chat(item.text), self.recipe.max_new_tokens) for item in inputs]
        )
        return [
            build_prediction(item, completions[0].text, completions, self.groups)
            for item, completions in zip(inputs, outputs, strict=True)
        ]
