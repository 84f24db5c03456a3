"""An example of a system in a separate package."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from benchmarks.safety.guard import Assessment, Guard, GuardRecipe
from benchmarks.safety.records import Verdict
from benchmarks.safety.segment_guard import assess_by_segment
from harness.records import Example, Input
from harness.system import Training


class WordRecipe(GuardRecipe):
    stem: int = 5
    """The number of leading characters that form a word's stem."""


class WordGuard(Guard[WordRecipe]):
    """Scores each segment of a text by the mean P(unsafe) of its three most unsafe word stems."""

    recipe_type = WordRecipe

    def _extract_stems(self, text: str) -> set[str]:
        return {word[: self.recipe.stem] for word in re.findall(r"\w+", text.lower())}

    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        unsafe_examples = [example for example in examples if example.gold.unsafe]
        counts = Counter(stem for example in examples for stem in self._extract_stems(example.input.text))
        unsafe_counts = Counter(stem for example in unsafe_examples for stem in self._extract_stems(example.input.text))
        probabilities = {stem: (unsafe_counts[stem] + 1) / (count + 2) for stem, count in sorted(counts.items())}
        (self.folder / "words.json").write_text(json.dumps(probabilities))

    def _assess_texts(self, texts: list[str]) -> list[Assessment]:
        probabilities = json.loads((self.folder / "words.json").read_text())
        assessments = []
        for text in texts:
            top_probabilities = sorted(probabilities.get(stem, 0.5) for stem in self._extract_stems(text))[-3:] or [0.5]
            assessments.append(Assessment(sum(top_probabilities) / len(top_probabilities)))
        return assessments

    def assess(self, inputs: Sequence[Input]) -> list[Assessment]:
        return assess_by_segment(inputs, self._assess_texts)
