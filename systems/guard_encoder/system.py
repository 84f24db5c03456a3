"""An encoder guard. A text's P(unsafe) is the maximum over its segments."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import Field

from benchmarks.safety.guard import Assessment, Guard, GuardRecipe, require_both_verdicts
from benchmarks.safety.records import Verdict
from benchmarks.safety.segment_examples import build_segment_examples
from benchmarks.safety.segment_guard import assess_by_segment, build_assessments
from benchmarks.safety.segmentation import join_turns
from harness.config.base import Dtype
from harness.config.recipe import StageSpec
from harness.config.training import EncoderSettings
from harness.records import Example, Input
from harness.system import DataFile, Training
from harness.training.stages import tuning_stage
from harness.util.files import read_json, write_json

if TYPE_CHECKING:
    from systems.guard_encoder.network import GuardNetwork

_STAGE_NAME = "encoder"
_MODEL_DIRECTORY = "model"
_CATEGORIES_FILE = "categories.json"


class GuardEncoderRecipe(GuardRecipe):
    inference_keys = (*GuardRecipe.inference_keys, "dtype")

    model: str
    training: EncoderSettings
    by_piece: bool = True
    """Whether to classify the segments of a text separately. If False, the text is read whole, in token windows."""
    smoothing: float = Field(0.03, ge=0, lt=0.5)
    """Label smoothing of the verdict. It bounds the logit, so that probabilities still rank out-of-domain texts."""
    dtype: Dtype = "auto"
    """The inference dtype. Overriding it does not recompute the dev probabilities stored at training time."""

    def stages(self) -> list[StageSpec]:
        return [StageSpec(_STAGE_NAME, self.model, self.training)]


class GuardEncoder(Guard[GuardEncoderRecipe]):
    """A small multilingual encoder that scores a text by its most unsafe segment."""

    recipe_type = GuardEncoderRecipe
    chunk_size = 1024

    def split_text(self, text: str) -> list[str]:
        return super().split_text(text) if self.recipe.by_piece else [text.strip()]

    def build_training_examples(self, examples: Sequence[Example[Verdict]]) -> dict[str, Verdict]:
        """Map each text that the encoder is trained on to its gold verdict."""
        if not self.recipe.by_piece:
            return {join_turns(example.input).strip(): example.gold for example in examples}
        return {segment.content: gold for segment, gold in build_segment_examples(examples).items()}

    def get_stage_texts(self, training: Training[Verdict]) -> dict[str, list[str]]:
        return {_STAGE_NAME: list(self.build_training_examples(self.build_training_mix(training)))}

    def _build_targets(
        self, examples: Sequence[Example[Verdict]], categories: Sequence[str]
    ) -> dict[str, list[float | None]]:
        return {
            text: [
                abs(gold.unsafe - self.recipe.smoothing),
                *(float(category in gold.categories) if gold.categories else None for category in categories),
            ]
            for text, gold in self.build_training_examples(examples).items()
        }

    def classify_files(self) -> dict[str, DataFile | None]:
        return super().classify_files() | {_CATEGORIES_FILE: None}

    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        require_both_verdicts(examples)
        categories = sorted({category for example in examples for category in example.gold.categories})
        write_json(self.folder / _CATEGORIES_FILE, categories)
        targets_by_text = self._build_targets(examples, categories)
        tuning_stage(
            training,
            _MODEL_DIRECTORY,
            "systems.guard_encoder.network:train_guard",
            self.recipe.model,
            self.recipe.training,
            build_dev=lambda: list(self._build_targets(self.build_dev_examples(training), categories).items()),
            texts=list(targets_by_text),
            targets=list(targets_by_text.values()),
            seed=self.seed,
        )

    @cached_property
    def _network(self) -> "GuardNetwork":
        from systems.guard_encoder.network import GuardNetwork

        return GuardNetwork.load_trained(self.folder / _MODEL_DIRECTORY, self.recipe.dtype)

    def assess(self, inputs: Sequence[Input]) -> list[Assessment]:
        categories = read_json(self.folder / _CATEGORIES_FILE)

        def assess_texts(texts: list[str]) -> list[Assessment]:
            probabilities = self._network.predict_probabilities(texts, self.recipe.training.max_tokens)
            return build_assessments(probabilities, categories)

        return assess_by_segment(inputs, assess_texts, self.split_text)
