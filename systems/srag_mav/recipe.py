"""The settings of SRAG-MAV."""

from typing import Literal

from pydantic import Field

from benchmarks.toxicn.modeling.system import QuadrupleRecipe
from harness.config.base import Settings
from harness.config.engine import EngineSettings
from harness.config.recipe import StageSpec
from harness.config.training import SftSettings

INDEX_STAGE = "index"
SFT_STAGE = "sft"
SECOND_ROUND_STAGE = "second_round"
PREDICTION_STAGE = "prediction"


class RetrievalSettings(Settings):
    model: str
    max_example_characters: int | None = Field(None, ge=1)
    """Longer posts are not used as few-shot examples."""
    show_posts: bool = True
    """If False, a few-shot example consists only of its labelled pairs, and is the same in both stages."""
    training_exploration: float = Field(0.3, ge=0, le=1)
    """The epsilon of epsilon-greedy retrieval in training."""


class FewShotSettings(Settings):
    k: int = Field(10, ge=1)
    exploration: float = Field(0.3, ge=0, le=1)
    """The epsilon of epsilon-greedy retrieval in prediction."""


class SecondRoundSettings(Settings):
    """A second fine-tuning that starts from the first round's model and restarts the learning-rate schedule."""

    learning_rate: float = Field(gt=0)
    group_weight: int = Field(1, ge=1)
    """The loss weight of stage two, whose answer has one or two tokens against about twenty in stage one."""


class VotingSettings(Settings):
    threshold: int = Field(ge=1)
    temperature: float = Field(ge=0)
    unit: Literal["answer", "pair", "expected"] = "answer"
    """`expected` stops as `pair` does, then selects pairs by minimum-Bayes-risk decoding over the samples."""
    cap: int = Field(10, ge=1)
    """A vote ends after at most `cap * threshold` samples, and the candidate with the most votes wins."""


class SragRecipe(QuadrupleRecipe):
    inference_keys = ("examples", "voting", "constrained", "max_new_tokens", "engine")

    model: str
    two_stage: bool = True
    prompts: Literal["full", "short"] = "full"
    sft: SftSettings | None = None
    second_round: SecondRoundSettings | None = None
    retrieval: RetrievalSettings | None = None
    examples: FewShotSettings = FewShotSettings()
    voting: VotingSettings | None = None
    constrained: bool = False
    max_new_tokens: int = Field(256, ge=1)
    engine: EngineSettings = EngineSettings()

    @property
    def example_count(self) -> int:
        """The number of examples to retrieve. A tuned model takes one per prompt, and needs a vote to use more."""
        return 1 if self.sft and not self.voting else self.examples.k

    def list_unused_keys(self) -> dict[str, str]:
        reasons = {}
        if not self.retrieval:
            reasons["examples"] = "retrieval is null"
        elif self.example_count != self.examples.k:
            reasons["examples.k"] = "a tuned model takes one example per prompt, and voting=null sends one prompt"
        if not self.sft:
            reasons["retrieval.training_exploration"] = "sft is null"
        if self.second_round and not self.sft:
            reasons["second_round"] = "sft is null"
        if not self.two_stage:
            reasons["second_round.group_weight"] = "two_stage is false"
        return reasons

    def stages(self) -> list[StageSpec]:
        stages = [StageSpec(INDEX_STAGE, self.retrieval.model)] if self.retrieval else []
        if not self.sft:
            return [*stages, *self.engine.list_stages(PREDICTION_STAGE, self.model)]
        stages.append(StageSpec(SFT_STAGE, self.model, self.sft))
        if self.second_round:
            stages.append(StageSpec(SECOND_ROUND_STAGE, self.model, self.sft))
        return stages

    def list_inference_models(self) -> list[str]:
        return [
            *([] if self.sft else self.engine.list_local_models(self.model)),
            *([self.retrieval.model] if self.retrieval else []),
        ]
