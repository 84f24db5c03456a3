"""The settings of the span encoder."""

from typing import Literal

from pydantic import Field

from benchmarks.toxicn.modeling.mbr_decoding import DEFAULT_MIN_GAIN
from benchmarks.toxicn.modeling.system import QuadrupleRecipe
from harness.config.base import Dtype, Settings
from harness.config.recipe import StageSpec
from harness.config.training import EncoderSettings

POST_LABELS_STAGE = "post_labels"
SPANS_STAGE = "spans"


class DecodingSettings(Settings):
    targets: int = Field(5, ge=1, le=32)
    """The number of candidate targets per window."""
    arguments: int = Field(32, ge=1, le=128)
    """The number of candidate arguments per target."""
    span_temperature: float = Field(1, gt=0)
    group_temperature: float = Field(1, gt=0)
    ngram_weight: float = Field(0.5, ge=0, le=10)
    """The exponent of the n-gram classifier's group probabilities. The encoder's exponent is 1."""
    least_gain: float = Field(DEFAULT_MIN_GAIN, ge=0, le=1)
    """The expected gain that each quadruple after the first must exceed."""


class SpanRecipe(QuadrupleRecipe):
    inference_keys = ("decoding", "dtype")

    model: str
    training: EncoderSettings
    members: int = Field(1, ge=1)
    """The ensemble size. Members are trained from different seeds, and their probabilities are averaged."""
    lexicon: bool = True
    """Whether the terms of ToxiCN's lexicon are input features, where it applies to the training posts."""
    post_labels: Literal["none", "ngrams", "all"] = "ngrams"
    """Which models train on ToxiCN's auxiliary posts, which have groups but no spans.

    With `all`, the encoder trains on them for one epoch before it trains on spans.
    """
    decoding: DecodingSettings = DecodingSettings()
    dtype: Dtype = "auto"

    def stages(self) -> list[StageSpec]:
        member_stages = []
        if self.post_labels == "all":
            member_stages.append(
                StageSpec(POST_LABELS_STAGE, self.model, self.training.model_copy(update={"epochs": 1}))
            )
        member_stages.append(StageSpec(SPANS_STAGE, self.model, self.training))
        return member_stages * self.members
