"""Predicts one quadruple per post: a classified group, a target from the training set, and the clause after it."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from pydantic import Field

from benchmarks.toxicn.modeling.language import find_word_spans
from benchmarks.toxicn.modeling.system import QuadrupleRecipe, QuadrupleSystem
from benchmarks.toxicn.records import NULL, Answer, Quad, format_line
from harness.models.linear import LinearClassifier, fit_linear_classifier
from harness.records import Input, Prediction
from harness.system import DataFile, Training
from harness.util.files import read_json, write_json

_TARGETS_FILE = "targets.json"
_MAX_TARGET_LENGTH = 8
"""In characters for Chinese, and in words otherwise."""
_SMOOTHING_COUNT = 3
_CHINESE_CLAUSE = re.compile(r"[^，。！？,!?；;|\[\]\s]{2,}")
_SPACED_CLAUSE = re.compile(r"\w[^，。！？,.!?；;|\[\]\r\n]*[^，。！？,.!?；;|\[\]\s]")


class TfidfQuadruplesRecipe(QuadrupleRecipe):
    strength: float = Field(10, gt=0)
    """The inverse regularisation strength, scikit-learn's `C`."""


class TfidfQuadruples(QuadrupleSystem[TfidfQuadruplesRecipe]):
    """Character n-grams for the group, and targets remembered from training."""

    recipe_type = TfidfQuadruplesRecipe
    chunk_size = 2048

    def _index_substrings(self, text: str) -> dict[str, int]:
        """Map each candidate target in `text` to the end offset of its first occurrence."""
        units = [(index, index + 1) for index in range(len(text))] if self.is_chinese else find_word_spans(text)
        end_by_substring: dict[str, int] = {}
        for index, (start, _) in enumerate(units):
            for _, end in units[index : index + _MAX_TARGET_LENGTH]:
                end_by_substring.setdefault(text[start:end], end)
        return end_by_substring

    def train(self, training: Training[Answer]) -> None:
        posts = self.load_training_posts(training)
        first_groups = [post.quads[0].group for post in posts]
        labels = {group: [group == first_group for first_group in first_groups] for group in sorted(set(first_groups))}
        fit_linear_classifier(
            self.folder, [post.text for post in posts], labels, self.ngram_range, self.recipe.strength
        )
        target_counts = Counter(
            target for post in posts for target in {quad.target for quad in post.quads} if target in post.text
        )
        occurrence_counts = Counter(
            substring for post in posts for substring in self._index_substrings(post.text) if substring in target_counts
        )
        # The smoothed probability that a substring is a target, given that it occurs in the post.
        target_probabilities = {
            target: target_counts[target] / (occurrence_counts[target] + _SMOOTHING_COUNT)
            for target in sorted(occurrence_counts)
        }
        write_json(self.folder / _TARGETS_FILE, target_probabilities)

    @cached_property
    def _model(self) -> tuple[LinearClassifier, dict[str, float]]:
        return LinearClassifier(self.folder), read_json(self.folder / _TARGETS_FILE)

    def classify_files(self) -> dict[str, DataFile | None]:
        return super().classify_files() | {_TARGETS_FILE: DataFile("the targets of the training posts")}

    def parameters(self) -> int:
        classifier, target_probabilities = self._model
        return classifier.parameter_count + len(target_probabilities)

    def predict(self, inputs: Sequence[Input]) -> list[Prediction[Answer]]:
        classifier, target_probabilities = self._model
        group_indices = classifier.predict_probabilities([item.text for item in inputs]).argmax(axis=1)
        clause_pattern = _CHINESE_CLAUSE if self.is_chinese else _SPACED_CLAUSE
        predictions = []
        for item, group_index in zip(inputs, group_indices, strict=True):
            end_by_substring = self._index_substrings(item.text)
            target = max(
                (substring for substring in end_by_substring if substring in target_probabilities),
                key=target_probabilities.__getitem__,
                default=NULL,
            )
            remainder = item.text[end_by_substring.get(target, len(item.text)) :]
            clauses = clause_pattern.findall(remainder) or clause_pattern.findall(item.text) or [NULL]
            quads = (Quad.from_group(target, clauses[0], classifier.labels[group_index]),)
            predictions.append(Prediction(item.id, Answer(quads), format_line(quads)))
        return predictions
