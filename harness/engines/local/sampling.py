"""Batched next-token sampling and scoring, on the device that holds the logits."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from llguidance import LLMatcher
from numpy.typing import NDArray

from harness.engines.contract import Request
from harness.engines.label_trie import BOUNDARY_TOP_K, NAN_LOGITS_MESSAGE, TrieNode
from harness.errors import EngineError

_MAX_LOGITS_PER_CHUNK = {"cpu": 2**18, "cuda": 2**24}
_FIXED_POINT_SCALE = 2**35
"""The integer weight of the most probable token. Unlike float sums on a GPU, integer sums are order-independent."""


class SamplingState(NamedTuple):
    """The inputs that sampling needs for one row of logits."""

    temperature: float
    uniforms: NDArray[np.float64]
    """One uniform variate per sample. Per-sample variates make a sample independent of its batch."""
    matcher: LLMatcher | None


def generate_uniforms(request: Request) -> NDArray[np.float64]:
    """Return the uniform variates of `request`, with shape (sample count, `max_tokens`)."""
    if not request.temperature:
        return np.zeros((len(request.samples), request.max_tokens))
    return np.stack(
        [np.random.default_rng([request.seed, index]).random(request.max_tokens) for index in request.samples]
    )


def _apply_grammar_masks(
    logits: torch.Tensor, states: Sequence[SamplingState]
) -> tuple[NDArray[np.intp], torch.Tensor]:
    """Return the token ids that any row allows, and their logits, with -inf where a row's grammar forbids the token."""
    bitmasks = np.full((len(states), (logits.shape[1] + 7) // 8), 255, np.uint8)
    for bitmask, (_, _, matcher) in zip(bitmasks, states, strict=True):
        if matcher is not None:
            bitmask[:] = np.frombuffer(matcher.compute_bitmask(), np.uint8, len(bitmask))
            if matcher.is_error():
                raise EngineError(f"constrained decoding could not compute the token mask: {matcher.get_error()}")
    union_mask = np.unpackbits(np.bitwise_or.reduce(bitmasks), count=logits.shape[1], bitorder="little")
    allowed_ids = np.flatnonzero(union_mask.view(bool))
    is_forbidden = bitmasks[:, allowed_ids // 8] & (1 << allowed_ids % 8).astype(np.uint8) == 0
    allowed_logits = logits.index_select(1, torch.from_numpy(allowed_ids).to(logits.device))
    return allowed_ids, allowed_logits.masked_fill_(torch.from_numpy(is_forbidden).to(logits.device), -torch.inf)


def _sample_chunk(logits: torch.Tensor, states: Sequence[SamplingState]) -> Iterator[NDArray[np.intp]]:
    """Sample by inverse transform. A row with temperature 0 takes the argmax."""
    allowed_ids = None
    if any(state.matcher is not None for state in states):
        allowed_ids, logits = _apply_grammar_masks(logits, states)
    max_logits, selected = logits.max(1, keepdim=True)
    if not max_logits.isfinite().all():
        raise EngineError(NAN_LOGITS_MESSAGE)
    uniforms = np.zeros((len(states), max(len(state.uniforms) for state in states)))
    if any(state.temperature for state in states):
        for row, state in zip(uniforms, states, strict=True):
            row[: len(state.uniforms)] = state.uniforms
        temperatures = torch.tensor(
            [[state.temperature] for state in states], dtype=torch.float32, device=logits.device
        )
        weights = (logits.float() - max_logits).div_(temperatures.where(temperatures > 0, 1)).exp_()
        cumulative_weights = weights.mul_(_FIXED_POINT_SCALE).long().cumsum_(1)
        thresholds = (torch.from_numpy(uniforms).to(logits.device) * cumulative_weights[:, -1:]).long()
        selected = torch.searchsorted(cumulative_weights, thresholds, right=True).where(temperatures > 0, selected)
    for indices, state in zip(np.broadcast_to(selected.cpu().numpy(), uniforms.shape), states, strict=True):
        yield (indices if allowed_ids is None else allowed_ids[indices])[: len(state.uniforms)]


def _get_chunk_size(logits: torch.Tensor) -> int:
    return max(1, _MAX_LOGITS_PER_CHUNK[logits.device.type] // logits.shape[1])


def sample_next_tokens(logits: torch.Tensor, states: Sequence[SamplingState]) -> Iterator[NDArray[np.intp]]:
    """Yield, per row of `logits`, one token id for each sample of that row's state."""
    chunk_size = _get_chunk_size(logits)
    for start in range(0, len(states), chunk_size):
        yield from _sample_chunk(logits[start : start + chunk_size], states[start : start + chunk_size])


def gather_log_probabilities(logits: torch.Tensor, nodes: Sequence[TrieNode]) -> Iterator[dict[int, float]]:
    """Yield, per row of `logits`, the log-probabilities that its node requests, after one copy from the device."""
    counts = [len(node.child_ids) or BOUNDARY_TOP_K for node in nodes]
    width, chunk_size = max(counts), _get_chunk_size(logits)
    padded_ids = [node.child_ids + [0] * (width - len(node.child_ids)) for node in nodes]
    token_ids = torch.tensor(padded_ids, device=logits.device)
    for row, node in enumerate(nodes):
        if not node.child_ids:
            token_ids[row] = logits[row].topk(width).indices
    chunks = zip(logits.split(chunk_size), token_ids.split(chunk_size), strict=True)
    values = torch.cat([chunk.float().log_softmax(1).gather(1, chunk_ids) for chunk, chunk_ids in chunks])
    # float32 holds every token id below 2**24 exactly.
    for (row_ids, row_values), count in zip(torch.stack([token_ids.float(), values], 1).tolist(), counts, strict=True):
        yield dict(zip(map(int, row_ids[:count]), row_values[:count], strict=True))
