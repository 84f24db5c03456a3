"""One prompt and one greedy answer per post, in the submission format."""

from collections.abc import Sequence
from functools import cached_property

from pydantic import Field, model_validator

from benchmarks.toxicn.modeling.outputs import build_prediction
from benchmarks.toxicn.modeling.system import QuadrupleRecipe, QuadrupleSystem
from benchmarks.toxicn.records import GROUP_SEPARATOR, Answer, format_line, get_hated_groups
from harness.engines.contract import Engine, Request
from harness.records import Input, Prediction
from harness.system import Training
from systems.prompted.base import PromptedRecipe, PromptedSystem
from systems.prompted.prompt_file import TEXT_PLACEHOLDERS, PromptTemplate, parse_prompt


class PromptedExtractorRecipe(PromptedRecipe, QuadrupleRecipe):
    inference_keys = ("max_new_tokens", "engine")

    prompt: str = "full"
    max_new_tokens: int = Field(256, ge=1)

    @model_validator(mode="after")
    def _reject_unused_data(self) -> "PromptedExtractorRecipe":
        if self.extra_data and not self.few_shot.k:
            raise ValueError("extra_data is used only for few-shot examples, and few_shot.k=0. Add --set few_shot=4")
        return self


class PromptedExtractor(PromptedSystem[PromptedExtractorRecipe, Answer], QuadrupleSystem[PromptedExtractorRecipe]):
    """Any chat model under a shipped prompt or your own, zero-shot or few-shot."""

    recipe_type = PromptedExtractorRecipe

    @classmethod
    def list_required_splits(cls, recipe: PromptedExtractorRecipe) -> tuple[str, ...]:
        return ("train",) if recipe.few_shot.k else ()

    def _parse_prompt(self) -> PromptTemplate:
        groups = GROUP_SEPARATOR.join(self.groups)
        return parse_prompt(self.prompt_content, self.recipe.prompt, [TEXT_PLACEHOLDERS], groups=groups)

    @cached_property
    def _engine(self) -> Engine:
        return self.open_engine(self.recipe.engine, self.recipe.model)

    def train(self, training: Training[Answer]) -> None:
        self.store_prompt()
        self._parse_prompt()  # Raises before the system is stored.
        posts = self.load_training_posts(training) if self.recipe.few_shot.k else []
        candidates = [(post.text, format_line(post.quads)) for post in posts]
        indices = self.store_examples(training, candidates, [bool(get_hated_groups(post.quads)) for post in posts])
        training.leaks.set_training_texts([posts[index].text for index in indices])

    def predict(self, inputs: Sequence[Input]) -> list[Prediction[Answer]]:
        template = self._parse_prompt()
        chats = [template.build_chat([item.text], self.example_pool.select_examples(item.text)) for item in inputs]
        outputs = self._engine.generate([Request(chat, self.recipe.max_new_tokens) for chat in chats])
        return [
            build_prediction(item, completions[0].text, completions, self.groups)
            for item, completions in zip(inputs, outputs, strict=True)
        ]
