"""Estimates of the memory that a stage needs, from its model's configuration and without loading weights."""

from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from harness.config.hardware import Hardware
from harness.config.recipe import StageSpec
from harness.config.training import ClassifierSettings, EncoderSettings, RlSettings, SftSettings
from harness.models.hub import fetch_config_file
from harness.util.console import logger
from harness.util.files import parse_yaml, read_json, read_text

_KNOWN_DIMENSIONS_FILE = Path(__file__).parent / "shapes.yaml"
_BYTES_PER_GB = 2**30


class ModelDimensions(BaseModel):
    """The keys of a model's `config.json` that determine its size."""

    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    vocab_size: int
    num_key_value_heads: int | None = None
    head_dim: int | None = None
    tie_word_embeddings: bool = True
    hidden_act: str = "gelu"
    exact_parameter_count: int | None = None
    """The count from the meta device, if available. Not a key of `config.json`."""

    def _list_matrix_shapes(self) -> list[tuple[int, int]]:
        """List the attention and feed-forward matrices of a dense model, such as BERT, Llama or Qwen."""
        head_size = self.head_dim or self.hidden_size // self.num_attention_heads
        query_size = self.num_attention_heads * head_size
        key_size = (self.num_key_value_heads or self.num_attention_heads) * head_size
        feed_forward_sizes = [self.intermediate_size] * (3 if self.hidden_act == "silu" else 2)
        sizes = (query_size, query_size, key_size, key_size, *feed_forward_sizes)
        return [(self.hidden_size, size) for size in sizes] * self.num_hidden_layers

    @property
    def parameter_count(self) -> int:
        if self.exact_parameter_count is not None:
            return self.exact_parameter_count
        embedding_count = self.vocab_size * self.hidden_size * (1 if self.tie_word_embeddings else 2)
        return embedding_count + sum(rows * columns for rows, columns in self._list_matrix_shapes())

    def count_lora_parameters(self, rank: int) -> int:
        return rank * sum(rows + columns for rows, columns in self._list_matrix_shapes())


@cache
def _load_known_dimensions() -> Any:
    return parse_yaml(read_text(_KNOWN_DIMENSIONS_FILE), _KNOWN_DIMENSIONS_FILE)


def _count_parameters_exactly(stage: StageSpec, dimensions: ModelDimensions) -> int | None:
    """Count on the meta device. Return None if torch is not installed or transformers cannot build the model."""
    try:
        from harness.models.loading import count_parameters_on_meta_device

        return count_parameters_on_meta_device(
            fetch_config_file(stage.model),
            require_lm_head=isinstance(stage.settings, SftSettings | RlSettings),
            num_hidden_layers=dimensions.num_hidden_layers,
            intermediate_size=dimensions.intermediate_size,
        )
    except Exception as error:  # Each architecture's constructor raises different types, and an estimate is optional.
        logger.debug(f"Estimating the parameter count of {stage.model} as that of a dense model: {error}")
        return None


def get_model_dimensions(stage: StageSpec) -> ModelDimensions | None:
    """Return the dimensions of `stage.model` after pruning, or None if its `config.json` uses other keys.

    The models in `shapes.yaml` need neither the network nor torch. The parameters of any other model are counted on the
    meta device, because the dense formula is far too low for some, such as a mixture of experts.
    """
    known_dimensions = _load_known_dimensions().get(stage.model)
    try:
        dimensions = ModelDimensions.model_validate(known_dimensions or read_json(fetch_config_file(stage.model)))
    except (ValidationError, OSError, ValueError):
        return None
    settings = stage.settings
    if isinstance(settings, ClassifierSettings) and settings.layers:
        dimensions.num_hidden_layers = min(dimensions.num_hidden_layers, settings.layers)
    if isinstance(settings, SftSettings) and settings.pruning:
        dimensions.intermediate_size = min(dimensions.intermediate_size, settings.pruning.width)
        dimensions.num_hidden_layers = (settings.pruning.layers or "").count("+") or dimensions.num_hidden_layers
    if not known_dimensions:
        dimensions.exact_parameter_count = _count_parameters_exactly(stage, dimensions)
    return dimensions


def estimate_state_memory_gb(stage: StageSpec, dimensions: ModelDimensions, hardware: Hardware) -> tuple[float, float]:
    """Return the GB of weights, gradients and Adam state on each device, and offloaded to each node's main memory.

    This is a lower bound for any sequence length, so the memory check that rejects a recipe uses it.
    """
    parameter_count, settings = dimensions.parameter_count, stage.settings
    if settings is None:
        return 2 * parameter_count / stage.gpus / _BYTES_PER_GB, 0
    hardware = hardware if settings.supports_sharding else hardware.disable_sharding()
    trainable_count = dimensions.count_lora_parameters(settings.lora_rank) if settings.lora_rank else parameter_count
    if isinstance(settings, EncoderSettings):
        trainable_count -= dimensions.vocab_size * dimensions.hidden_size
    if not hardware.zero:
        return (4 * parameter_count + (16 if hardware.distributed else 12) * trainable_count) / _BYTES_PER_GB, 0
    # DeepSpeed holds bf16 weights and gradients, and three fp32 states. The full model is loaded before it is sharded.
    model_bytes = 2 * parameter_count
    sharded_bytes = 14 * trainable_count + (model_bytes if hardware.zero == 3 else 0)
    if hardware.offload:
        return model_bytes / _BYTES_PER_GB, sharded_bytes / hardware.nodes / _BYTES_PER_GB
    shard_bytes = sharded_bytes / hardware.devices
    device_bytes = max(model_bytes, shard_bytes) if hardware.zero == 3 else model_bytes + shard_bytes
    return device_bytes / _BYTES_PER_GB, 0


def estimate_activation_memory_gb(
    stage: StageSpec, dimensions: ModelDimensions, hardware: Hardware, sequence_length: int
) -> float:
    """Return the GB of bf16 activations for one micro-batch of examples with `sequence_length` tokens."""
    if (settings := stage.settings) is None:
        return 0
    micro_batch_size = hardware.get_batch_partition(settings)[0]
    layer_bytes = 2 * (10 * dimensions.hidden_size + 3 * dimensions.intermediate_size)
    stored_layer_bytes = 4 * dimensions.hidden_size if settings.gradient_checkpointing else layer_bytes
    token_bytes = dimensions.num_hidden_layers * stored_layer_bytes + layer_bytes
    # Logits are computed only for the answer, and three fp32 copies of them are held.
    if isinstance(settings, RlSettings):
        answer_length = settings.max_new_tokens
    else:
        answer_length = sequence_length // 4 if isinstance(settings, SftSettings) else 0
    logit_bytes = 12 * answer_length * dimensions.vocab_size
    return micro_batch_size * (sequence_length * token_bytes + logit_bytes) / _BYTES_PER_GB
