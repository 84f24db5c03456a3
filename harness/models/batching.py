"""Padding and batching for encoder inference."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from harness.errors import EngineError
from harness.util.allocator import release_freed_memory

_MAX_BATCH_TOKENS = 2048
_MIN_BATCH_SIZE = 4
_MIN_LENGTH_RATIO = 0.85
_PADDING_MULTIPLE = 4  # A CPU builds new kernels for each distinct tensor shape.


def generate_inference_batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Yield every index of `lengths` once, longest first, in batches of at most `_MAX_BATCH_TOKENS` padded tokens.

    Beyond `_MIN_BATCH_SIZE` sequences, a batch takes only those of similar length, to limit padding.
    """
    order, start = sorted(range(len(lengths)), key=lambda index: -lengths[index]), 0
    while start < len(order):
        max_length = lengths[order[start]]
        candidates = order[start : start + max(1, _MAX_BATCH_TOKENS // max_length)]
        batch = [
            index
            for rank, index in enumerate(candidates)
            if rank < _MIN_BATCH_SIZE or lengths[index] >= _MIN_LENGTH_RATIO * max_length
        ]
        yield batch
        start += len(batch)


def pad_batch(rows: Sequence[Any], value: float = 0) -> torch.Tensor:
    """Stack `rows`, right-padded with `value` to a length that is a multiple of `_PADDING_MULTIPLE`."""
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.as_tensor, rows)), batch_first=True, padding_value=value)
    return torch.nn.functional.pad(
        padded, [0, 0] * (padded.ndim - 2) + [0, -padded.shape[1] % _PADDING_MULTIPLE], value=value
    )


def run_inference_batches(
    lengths: Sequence[int], forward: Callable[[list[int]], Sequence[torch.Tensor]]
) -> Iterator[tuple[list[int], list[NDArray[Any]]]]:
    """Call `forward` on batches of indices of similar `lengths`, and yield each batch with its outputs as arrays.

    Raises:
        EngineError: If `forward` fails, or an output contains NaN or infinity.
    """
    for batch in generate_inference_batches(lengths):
        try:
            with torch.inference_mode():
                outputs = forward(batch)
        except RuntimeError as error:
            raise EngineError(f"the forward pass failed on a batch of {len(batch)} texts: {error}") from error
        if not all(output.isfinite().all() for output in outputs):
            raise EngineError("the model's output contains NaN or infinity. Set the recipe's dtype to float32.")
        release_freed_memory()
        yield batch, [output.cpu().numpy() for output in outputs]
