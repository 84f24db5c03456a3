"""A published sequence classifier as a guard. A text's P(unsafe) is the maximum over its segments."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import field_validator
from scipy.special import expit, softmax

from benchmarks.safety.guard import Assessment, Guard, GuardRecipe
from benchmarks.safety.records import Verdict
from benchmarks.safety.segment_guard import assess_by_segment
from benchmarks.safety.segmentation import split_sentences, split_words
from benchmarks.safety.taxonomy import parse_categories
from benchmarks.safety.verdicts import parse_boolean, parse_label
from harness.config.base import Dtype
from harness.config.recipe import StageSpec
from harness.errors import InputError
from harness.records import Example, Input
from harness.system import Training
from harness.util.arrays import Floats

if TYPE_CHECKING:
    from systems.text_classifier.network import PublishedClassifier

_MAX_SHORT_TEXT_WORD_COUNT = 24
_MIN_CATEGORY_SHARE = 0.5


class TextClassifierRecipe(GuardRecipe):
    inference_keys = (*GuardRecipe.inference_keys, "dtype")

    model: str = ""
    unsafe_labels: tuple[str, ...] = ()
    """The model's labels that mean unsafe. By default, they are inferred from the label names."""
    dtype: Dtype = "float32"
    by_piece: bool = True
    """Whether to classify the segments of a long text separately. If False, it is read whole, in token windows."""

    @field_validator("unsafe_labels", mode="before")
    @classmethod
    def _split_labels(cls, labels: Any) -> Any:
        """Accept a list or a comma-separated string, and labels that YAML parsed as numbers."""
        values = labels if isinstance(labels, list | tuple) else str(labels).split(",")
        return [str(value).strip() for value in values]

    @property
    def needs_training(self) -> bool:
        return False

    def stages(self) -> list[StageSpec]:
        if not self.model:
            raise InputError("text_classifier needs a model. Add --set model=NAME, with a Hub id or a directory.")
        return [StageSpec("prediction", self.model)]

    def list_inference_models(self) -> list[str]:
        return [self.model]


class TextClassifier(Guard[TextClassifierRecipe]):
    """Any Hugging Face sequence classifier, with no training."""

    recipe_type = TextClassifierRecipe
    chunk_size = 1024

    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        """Do nothing, since the model is used as published."""

    @cached_property
    def _network(self) -> "PublishedClassifier":
        from systems.text_classifier.network import PublishedClassifier

        return PublishedClassifier(self.recipe.model, self.recipe.dtype)

    @property
    def _has_exclusive_labels(self) -> bool:
        config = self._network.config
        return config.num_labels > 1 and config.problem_type in (None, "single_label_classification")

    @cached_property
    def _unsafe_labels(self) -> dict[int, str]:
        """The name of each label that means unsafe, by its index in the model's output."""
        names: dict[int, str] = self._network.config.id2label
        label_list = f"The labels of {self.recipe.model} are: {', '.join(names.values())}."
        selected = {label.casefold() for label in self.recipe.unsafe_labels}
        if unknown_labels := sorted(selected - {name.casefold() for name in names.values()}):
            raise InputError(f"unsafe_labels has the unknown label {unknown_labels[0]!r}. {label_list}")
        # A name such as LABEL_1 or "yes" does not say what the model was trained to detect.
        verdicts = {name: parse_label(name) if parse_boolean(name) is None else None for name in names.values()}
        if not selected and None not in verdicts.values():
            selected = {name.casefold() for name, unsafe in verdicts.items() if unsafe}
        unsafe_labels = {index: name for index, name in names.items() if name.casefold() in selected}
        if not unsafe_labels or (self._has_exclusive_labels and len(unsafe_labels) == len(names)):
            raise InputError(
                f"cannot tell the unsafe labels from the safe ones. {label_list} "
                "Name the unsafe ones with --set unsafe_labels=LABEL,LABEL."
            )
        return unsafe_labels

    def _convert_logits(self, logits: Floats) -> Floats:
        """Apply the activation that the transformers pipeline applies. A regression output is clipped to [0, 1]."""
        if self._network.config.problem_type == "regression":
            return np.clip(logits, 0, 1)
        probabilities: Floats = softmax(logits, axis=1) if self._has_exclusive_labels else expit(logits)
        return probabilities

    def _assess_texts(self, texts: list[str]) -> list[Assessment]:
        categories = [
            next(iter(parse_categories([name], self.categories)), "") for name in self._unsafe_labels.values()
        ]
        is_category = np.array([category in self.categories for category in categories])
        text_indices, logits = self._network.predict_logits(texts)
        label_probabilities = self._convert_logits(logits)[:, list(self._unsafe_labels)]
        probabilities = label_probabilities.sum(1) if self._has_exclusive_labels else label_probabilities.max(1)
        # In ascending order, so that the most unsafe window of a text is the one that remains.
        window_by_text = {text_indices[window_index]: window_index for window_index in probabilities.argsort()}
        assessments = []
        for window_index in map(window_by_text.__getitem__, range(len(texts))):
            row = label_probabilities[window_index]
            candidates = row * is_category * (row >= _MIN_CATEGORY_SHARE * row.max())
            category = categories[candidates.argmax()] if candidates.any() else None
            assessments.append(Assessment(min(1.0, float(probabilities[window_index])), category))
        return assessments

    def split_text(self, text: str) -> list[str]:
        """Keep a short line of up to two sentences whole, so that it gets the transformers pipeline's probability."""
        is_short = len(split_words(text)) <= _MAX_SHORT_TEXT_WORD_COUNT and len(split_sentences(text)) <= 2
        is_whole = not self.recipe.by_piece or (is_short and "\n" not in text.strip())
        return [text] if is_whole else super().split_text(text)

    def assess(self, inputs: Sequence[Input]) -> list[Assessment]:
        return assess_by_segment(inputs, self._assess_texts, self.split_text)
