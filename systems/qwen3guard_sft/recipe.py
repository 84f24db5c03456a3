"""The settings of the Qwen3Guard system."""

from typing import Literal

from pydantic import Field, model_validator

from benchmarks.safety.generative.guard import GenerativeGuardRecipe
from harness.config.recipe import StageSpec
from harness.config.training import SftSettings

SFT_STAGE_NAME = "sft"


class Qwen3GuardRecipe(GenerativeGuardRecipe):
    format: Literal["instruction", "short", "native"] = "instruction"
    """The prompt: category names and descriptions, category names only, or Qwen3Guard's chat template."""
    sft: SftSettings | None = None
    controversial: Literal["strict", "loose"] = "strict"
    """`strict` counts the verdict Controversial as unsafe, and `loose` counts it as safe."""
    native_categories: dict[str, str] = Field(default_factory=dict)
    """Maps Qwen3Guard's category names to those of the task's taxonomy."""
    by_sentence: bool = False
    """Whether to train on segments and judge only segments, never a whole text. This suits small models."""

    @model_validator(mode="after")
    def _reject_conflicting_keys(self) -> "Qwen3GuardRecipe":
        if self.sft and self.format == "native":
            raise ValueError("format=native is only for untuned models: set sft to null, or format to instruction")
        if self.by_sentence and not self.judge_segments:
            raise ValueError("by_sentence=true judges only segments: set judge_segments=true, or by_sentence=false")
        return self

    @property
    def needs_training(self) -> bool:
        return self.sft is not None

    def stages(self) -> list[StageSpec]:
        if self.sft:
            return [StageSpec(SFT_STAGE_NAME, self.model, self.sft)]
        return self.engine.list_stages("prediction", self.model)

    def list_inference_models(self) -> list[str]:
        return [] if self.sft else self.engine.list_local_models(self.model)
