"""Stage 1: classify the groups that a post attacks, with a multi-hot head or with generated labels."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from benchmarks.toxicn.records import Answer
from harness.config.engine import EngineSettings
from harness.config.training import ClassifierSettings, SftSettings
from harness.engines.contract import Chat, LabelRequest, Usage, build_chat, open_engine
from harness.system import Training
from harness.training.demonstrations import Demonstration
from harness.training.stages import ModelSource, sft_stage, tuning_stage
from harness.util.arrays import Floats
from systems.dca_sft_rl.clues import ClueBuilder, Labels, format_labels
from systems.dca_sft_rl.recipe import ClassificationSettings

LabelledTexts = Sequence[tuple[str, Labels]]

DECISION_THRESHOLD = 0.5


def encode_multi_hot(labels: Labels, groups: Sequence[str]) -> list[bool]:
    """Return a flag for each of `groups`, then a flag for non-hate."""
    return [*(group in labels for group in groups), not labels]


def decode_labels(probabilities: Floats, groups: Sequence[str]) -> Labels:
    """Return no group if non-hate is the argmax, else the argmax and every group that reaches the threshold."""
    best_index = int(probabilities.argmax())
    if best_index == len(groups):
        return frozenset()
    return frozenset(
        group for index, group in enumerate(groups) if index == best_index or probabilities[index] >= DECISION_THRESHOLD
    )


class ClassifierTrainer:
    """Trains the classifier, and builds its inputs for both training and inference."""

    def __init__(
        self,
        settings: ClassificationSettings,
        clue_builder: ClueBuilder | None,
        load_prompt: Callable[[str], str],
        label_sets: Sequence[Labels],
        groups: Sequence[str],
    ) -> None:
        self.settings = settings
        self.label_sets = label_sets
        self.groups = groups
        self._clue_builder = clue_builder if settings.clues else None
        self._system_prompt = load_prompt("system")
        self._template = load_prompt("classify")

    def build_chat(self, text: str) -> Chat:
        clue = self._clue_builder.build_classifier_clue(text) + "\n" if self._clue_builder else ""
        return build_chat(self._system_prompt, self._template, text, clue=clue)

    def format_answer(self, labels: Labels) -> str:
        return format_labels(labels, self.groups) + "\n"

    def build_input_text(self, text: str) -> str:
        """Return the user message. It ends with the post, so truncation cuts only the post."""
        return self.build_chat(text)[-1].content

    def train(
        self,
        training: Training[Answer],
        stage_name: str,
        base: ModelSource,
        examples: LabelledTexts,
        settings: ClassifierSettings,
        seed: int,
    ) -> Path:
        """Fine-tune `base` on `examples` as a cached stage, and return the model's directory."""
        if self.settings.labels == "text":
            demonstrations = [
                Demonstration(self.build_chat(text), self.format_answer(labels)) for text, labels in examples
            ]
            common_settings = settings.model_dump(exclude={"max_tokens", "layers"})
            sft_settings = SftSettings(**common_settings, max_prompt_tokens=settings.max_tokens)
            return sft_stage(training, stage_name, base, demonstrations, sft_settings, seed)
        texts = [self.build_input_text(text) for text, _ in examples]
        targets = [encode_multi_hot(labels, self.groups) for _, labels in examples]
        function = "harness.training.classifier:train_classifier"
        return tuning_stage(training, stage_name, function, base, settings, texts=texts, targets=targets, seed=seed)


class GroupClassifier:
    """A trained classifier, either multi-hot or generative."""

    def __init__(
        self, trainer: ClassifierTrainer, model_directory: Path, engine_settings: EngineSettings, usage: Usage
    ) -> None:
        self.groups = trainer.groups
        self._trainer = trainer
        self._model_directory = model_directory
        self._engine_settings = engine_settings
        self._usage = usage
        self._is_generative = trainer.settings.labels == "text"

    @cached_property
    def backend(self) -> Any:
        if self._is_generative:
            # The recipe's engine serves the extractor, and Monte Carlo dropout needs this model in this process.
            local_settings = self._engine_settings.model_copy(update={"name": "transformers", "server": None})
            return open_engine(local_settings, str(self._model_directory), self._usage)
        from harness.models.classifier import Classifier

        return Classifier(self._model_directory, self._engine_settings.dtype)

    def predict_probabilities(self, texts: Sequence[str]) -> Floats:
        """Return a row per text, with the columns of `encode_multi_hot`."""
        trainer = self._trainer
        if not self._is_generative:
            return np.asarray(self.backend.predict_probabilities([trainer.build_input_text(text) for text in texts]))
        answers = tuple(map(trainer.format_answer, trainer.label_sets))
        results = self.backend.score_labels([LabelRequest(trainer.build_chat(text), answers) for text in texts])
        label_set_probabilities = softmax([scores.log_probabilities for scores in results], axis=1)
        return np.asarray(
            label_set_probabilities
            @ np.array([encode_multi_hot(labels, trainer.groups) for labels in trainer.label_sets])
        )

    def is_truncated(self, text: str) -> bool:
        return not self._is_generative and self.backend.is_truncated(self._trainer.build_input_text(text))
