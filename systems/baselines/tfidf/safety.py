"""The TF-IDF baseline of the safety tasks."""

import math
from collections.abc import Sequence
from functools import cached_property

from pydantic import Field, NonNegativeInt

from benchmarks.safety.guard import Assessment, Guard, GuardRecipe, require_both_verdicts
from benchmarks.safety.records import UNSAFE, Verdict
from benchmarks.safety.segment_examples import build_segment_examples
from benchmarks.safety.segment_guard import assess_by_segment, build_assessments
from harness.models.linear import LinearClassifier, fit_linear_classifier
from harness.records import Example, Input
from harness.system import Training

_NGRAM_RANGE = (2, 5)
# More padded unsafe segments than this teach a linear model that the words of the padding are unsafe.
_MAX_PADDED_UNSAFE_SHARE, _MAX_PADDED_UNSAFE_COUNT = 0.25, 100


class TfidfGuardRecipe(GuardRecipe):
    strength: float = Field(10, gt=0)
    """The inverse regularisation strength: scikit-learn's `C`."""
    mix: dict[str, NonNegativeInt] = Field(
        {"qorgau_borderline": 0, "qorgau_indirect": 0, "comments_safe": 700, "comments_unsafe": 700}
    )


class TfidfGuard(Guard[TfidfGuardRecipe]):
    """Linear classifiers on character n-grams for the verdict and the category."""

    recipe_type = TfidfGuardRecipe
    chunk_size = 2048

    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        require_both_verdicts(examples)
        unsafe_share = min(_MAX_PADDED_UNSAFE_SHARE, _MAX_PADDED_UNSAFE_COUNT / len(examples))
        gold_by_segment = build_segment_examples(examples, safe_share=math.inf, unsafe_share=unsafe_share)
        gold_verdicts = list(gold_by_segment.values())
        targets: dict[str, Sequence[bool | None]] = {UNSAFE: [gold.unsafe for gold in gold_verdicts]}
        for category in sorted({category for gold in gold_verdicts for category in gold.categories}):
            targets[category] = [category in gold.categories if gold.categories else None for gold in gold_verdicts]
        texts = [segment.content for segment in gold_by_segment]
        fit_linear_classifier(self.folder, texts, targets, _NGRAM_RANGE, self.recipe.strength, balanced=True)

    @cached_property
    def _classifier(self) -> LinearClassifier:
        return LinearClassifier(self.folder)

    def parameters(self) -> int:
        return self._classifier.parameter_count

    def split_text(self, text: str) -> list[str]:
        return [text] if self.keeps_stored_prediction(text) else super().split_text(text)

    def _assess_texts(self, texts: list[str]) -> list[Assessment]:
        return build_assessments(self._classifier.predict_probabilities(texts), self._classifier.labels[1:])

    def assess(self, inputs: Sequence[Input]) -> list[Assessment]:
        return assess_by_segment(inputs, self._assess_texts, self.split_text)
