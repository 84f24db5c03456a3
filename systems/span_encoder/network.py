"""Heads for P(target), P(argument | target), P(group | both) and the quadruple count, over a shared encoding."""

from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from harness.models.encoder import EncoderWithHeads
from systems.span_encoder.features import LEXICON_FEATURE_COUNT

MAX_QUAD_COUNT = 4
"""The number of classes of the count head. Larger counts are clamped to it."""

_HEAD_WIDTH = 256
_BILINEAR_RANK = 32
_MAX_RELATIVE_DISTANCE = 12
_LENGTH_BUCKET_COUNT = 32
_DROPOUT = 0.1


class Encoding(NamedTuple):
    hidden_states: Tensor
    attention_mask: Tensor
    span_mask: Tensor
    """Of shape (window, first token, last token): True where the two tokens delimit a valid span."""


class _SpanScorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # These attribute names are keys in heads.safetensors.
        self.ends = nn.Sequential(
            nn.Linear(_HEAD_WIDTH, _HEAD_WIDTH), nn.GELU(), nn.Linear(_HEAD_WIDTH, 2 * (_BILINEAR_RANK + 1))
        )
        self.by_length = nn.Parameter(-torch.arange(_LENGTH_BUCKET_COUNT) / 4)

    def forward(self, hidden_states: Tensor, span_mask: Tensor) -> Tensor:
        """Return a logit per span, at the flat index `first * length + last`."""
        first, last = self.ends(hidden_states).float().chunk(2, dim=-1)
        positions = torch.arange(hidden_states.shape[1], device=hidden_states.device)
        logits = (first[..., 1:] @ last[..., 1:].mT).float() / _BILINEAR_RANK**0.5 + first[..., :1] + last[..., :1].mT
        logits = logits + self.by_length[(positions - positions[:, None]).clamp(0, _LENGTH_BUCKET_COUNT - 1)]
        return torch.where(span_mask, logits, -torch.inf).flatten(1)


