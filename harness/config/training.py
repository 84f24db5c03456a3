"""The training settings of a recipe."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer, model_validator

from harness.config.base import Settings
from harness.util.canonical import IDENTITY_CONTEXT


class TrainingSettings(Settings):
    supports_sharding: ClassVar[bool] = True
    """Whether DeepSpeed may shard the model. If not, the model is replicated on each device."""

    learning_rate: float = Field(gt=0)
    epochs: float = Field(1, gt=0)
    batch_size: int = Field(16, ge=1)
    """Examples per optimiser step."""
    micro_batch_size: int | None = Field(None, ge=1)
    """Examples per forward pass. Defaults to `batch_size`."""
    schedule: Literal["cosine", "linear", "constant_with_warmup"] = "cosine"
    warmup_ratio: float = Field(0.03, ge=0, lt=1)
    weight_decay: float = Field(0, ge=0)
    precision: Literal["auto", "float32"] = "auto"
    gradient_checkpointing: bool = False
    lora_rank: int = Field(0, ge=0)
    """0 disables LoRA and trains all weights."""
    dev_loss_steps: int | None = Field(None, ge=1)
    """The interval, in optimiser steps, at which the loss on the dev split is logged. It changes no weight."""
    report_to: Literal["tensorboard", "wandb"] | None = None
    """The tracker that receives the trainer's log. It is in no identity or cache key."""

    @model_serializer(mode="wrap")
    def _omit_logging_keys(self, serialize: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        """Omit the logging keys that are unset, so that the stored settings equal those of runs without these keys."""
        values = serialize(self)
        if self.dev_loss_steps is None:
            values.pop("dev_loss_steps", None)
        if self.report_to is None or info.context == IDENTITY_CONTEXT:
            values.pop("report_to", None)
        return values

    @model_validator(mode="after")
    def _validate_micro_batch_size(self) -> "TrainingSettings":
        if self.batch_size % (self.micro_batch_size or self.batch_size):
            raise ValueError(
                f"batch_size={self.batch_size} must be a multiple of micro_batch_size={self.micro_batch_size}"
            )
        return self

    def count_steps(self, example_count: int) -> int:
        return math.ceil(max(1, round(example_count * self.epochs)) / self.batch_size)

    def get_truncated_lengths(self, lengths: Sequence[int]) -> list[int]:
        """Return the token counts of the examples that training uses, after truncation."""
        return list(lengths)


class PruningSettings(Settings):
    """Structured pruning before fine-tuning. Tokens that do not occur in the training text are always removed."""

    layers: str | None = Field(None, pattern=r"^[+-]*\+[+-]*$")
    """A mask with one character per layer, from the first layer: + keeps it and - drops it."""
    width: int = Field(ge=1)
    """The number of neurons that each feed-forward block keeps."""


class SftSettings(TrainingSettings):
    max_prompt_tokens: int = Field(1024, ge=8)
    new_tokens: int = Field(0, ge=0)
    """The maximum number of frequent substrings of the training text to add to the vocabulary."""
    new_token_length: int = Field(1, ge=1)
    embedding_learning_rate: float | None = Field(None, gt=0)
    chat_template: Literal["model", "chatml", "lines"] = "model"
    """The model's template, minimal ChatML, or one message per line without markup."""
    pruning: PruningSettings | None = None
    pack: bool = False
    """Whether to pack demonstrations with the same `source` into one example, computing their common prefix once."""

    @model_validator(mode="after")
    def _validate_new_tokens(self) -> "SftSettings":
        if self.new_tokens and self.lora_rank:
            raise ValueError(
                f"new_tokens={self.new_tokens} requires lora_rank=0, not {self.lora_rank}: LoRA freezes the embeddings"
            )
        return self


class ClassifierSettings(TrainingSettings):
    max_tokens: int = Field(512, ge=8)
    layers: int | None = Field(None, ge=1)
    """The number of backbone layers to keep, from the first layer. The cost is proportional to it."""

    def get_truncated_lengths(self, lengths: Sequence[int]) -> list[int]:
        return [min(length, self.max_tokens) for length in lengths]


class EncoderSettings(ClassifierSettings):
    """`max_tokens` is the window size: a longer text is split into overlapping windows."""

    supports_sharding = False

    tuned_layers: int | None = Field(None, ge=1)
    """The number of top layers to train. A frozen layer costs a third of the compute of a trained layer."""
    head_learning_rate: float = Field(1e-3, gt=0)
    layer_decay: float = Field(0.9, gt=0, le=1)
    """The ratio of each layer's learning rate to that of the layer above."""
    lora_rank: Literal[0] = 0


class RlSettings(TrainingSettings):
    """`batch_size` counts sampled answers, so it is a multiple of `group_size`."""

    group_size: int = Field(4, ge=2)
    iterations: int = Field(2, ge=2)
    """Updates per batch of rollouts. With a single update the probability ratio is 1, so `clip` has no effect."""
    clip: float = Field(0.2, gt=0)
    temperature: float = Field(1, gt=0)
    max_prompts: int | None = Field(None, ge=1)
    max_prompt_tokens: int = Field(1024, ge=8)
    max_new_tokens: int = Field(256, ge=1)

    @model_validator(mode="after")
    def _validate_group_size(self) -> "RlSettings":
        if self.batch_size % self.group_size:
            raise ValueError(f"batch_size={self.batch_size} must be a multiple of group_size={self.group_size}")
        return self

    def count_steps(self, example_count: int) -> int:
        prompt_count = min(example_count, self.max_prompts or example_count)
        return math.ceil(prompt_count * self.epochs * self.group_size / self.batch_size) * self.iterations

    def get_truncated_lengths(self, lengths: Sequence[int]) -> list[int]:
        return [min(length, self.max_prompt_tokens) + self.max_new_tokens for length in lengths[: self.max_prompts]]
