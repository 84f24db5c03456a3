"""A prefix-sharing KV cache with tree attention: each distinct prefix goes through the model once.

A tree is a prompt and its continuations, which are diverging samples or labels to score. A forward pass packs the new
tokens of all trees into a single unpadded sequence. Only the attention function sees the tree structure. Importing
this module registers that function with transformers' `AttentionInterface`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AttentionInterface

from harness.errors import InputError

ATTENTION_IMPLEMENTATION = "harness_prefix_tree"

_MIN_SPARE_SLOTS = 64
"""The minimum headroom of a reallocated KV tensor, so that decoding does not reallocate at every step."""
_COMPACTION_THRESHOLD = 0.6
"""Finished trees are evicted when at most this fraction of the cached trees is active.

Eviction copies the KV tensors of all active trees, so it is amortised over many finished trees.
"""
_BUCKET_SPLIT_RATIO = 0.7
"""A tree can start a new bucket only if it needs less than this fraction of the current bucket's query-key pairs.

This tolerates 30% padding, so that trees of similar size share an attention call.
"""
_MIN_BUCKET_SAVINGS = 2048
"""The number of padded query-key pairs that a new bucket must save to pay for its additional attention call."""

_ALLOWED_ATTENTION_OPTIONS = frozenset(
    {
        # Applied or validated by `_compute_tree_attention`.
        "attention_step",
        "is_causal",
        "scaling",
        # `get_max_exact_length` keeps every sequence inside the window.
        "sliding_window",
        # Inference never drops attention weights.
        "dropout",
        # Model-level arguments that transformers forwards to every layer. They do not affect the attention output.
        "logits_to_keep",
        "output_attentions",
        "output_hidden_states",
        "output_router_logits",
        "position_ids",
        "return_dict",
        "use_cache",
    }
)
"""Any other option that is not None, such as `softcap` or `s_aux`, is rejected: ignoring it could change the logits."""


@dataclass(frozen=True)
class CachedSequence:
    """A token sequence in the cache: a path that starts at the root of a tree."""

    tree_index: int
    slots: NDArray[np.intp]
    """Per token, the index of its key and value in the tree's KV cache."""


@dataclass
class _AttentionBucket:
    """Consecutive cache rows that are padded to the same shape and share an attention call."""

    cache_rows: slice
    token_indices: torch.Tensor
    """The indices of the bucket's tokens in the packed sequence."""
    rows: torch.Tensor
    """Per token, its row in the padded query block."""
    columns: torch.Tensor
    """Per token, its column in the padded query block."""
    mask: torch.Tensor
    """The additive attention mask, with shape (rows, 1, queries, keys)."""
    grouped_mask: torch.Tensor | None = None
    """`mask` repeated for grouped-query attention. The first layer computes it, and the other layers reuse it."""


