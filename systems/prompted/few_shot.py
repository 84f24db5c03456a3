"""The selection of few-shot examples: a fixed sample, or an input's nearest neighbours by character n-grams."""

import random
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, zip_longest
from typing import Any, Literal

import numpy as np
from pydantic import Field, model_validator

from harness.config.base import Settings
from harness.errors import InputError

FewShotExample = tuple[str, str]
"""A text and its expected answer."""


class FewShotSettings(Settings):
    k: int = Field(0, ge=0)
    """The number of examples in each prompt. `few_shot: N` is short for `few_shot: {k: N}`."""
    selection: Literal["fixed", "retrieved"] = "fixed"
    max_characters: int = Field(300, ge=1)
    """A longer text is not used as an example."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, values: Any) -> Any:
        return {"k": values} if isinstance(values, int) else values

    @model_validator(mode="after")
    def _require_examples_for_retrieval(self) -> "FewShotSettings":
        if self.selection == "retrieved" and not self.k:
            raise ValueError("selection=retrieved needs examples, and k=0. Add --set few_shot.k=4")
        return self


def select_pool_indices(
    texts: Sequence[str], classes: Sequence[object], settings: FewShotSettings, seed: int
) -> list[int]:
    """Return the indices of the `texts` that prompts can show. A fixed sample takes each of `classes` in turn."""
    indices = [index for index, text in enumerate(texts) if len(text) <= settings.max_characters]
    if len(indices) < settings.k:
        raise InputError(
            f"few_shot.k={settings.k}, but only {len(indices):,} of the {len(texts):,} training examples have at most "
            f"few_shot.max_characters={settings.max_characters} characters. Change either key, or use --train-on."
        )
    if settings.selection == "retrieved":
        return indices
    random.Random(seed).shuffle(indices)
    indices_by_class: dict[object, list[int]] = {}
    for index in indices:
        indices_by_class.setdefault(classes[index], []).append(index)
    interleaved_indices = chain.from_iterable(zip_longest(*indices_by_class.values()))
    return [index for index in interleaved_indices if index is not None][: settings.k]


class ExamplePool:
    """Supplies the few-shot examples of each prompt."""

    def __init__(self, examples: Sequence[FewShotExample], settings: FewShotSettings) -> None:
        self._examples, self._settings = examples, settings

    @cached_property
    def _index(self) -> tuple[Any, Any]:
        from sklearn.feature_extraction.text import TfidfVectorizer

        vectorizer = TfidfVectorizer(analyzer="char", ngram_range=(1, 3), sublinear_tf=True, dtype=np.float32)
        return vectorizer, vectorizer.fit_transform([text for text, _ in self._examples]).T.tocsr()

    def select_examples(self, text: str) -> list[FewShotExample]:
        """Return the examples for `text`, the most similar one last. `text` is never its own example."""
        if self._settings.selection == "fixed":
            return [example for example in self._examples if example[0] != text]
        vectorizer, vectors = self._index
        similarities = (vectorizer.transform([text]) @ vectors).toarray()[0]
        selected = []
        for index in np.argsort(-similarities, kind="stable"):
            if self._examples[index][0] != text:
                selected.append(self._examples[index])
            if len(selected) == self._settings.k:
                break
        return selected[::-1]
