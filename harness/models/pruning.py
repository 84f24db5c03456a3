"""Structured pruning of a language model for one narrow task, so that it can be fine-tuned on any CPU.

Most weights of a small English model encode English, which Chinese and Russian text does not use.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from harness.errors import InputError

_RIDGE_COEFFICIENT = 1e-3


def _get_decoder_layers(model: Any) -> Any:
    """Return the layers of a Llama-style model, such as Llama, Qwen2 or Qwen3: `layers`, each with a gated `mlp`."""
    blocks = getattr(model.base_model, "layers", [])
    if not blocks or not all(hasattr(getattr(block, "mlp", None), "gate_proj") for block in blocks):
        raise InputError(
            f"{model.name_or_path} cannot be pruned: it has no Llama-style layers with mlp.gate_proj. "
            "Set the recipe's sft.pruning to null."
        )
    return blocks


def drop_layers(model: Any, layer_mask: str) -> None:
    """Keep the layers whose character in `layer_mask` is +."""
    blocks = _get_decoder_layers(model)
    if len(layer_mask) != len(blocks):
        raise InputError(
            f"sft.pruning.layers={layer_mask!r} describes {len(layer_mask)} layers, but {model.name_or_path} has "
            f"{len(blocks)}. To train the unpruned model, set the recipe's sft.pruning to null."
        )
    kept_indices = [index for index, flag in enumerate(layer_mask) if flag == "+"]
    model.base_model.layers = torch.nn.ModuleList(blocks[index] for index in kept_indices)
    for index, block in enumerate(model.base_model.layers):
        block.self_attn.layer_idx = index
    _update_layer_config(model.config, kept_indices)


def get_layer_stack(model: Any, recipe_key: str) -> torch.nn.ModuleList:
    """Return the first `ModuleList` with `num_hidden_layers` entries. `recipe_key` names the setting in the error."""
    for module in model.modules():
        if isinstance(module, torch.nn.ModuleList) and len(module) == model.config.num_hidden_layers:
            return module
    raise InputError(
        f"{model.name_or_path} has no list of {model.config.num_hidden_layers} separate layers. "
        f"Set the recipe's {recipe_key} to null."
    )


def keep_first_layers(model: Any, count: int | None) -> None:
    if count is not None and count < model.config.num_hidden_layers:
        del get_layer_stack(model, "layers")[count:]
        _update_layer_config(model.config, range(count))


def _update_layer_config(config: Any, kept_indices: Sequence[int]) -> None:
    config.num_hidden_layers = len(kept_indices)
    if layer_types := getattr(config, "layer_types", None):
        config.layer_types = [layer_types[index] for index in kept_indices]


def _select_neurons_greedily(gram: torch.Tensor, output_weights: torch.Tensor, count: int) -> torch.Tensor:
    """Select `count` neurons by greedy forward selection: each explains the most residual variance of the output."""
    residual_covariance, residual_variance = gram @ output_weights.T, gram.diagonal().clone()
    ridge = _RIDGE_COEFFICIENT * residual_variance.median() + 1e-12
    directions = gram.new_zeros(count, len(gram))
    is_selected = torch.zeros(len(gram), dtype=torch.bool, device=gram.device)
    for step in range(count):
        gain = torch.linalg.vector_norm(residual_covariance, dim=1) ** 2 / (residual_variance.clamp(min=0) + ridge)
        best_index = gain.masked_fill(is_selected, -1).argmax()
        scale = (residual_variance[best_index].clamp(min=0) + ridge).sqrt()
        directions[step] = (gram[best_index] - directions[:step, best_index] @ directions[:step]) / scale
        residual_covariance.addr_(directions[step], residual_covariance[best_index] / scale, alpha=-1)
        residual_variance -= directions[step] ** 2
        is_selected[best_index] = True
    return is_selected.nonzero()[:, 0]


def _set_weight(layer: Any, weight: torch.Tensor) -> None:
    layer.weight = torch.nn.Parameter(weight.to(layer.weight.dtype).contiguous())
    layer.out_features, layer.in_features = weight.shape


@torch.no_grad()
def prune_mlp_width(model: Any, width: int, calibration_sequences: Iterable[list[int]]) -> None:
    """Keep `width` neurons per feed-forward block, and refit `down_proj` to the original output by ridge regression."""
    blocks = [block.mlp for block in _get_decoder_layers(model)]
    if width >= model.config.intermediate_size:
        return
    recorded_activations: list[list[torch.Tensor]] = [[] for _ in blocks]

    def record_activations(block_activations: list[torch.Tensor], _: Any, inputs: tuple[torch.Tensor]) -> None:
        block_activations.append(inputs[0][0])

    with ExitStack() as hooks:
        for block, block_activations in zip(blocks, recorded_activations, strict=True):
            hooks.enter_context(
                block.down_proj.register_forward_pre_hook(partial(record_activations, block_activations))
            )
        for token_ids in calibration_sequences:
            model.base_model(input_ids=torch.tensor([token_ids], device=model.device), use_cache=False)
    for block in blocks:
        activations = torch.cat(recorded_activations.pop(0))
        # Clip the norms: a first token's activations are thousands of times larger, and would dominate the fit.
        norms = activations.norm(dim=1, keepdim=True)
        activations = activations / (norms / (4 * norms.median())).clamp(min=1)
        gram, output_weights = activations.T @ activations, block.down_proj.weight
        kept_indices = _select_neurons_greedily(gram, output_weights, width)
        ridge = _RIDGE_COEFFICIENT * gram.diagonal().median() * torch.eye(width, device=gram.device)
        right_hand_side = gram[kept_indices] @ output_weights.T + ridge @ output_weights.T[kept_indices]
        regularized_gram = gram[kept_indices][:, kept_indices] + ridge
        _set_weight(block.down_proj, torch.linalg.solve(regularized_gram.double(), right_hand_side.double()).T)
        _set_weight(block.gate_proj, block.gate_proj.weight[kept_indices])
        _set_weight(block.up_proj, block.up_proj.weight[kept_indices])
    model.config.intermediate_size = width


@torch.no_grad()
def drop_unused_tokens(model: Any, tokenizer: Any, used_token_ids: set[int]) -> Any:
    """Prune the vocabulary to `used_token_ids`, their BPE merge components, single bytes and the added tokens.

    Return the new tokenizer, which segments the training text as before and can still encode any other text.
    """
    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    if spec["model"]["type"] != "BPE" or spec["model"]["byte_fallback"]:
        raise InputError(
            f"the vocabulary of {tokenizer.name_or_path} cannot be pruned: its tokenizer is not byte-level BPE. "
            "Set the recipe's sft.pruning to null."
        )
    vocabulary, added_tokens = spec["model"]["vocab"], spec["added_tokens"]
    kept_tokens = {token for token, token_id in vocabulary.items() if token_id in used_token_ids or len(token) == 1}
    kept_tokens |= {token["content"] for token in added_tokens}
    for first, second in sorted(spec["model"]["merges"], key=lambda merge: -len("".join(merge))):
        if first + second in kept_tokens:
            kept_tokens |= {first, second}
    kept_indices = sorted(
        {vocabulary[token] for token in kept_tokens & vocabulary.keys()} | {token["id"] for token in added_tokens}
    )
    new_ids = {old_id: new_id for new_id, old_id in enumerate(kept_indices)}
    spec["model"]["vocab"] = {token: new_ids[old_id] for token, old_id in vocabulary.items() if old_id in new_ids}
    spec["model"]["merges"] = [merge for merge in spec["model"]["merges"] if {*merge, "".join(merge)} <= kept_tokens]
    spec["added_tokens"] = [{**token, "id": new_ids[token["id"]]} for token in added_tokens]
    spec["post_processor"] = None
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    for embedding_matrix in {id(layer.weight): layer.weight for layer in layers}.values():
        embedding_matrix[: len(kept_indices)] = embedding_matrix[kept_indices]
    model.resize_token_embeddings(len(kept_indices))
    pruned_tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(spec)),
        chat_template=tokenizer.chat_template,
        **{name: getattr(tokenizer, name) for name in ("bos_token", "eos_token", "pad_token")},
    )
    for config in (model.config, model.generation_config):
        for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
            setattr(config, name, getattr(pruned_tokenizer, name))
    model.get_input_embeddings().padding_idx = pruned_tokenizer.pad_token_id
    return pruned_tokenizer
