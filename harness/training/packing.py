"""Tokenization, packing and collation of demonstrations.

A packed row holds the first sequence in full, then each other sequence without the prefix that it shares with the
first. `position_ids` restart at the prefix length, so `diff(position_ids) != 1` marks a sequence boundary.
"""

from collections.abc import Sequence

import torch

from harness.engines.chat_encoding import ChatEncoder, get_common_prefix_length
from harness.models.batching import pad_batch
from harness.training.demonstrations import Demonstration

IGNORE_INDEX = -100

TokenRow = dict[str, list[int]]
"""`input_ids`, `labels`, `position_ids` and `weights`, all of equal length."""


def encode_demonstrations(encoder: ChatEncoder, demonstrations: Sequence[Demonstration]) -> tuple[list[TokenRow], int]:
    """Return one row per demonstration, with labels only on its answer, and the number of truncated prompts."""
    prompts = encoder.encode_prompts([demonstration.chat for demonstration in demonstrations])
    answers = encoder.tokenize(
        [encoder.escape_control_tokens(demonstration.answer) for demonstration in demonstrations]
    )
    rows = []
    for demonstration, prompt, answer in zip(demonstrations, prompts, answers, strict=True):
        answer = answer + [encoder.tokenizer.eos_token_id] * demonstration.finished
        tokens, labels = prompt.tokens + answer, [IGNORE_INDEX] * len(prompt.tokens) + answer
        positions, weights = list(range(len(tokens))), [demonstration.weight] * len(tokens)
        rows.append({"input_ids": tokens, "labels": labels, "position_ids": positions, "weights": weights})
    return rows, sum(prompt.truncated for prompt in prompts)


def pack_rows(rows: Sequence[TokenRow], sources: Sequence[str]) -> list[TokenRow]:
    """Merge the `rows` that have the same non-empty entry in `sources` into one packed row.

    `demonstrations.build_row_texts` estimates this on characters for the dry run, and must group rows in the same way.
    """
    first_rows: dict[str | int, TokenRow] = {}
    packed_rows: dict[str | int, TokenRow] = {}
    for index, (row, source) in enumerate(zip(rows, sources, strict=True)):
        key = source or index
        first_row, prefix_length = first_rows.setdefault(key, row), 0
        if first_row is not row:
            # Keep the last prompt token, which predicts the first answer token, and make the boundary detectable.
            max_prefix_length = min(row["labels"].count(IGNORE_INDEX) - 1, packed_rows[key]["position_ids"][-1])
            prefix_length = min(get_common_prefix_length([first_row["input_ids"], row["input_ids"]]), max_prefix_length)
        for name, values in row.items():
            packed_rows.setdefault(key, {}).setdefault(name, []).extend(values[prefix_length:])
    return list(packed_rows.values())


def collate_rows(rows: Sequence[TokenRow]) -> dict[str, torch.Tensor]:
    """Pad on the right, where causal attention masks it. Padding positions keep increasing, so they add no boundary."""
    padding_values = {"input_ids": 0, "labels": IGNORE_INDEX, "weights": 0}
    batch = {
        name: pad_batch([row[name] for row in rows], padding_value) for name, padding_value in padding_values.items()
    }
    position_increments = pad_batch([torch.tensor([0, *row["position_ids"]]).diff() for row in rows], 1)
    return batch | {"position_ids": position_increments.cumsum(1)}


def build_packed_attention_mask(position_ids: torch.Tensor, dtype: torch.dtype) -> torch.Tensor | None:
    """Return an additive causal mask that restricts each packed sequence to itself and its prefix in the first one.

    Return None if no row is packed.
    """
    is_boundary = torch.nn.functional.pad(position_ids.diff() != 1, (1, 0))
    if not is_boundary.any():
        return None
    indices = torch.arange(position_ids.shape[1], device=position_ids.device)
    sequence_starts = (indices * is_boundary).cummax(1).values
    prefix_lengths = position_ids.gather(1, sequence_starts)
    is_causal = indices <= indices[:, None]
    is_visible = is_causal & ((indices >= sequence_starts[..., None]) | (indices < prefix_lengths[..., None]))
    return torch.zeros_like(is_visible, dtype=dtype).masked_fill(~is_visible, torch.finfo(dtype).min)[:, None]