@dataclass(frozen=True)
class _AttentionStep:
    """The state that the attention layers share during one forward pass."""

    kv_tensors: dict[int, torch.Tensor]
    """The cache's tensors by layer index, updated in place."""
    row_count: int
    token_rows: torch.Tensor
    """Per packed token, its tree's row in the KV tensors."""
    token_slots: torch.Tensor
    """Per packed token, the slot that receives its key and value."""
    required_slot_count: int
    buckets: list[_AttentionBucket]

    def update_cache(self, layer_index: int, key: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
        """Write the new keys and values into the layer's KV tensor, reallocating it if it is full, and return it."""
        kv_tensor = self.kv_tensors.get(layer_index)
        if kv_tensor is None or kv_tensor.shape[3] < self.required_slot_count:
            capacity = self.required_slot_count + max(_MIN_SPARE_SLOTS, self.required_slot_count // 4)
            resized = key.new_zeros(2, self.row_count, key.shape[1], capacity, key.shape[3])
            if kv_tensor is not None:
                resized[:, :, :, : kv_tensor.shape[3]] = kv_tensor
            kv_tensor = self.kv_tensors[layer_index] = resized
        kv_tensor[0, self.token_rows, :, self.token_slots] = key[0].transpose(0, 1)
        kv_tensor[1, self.token_rows, :, self.token_slots] = value[0].transpose(0, 1)
        return kv_tensor

    def compute_attention(self, query: torch.Tensor, kv_tensor: torch.Tensor, scale: float | None) -> torch.Tensor:
        """Return the attention output of the packed tokens, with shape (1, tokens, heads, head size)."""
        head_count, kv_head_count, head_size = query.shape[1], kv_tensor.shape[2], kv_tensor.shape[4]
        # Query heads that share a KV head are stacked along the query axis, so the cache is read once and not copied.
        group_size, packed_queries = head_count // kv_head_count, query[0].transpose(0, 1)
        packed_output = torch.empty_like(packed_queries)
        for bucket in self.buckets:
            row_count, _, query_count, key_count = bucket.mask.shape
            if bucket.grouped_mask is None:
                bucket.grouped_mask = bucket.mask.repeat(1, 1, group_size, 1)
            padded_queries = query.new_zeros(row_count, head_count, query_count, head_size)
            padded_queries[bucket.rows, :, bucket.columns] = packed_queries[bucket.token_indices]
            padded_output = torch.nn.functional.scaled_dot_product_attention(
                padded_queries.view(row_count, kv_head_count, group_size * query_count, head_size),
                kv_tensor[0, bucket.cache_rows, :, :key_count],
                kv_tensor[1, bucket.cache_rows, :, :key_count],
                attn_mask=bucket.grouped_mask,
                scale=scale,
            ).reshape(row_count, head_count, query_count, head_size)
            packed_output[bucket.token_indices] = padded_output[bucket.rows, :, bucket.columns]
        return packed_output[None]


def _partition_rows(query_counts: NDArray[np.intp], key_counts: NDArray[np.intp]) -> Iterator[tuple[slice, int, int]]:
    """Partition the cache rows into buckets, and yield each bucket's rows, padded query count and padded key count.

    Trees are ordered longest first, so a long text adds padding only to its neighbours.
    """
    query_counts, key_counts = (np.maximum.accumulate(counts[::-1])[::-1] for counts in (query_counts, key_counts))
    pair_counts, bucket_starts = (query_counts * key_counts).tolist(), [0]
    for row, pair_count in enumerate(pair_counts):
        padded_count = pair_counts[bucket_starts[-1]]
        if (
            pair_count < _BUCKET_SPLIT_RATIO * padded_count
            and (padded_count - pair_count) * (len(pair_counts) - row) > _MIN_BUCKET_SAVINGS
        ):
            bucket_starts.append(row)
    for start, end in pairwise([*bucket_starts, len(pair_counts)]):
        if pair_counts[start]:
            yield slice(start, end), int(query_counts[start]), int(key_counts[start])


class PrefixTreeCache:
    """The KV cache of a batch of token trees.

    Each layer has a tensor of shape (2, rows, KV heads, slots, head size) for keys and values, with one row per cached
    tree. `extend_sequence` queues tokens, and `compute_logits` runs all queued tokens in one forward pass.
    """

    def __init__(self, model: Any, tree_count: int, shared_prefix: "PrefixTreeCache | None" = None) -> None:
        """Initialise each of `tree_count` trees with the contents of `shared_prefix`, a cache of a single tree."""
        self._model = model
        self._prefix_length = int(shared_prefix._slot_counts[0]) if shared_prefix else 0
        self._slot_counts: NDArray[np.intp] = np.full(tree_count, self._prefix_length)
        self._cached_trees = np.arange(tree_count)
        self._queue: list[tuple[CachedSequence, Sequence[int]]] = []
        self._kv_tensors: dict[int, torch.Tensor] = {}
        for layer_index, kv_tensor in shared_prefix._kv_tensors.items() if shared_prefix else ():
            self._kv_tensors[layer_index] = kv_tensor[:, :, :, : self._prefix_length].expand(-1, tree_count, -1, -1, -1)
        self.computed_token_count = 0

    def get_root(self, tree_index: int) -> CachedSequence:
        """Return the sequence that holds only the shared prefix of a tree."""
        return CachedSequence(tree_index, np.arange(self._prefix_length))

    def extend_sequence(self, parent: CachedSequence, token_ids: Sequence[int]) -> CachedSequence:
        """Queue `token_ids` as a continuation of `parent`, which may itself be queued, and return the new sequence."""
        first_slot = self._slot_counts[parent.tree_index]
        self._slot_counts[parent.tree_index] += len(token_ids)
        slots = np.concatenate([parent.slots, np.arange(first_slot, first_slot + len(token_ids))])
        sequence = CachedSequence(parent.tree_index, slots)
        self._queue.append((sequence, token_ids))
        return sequence

    @torch.inference_mode()
    def compute_logits(self, sequences: Sequence[CachedSequence]) -> torch.Tensor:
        """Run the queued tokens through the model, and return the next-token logits of `sequences`.

        Each of `sequences` must be queued. A tree without queued tokens is finished, and must not be extended again.
        """
        queue, self._queue = self._queue, []
        active_trees = np.unique([sequence.tree_index for sequence, _ in queue])
        if len(active_trees) <= _COMPACTION_THRESHOLD * len(self._cached_trees):
            self._compact_cache(active_trees)
        row_by_tree = {tree_index: row for row, tree_index in enumerate(self._cached_trees.tolist())}

        query_counts = [0] * len(row_by_tree)
        for sequence, token_ids in queue:
            query_counts[row_by_tree[sequence.tree_index]] += len(token_ids)
        # mask[row, column, slot] is True if that query attends to that slot.
        mask = np.zeros((len(row_by_tree), max(query_counts), self._slot_counts[active_trees].max()), bool)
        mask[:, :, 0] = True  # A padding query must attend to some slot, or softmax returns NaN.
        rows: list[int] = []
        columns: list[int] = []
        slots: list[int] = []
        position_ids: list[int] = []
        last_token_indices, next_columns = {}, [0] * len(row_by_tree)
        for sequence, token_ids in queue:
            row, token_count, length = row_by_tree[sequence.tree_index], len(token_ids), len(sequence.slots)
            first_column, first_slot = next_columns[row], sequence.slots[-token_count]
            next_columns[row] += token_count
            # A new token attends to its ancestors, and causally to the tokens that were queued with it.
            block = mask[row, first_column : first_column + token_count]
            block[:, 0] = False
            block[:, sequence.slots[:-token_count]] = True
            block[:, first_slot : first_slot + token_count] = np.tri(token_count, dtype=bool)
            rows += [row] * token_count
            columns += range(first_column, first_column + token_count)
            slots += range(first_slot, first_slot + token_count)
            position_ids += range(length - token_count, length)
            last_token_indices[sequence.tree_index, sequence.slots[-1]] = len(rows) - 1

        step = _AttentionStep(
            kv_tensors=self._kv_tensors,
            row_count=len(row_by_tree),
            token_rows=self._to_tensor(rows),
            token_slots=self._to_tensor(slots),
            required_slot_count=mask.shape[2],
            buckets=list(self._build_buckets(mask, np.array(query_counts), np.array(rows), np.array(columns))),
        )
        self.computed_token_count += len(rows)
        output_indices = [last_token_indices[sequence.tree_index, sequence.slots[-1]] for sequence in sequences]
        logits: torch.Tensor = self._model(
            input_ids=self._to_tensor([token_id for _, token_ids in queue for token_id in token_ids])[None],
            position_ids=self._to_tensor(position_ids)[None],
            logits_to_keep=self._to_tensor(output_indices),
            use_cache=False,
            attention_step=step,
        ).logits[0]
        return logits

    def _compact_cache(self, active_trees: NDArray[np.intp]) -> None:
        """Evict every tree that is not in `active_trees`."""
        active_rows = self._to_tensor(np.searchsorted(self._cached_trees, active_trees))
        self._kv_tensors = {index: kv_tensor[:, active_rows] for index, kv_tensor in self._kv_tensors.items()}
        self._cached_trees = active_trees

    def _build_buckets(
        self, mask: NDArray[np.bool_], query_counts: NDArray[np.intp], rows: NDArray[np.intp], columns: NDArray[np.intp]
    ) -> Iterator[_AttentionBucket]:
        key_counts = self._slot_counts[self._cached_trees] * (query_counts > 0)
        for cache_rows, query_count, key_count in _partition_rows(query_counts, key_counts):
            token_indices = np.flatnonzero((rows >= cache_rows.start) & (rows < cache_rows.stop))
            is_masked = ~torch.from_numpy(mask[cache_rows, :query_count, :key_count]).to(self._model.device)[:, None]
            yield _AttentionBucket(
                cache_rows,
                self._to_tensor(token_indices),
                self._to_tensor(rows[token_indices] - cache_rows.start),
                self._to_tensor(columns[token_indices]),
                torch.zeros_like(is_masked, dtype=self._model.dtype).masked_fill(is_masked, -torch.inf),
            )

    def _to_tensor(self, values: Any) -> torch.Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self._model.device)


def _compute_tree_attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """Implement transformers' attention interface with the `_AttentionStep` in `options`."""
    unsupported = [name for name in options.keys() - _ALLOWED_ATTENTION_OPTIONS if options[name] is not None]
    if options.get("is_causal") is False:
        unsupported.append("is_causal=False")
    if unsupported:
        raise InputError(
            f"{type(module).__name__} uses attention options that the transformers engine does not support: "
            f"{', '.join(sorted(unsupported))}. Use --set engine.name=vllm, or a server."
        )
    step: _AttentionStep = options["attention_step"]
    kv_tensor = step.update_cache(module.layer_idx, key, value)
    return step.compute_attention(query, kv_tensor, options.get("scaling")), None


AttentionInterface.register(ATTENTION_IMPLEMENTATION, _compute_tree_attention)