def _zero_weights(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    return layer


def _mean_pool_spans(hidden_states: Tensor, window_indices: Tensor, spans: Tensor) -> Tensor:
    prefix_sums = nn.functional.pad(hidden_states.float().cumsum(1), (0, 0, 1, 0))
    first, last = spans.unbind(-1)
    span_sums = prefix_sums[window_indices, last + 1] - prefix_sums[window_indices, first]
    return span_sums / (last + 1 - first).clamp(min=1)[..., None]


class SpanNetwork(EncoderWithHeads):
    """Spans are inclusive (first, last) token indices. `window_indices` maps each to its row of the encoding."""

    def build_heads(self, width: int, **shape: int) -> nn.ModuleDict:
        lexicon_width = width if shape["frozen"] else self.encoder.get_input_embeddings().embedding_dim
        # The keys are stored in heads.safetensors.
        return nn.ModuleDict(
            {
                "lexicon": _zero_weights(nn.Linear(LEXICON_FEATURE_COUNT, lexicon_width, bias=False)),
                "narrow": nn.Linear(width, 2 * _HEAD_WIDTH),
                "target": _SpanScorer(),
                "from_target": nn.Linear(_HEAD_WIDTH, _HEAD_WIDTH),
                "distance": nn.Embedding(2 * _MAX_RELATIVE_DISTANCE + 2, _HEAD_WIDTH),
                "context": nn.TransformerEncoderLayer(
                    _HEAD_WIDTH, 4, 2 * _HEAD_WIDTH, _DROPOUT, "gelu", batch_first=True, norm_first=True
                ),
                "argument": _SpanScorer(),
                "pooled": nn.Linear(width, 3 * _HEAD_WIDTH),
                "group": nn.Sequential(nn.GELU(), nn.Dropout(_DROPOUT), nn.Linear(_HEAD_WIDTH, shape["groups"])),
                "count": nn.Linear(width, MAX_QUAD_COUNT),
            }
        )

    @cached_property
    def _lexicon_injection_module(self) -> nn.Module:
        """The module below the tuned layers. Adding the lexicon features there keeps gradients out of frozen layers.

        `cached_property` bypasses `nn.Module.__setattr__`, so the module is not registered a second time.
        """
        module: nn.Module = [self.encoder.get_input_embeddings(), *self.get_frozen_modules()][-1]
        return module

    def encode(
        self, token_ids: Tensor, attention_mask: Tensor, lexicon_features: Tensor, selectable_mask: Tensor
    ) -> Encoding:
        lexicon_embeddings: Tensor = self.heads["lexicon"](lexicon_features)

        def add_lexicon_embeddings(_module: nn.Module, _inputs: object, output: Tensor) -> Tensor:
            return output + lexicon_embeddings.to(output.dtype)

        with self._lexicon_injection_module.register_forward_hook(add_lexicon_embeddings):
            hidden_states = self.encoder(input_ids=token_ids, attention_mask=attention_mask).last_hidden_state.float()
        segment_ids = (~selectable_mask).cumsum(1)
        span_mask = (selectable_mask[:, :, None] & (segment_ids[:, :, None] == segment_ids[:, None, :])).triu()
        span_mask[:, 0, 0] = True  # NULL_SPAN is always valid.
        return Encoding(hidden_states, attention_mask, span_mask)

    def compute_target_logits(self, encoding: Encoding) -> Tensor:
        hidden_states = self.heads["narrow"](encoding.hidden_states)[..., :_HEAD_WIDTH]
        logits: Tensor = self.heads["target"](hidden_states, encoding.span_mask)
        return logits

    def compute_argument_logits(self, encoding: Encoding, window_indices: Tensor, targets: Tensor) -> Tensor:
        heads, max_distance = self.heads, _MAX_RELATIVE_DISTANCE
        hidden_states = heads["narrow"](encoding.hidden_states)[..., _HEAD_WIDTH:]
        positions = torch.arange(hidden_states.shape[1], device=window_indices.device)
        first, last = targets[:, :1], targets[:, 1:]
        distance_ids = (positions - positions.clamp(first, last)).clamp(-max_distance, max_distance) + max_distance
        null_target_id = 2 * max_distance + 1
        conditioned_states = (
            hidden_states[window_indices]
            + heads["from_target"](_mean_pool_spans(hidden_states, window_indices, targets))[:, None]
            + heads["distance"](torch.where(last == 0, null_target_id, distance_ids)) / 2
        )
        context_states = heads["context"](
            conditioned_states, src_key_padding_mask=~encoding.attention_mask[window_indices]
        )
        logits: Tensor = heads["argument"](context_states, encoding.span_mask[window_indices])
        return logits

    def compute_group_logits(
        self, encoding: Encoding, window_indices: Tensor, targets: Tensor, arguments: Tensor
    ) -> Tensor:
        window_states, target_states, argument_states = self.heads["pooled"](encoding.hidden_states).chunk(3, dim=-1)
        pooled_targets = _mean_pool_spans(target_states, window_indices, targets)
        pooled_spans = pooled_targets + _mean_pool_spans(argument_states, window_indices, arguments)
        logits: Tensor = self.heads["group"](window_states[window_indices, 0] + pooled_spans)
        return logits.float()

    def compute_count_logits(self, encoding: Encoding) -> Tensor:
        logits: Tensor = self.heads["count"](encoding.hidden_states[:, 0])
        return logits.float()

    def forward(
        self, token_ids: Tensor, attention_mask: Tensor, lexicon_features: Tensor, selectable_mask: Tensor, gold: Tensor
    ) -> dict[str, Tensor]:
        """Return the mean loss per window.

        A row of `gold` is (window index, target first, target last, argument first, argument last, group index,
        has_spans). A row with has_spans=0 trains only the group head.
        """
        encoding = self.encode(token_ids, attention_mask, lexicon_features, selectable_mask)
        length = token_ids.shape[1]
        window_indices, targets, arguments, groups, has_spans = gold.split([1, 2, 2, 1, 1], dim=1)
        group_logits = self.compute_group_logits(encoding, window_indices[:, 0], targets, arguments)
        loss = cross_entropy(group_logits, groups[:, 0], reduction="sum")
        if (row_mask := has_spans[:, 0].bool()).any():
            window_indices, targets, arguments = window_indices[row_mask, 0], targets[row_mask], arguments[row_mask]
            unique_windows, quad_counts = window_indices.unique(return_counts=True)
            target_logits = self.compute_target_logits(encoding)[window_indices]
            argument_logits = self.compute_argument_logits(encoding, window_indices, targets)
            count_logits = self.compute_count_logits(encoding)[unique_windows]
            for logits, labels in (
                (target_logits, targets[:, 0] * length + targets[:, 1]),
                (argument_logits, arguments[:, 0] * length + arguments[:, 1]),
                (count_logits, quad_counts.clamp(max=MAX_QUAD_COUNT) - 1),
            ):
                loss = loss + cross_entropy(logits, labels, reduction="sum")
        return {"loss": loss / len(token_ids)}
