"""The settings of the DCA system."""

from typing import Literal, Self

from pydantic import Field, model_validator

from benchmarks.toxicn.modeling.system import QuadrupleRecipe
from harness.config.base import Settings
from harness.config.engine import EngineSettings
from harness.config.recipe import StageSpec
from harness.config.training import ClassifierSettings, RlSettings, SftSettings

# The stage directories of a trained system are named after these.
CLASSIFIER_STAGE = "classifier"
PSEUDO_LABELS_STAGE = "pseudo_labels"
REASONING_STAGE = "reasoning"
EXTRACTOR_SFT_STAGE = "extractor_sft"
EXTRACTOR_RL_STAGE = "extractor_rl"


class ClassificationSettings(Settings):
    model: str
    labels: Literal["multi_hot", "text"] = "multi_hot"
    clues: bool = True
    training: ClassifierSettings

    @model_validator(mode="after")
    def _validate_layers(self) -> Self:
        if self.labels == "text" and self.training.layers:
            raise ValueError(
                f"labels=text requires all of the model's layers, but training.layers={self.training.layers}. "
                "Set training.layers to null"
            )
        return self


class PseudoLabelSettings(Settings):
    rounds: int = Field(1, ge=1)
    max_posts: int | None = Field(None, ge=1)
    dropout: float = Field(0.1, gt=0, lt=1)
    passes: int = Field(5, ge=1)
    max_shift: float = Field(0.15, gt=0)
    """The maximum absolute change that dropout may cause in any of a post's probabilities."""
    learning_rate: float = Field(gt=0)
    epochs: float = Field(1, gt=0)
    warmup_ratio: float = Field(0.02, ge=0, lt=1)

    def derive_training_settings(self, base_settings: ClassifierSettings) -> ClassifierSettings:
        """Return stage 1's `base_settings` with this stage's learning rate, epochs and warmup ratio."""
        return base_settings.model_copy(update=self.model_dump(include={"learning_rate", "epochs", "warmup_ratio"}))


class TeacherSettings(Settings):
    model: str
    engine: EngineSettings = EngineSettings()
    attempts: int = Field(3, ge=1)
    temperature: float = Field(0.7, ge=0)
    max_new_tokens: int = Field(384, ge=1)


class ExtractionSettings(Settings):
    model: str
    clues: bool = True
    sft: SftSettings


class SamplingSettings(Settings):
    samples: int = Field(ge=2)
    temperature: float = Field(0.8, gt=0)


class DcaRecipe(QuadrupleRecipe):
    inference_keys = ("constrained", "sampling", "max_new_tokens", "engine")

    prompts: Literal["full", "short"] = "full"
    slang_meanings: bool = False
    classifier: ClassificationSettings | None = None
    pseudo_labels: PseudoLabelSettings | None = None
    extractor: ExtractionSettings | None = None
    teacher: TeacherSettings | None = None
    rl: RlSettings | None = None
    constrained: bool = False
    sampling: SamplingSettings | None = None
    """Replaces greedy decoding with minimum-Bayes-risk decoding over several samples."""
    max_new_tokens: int = Field(768, ge=1)
    engine: EngineSettings = EngineSettings()

    @model_validator(mode="after")
    def _require_classifier_or_extractor(self) -> Self:
        if not self.classifier and not self.extractor:
            raise ValueError("classifier and extractor are both null. Set at least one of them")
        return self

    def list_unused_keys(self) -> dict[str, str]:
        reasons = {}
        if not self.classifier:
            reasons["pseudo_labels"] = "classifier is null"
        if self.teacher:
            reasons["constrained"] = "teacher is set, and a rationale is free text"
        if not self.extractor:
            extractor_keys = ("teacher", "rl", "constrained", "sampling", "max_new_tokens")
            reasons |= dict.fromkeys(extractor_keys, "extractor is null")
        if not any(stage and stage.clues for stage in (self.classifier, self.extractor)):
            reasons["slang_meanings"] = "no stage has clues"
        return {key: reason for key, reason in reasons.items() if getattr(self, key)}

    def stages(self) -> list[StageSpec]:
        stages = []
        if classifier := self.classifier:
            stages.append(StageSpec(CLASSIFIER_STAGE, classifier.model, classifier.training))
            if pseudo_labels := self.pseudo_labels:
                round_settings = pseudo_labels.derive_training_settings(classifier.training)
                stages += [StageSpec(PSEUDO_LABELS_STAGE, classifier.model, round_settings)] * pseudo_labels.rounds
        if extractor := self.extractor:
            if self.teacher:
                stages += self.teacher.engine.list_stages(REASONING_STAGE, self.teacher.model)
            stages.append(StageSpec(EXTRACTOR_SFT_STAGE, extractor.model, extractor.sft))
            if self.rl:
                stages.append(StageSpec(EXTRACTOR_RL_STAGE, extractor.model, self.rl))
        return stages
