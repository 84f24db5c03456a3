"""Ensemble inference: candidate (target, argument) pairs and their probabilities for each window."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from harness.models.batching import run_inference_batches
from harness.models.loading import get_device
from harness.util.arrays import Floats
from systems.span_encoder.features import EncodedWindow, collate_windows
from systems.span_encoder.network import MAX_QUAD_COUNT, SpanNetwork
from systems.span_encoder.recipe import DecodingSettings


class WindowCandidates(NamedTuple):
    post_index: int
    spans: NDArray[np.int64]
    """Per candidate, the character offsets (target start, target end, argument start, argument end)."""
    probabilities: Floats
    """Per candidate and group, the probability that the gold contains that quadruple."""


def _average_probabilities(member_logits: list[Tensor], temperature: float) -> Tensor:
    return torch.stack([(logits / temperature).softmax(-1) for logits in member_logits]).mean(0)


def _select_top_spans(probabilities: Tensor, span_count: int, length: int) -> tuple[Tensor, Tensor]:
    """Return the probabilities and the (first, last) token indices of the `span_count` most probable spans."""
    top_probabilities, flat_indices = probabilities.topk(min(span_count, length * length))
    return top_probabilities, torch.stack([flat_indices // length, flat_indices % length], dim=-1)


def _compute_joint_probabilities(
    members: Sequence[SpanNetwork], inputs: dict[str, Tensor], settings: DecodingSettings
) -> tuple[Tensor, Tensor]:
    """Return token spans of shape (window, candidate, 4) and probabilities of shape (window, candidate, group).

    Each factor of E[count] * P(target) * P(argument | target) * P(group | both) is averaged over `members`.
    """
    batch_size, length = inputs["token_ids"].shape
    encodings = [(member, member.encode(**inputs)) for member in members]

    target_logits = [member.compute_target_logits(encoding) for member, encoding in encodings]
    target_probabilities, targets = _select_top_spans(
        _average_probabilities(target_logits, settings.span_temperature), settings.targets, length
    )
    window_indices = torch.arange(batch_size, device=get_device()).repeat_interleave(targets.shape[1])
    targets = targets.flatten(0, 1)

    argument_logits = [
        member.compute_argument_logits(encoding, window_indices, targets) for member, encoding in encodings
    ]
    argument_probabilities, arguments = _select_top_spans(
        _average_probabilities(argument_logits, settings.span_temperature), settings.arguments, length
    )
    targets = targets[:, None].expand_as(arguments)

    group_logits = [
        member.compute_group_logits(encoding, window_indices[:, None], targets, arguments)
        for member, encoding in encodings
    ]
    group_probabilities = _average_probabilities(group_logits, settings.group_temperature)

    count_logits = [member.compute_count_logits(encoding) for member, encoding in encodings]
    expected_count = _average_probabilities(count_logits, 1) @ torch.arange(
        1.0, MAX_QUAD_COUNT + 1, device=get_device()
    )

    pair_probabilities = (expected_count[:, None] * target_probabilities).reshape(-1, 1) * argument_probabilities
    joint_probabilities = pair_probabilities[..., None] * group_probabilities
    return (
        torch.cat([targets, arguments], dim=-1).reshape(batch_size, -1, 4),
        joint_probabilities.reshape(batch_size, -1, group_probabilities.shape[-1]),
    )


def generate_candidates(
    members: Sequence[SpanNetwork], windows: Sequence[EncodedWindow], settings: DecodingSettings
) -> Iterator[WindowCandidates]:
    """Yield each window's candidates of non-zero probability, longest window first."""

    def forward(batch: list[int]) -> tuple[Tensor, Tensor]:
        inputs = collate_windows([windows[index] for index in batch])
        device_inputs = {name: tensor.to(get_device()) for name, tensor in inputs.items()}
        return _compute_joint_probabilities(members, device_inputs, settings)

    for batch, outputs in run_inference_batches([len(window.token_ids) for window in windows], forward):
        for index, token_spans, probabilities in zip(batch, *outputs, strict=True):
            window, is_nonzero = windows[index], probabilities.any(axis=1)
            character_spans = window.offsets[token_spans[is_nonzero], [0, 1, 0, 1]]
            yield WindowCandidates(window.post_index, character_spans, probabilities[is_nonzero])
