"""Batched inference with the prefix-sharing KV cache, for the architectures on which it is exact."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from harness.engines.chat_encoding import get_common_prefix_length
from harness.engines.contract import Request, Usage
from harness.engines.label_trie import LabelTrie, TokenPrefix
from harness.engines.local.decoding import Decoder, DecodeState
from harness.engines.local.prefix_cache import ATTENTION_IMPLEMENTATION, CachedSequence, PrefixTreeCache
from harness.util.allocator import release_freed_memory

EXACT_MODEL_TYPES = frozenset(
    {
        "cohere",
        "gemma",
        "gemma3_text",
        "glm4",
        "granite",
        "llama",
        "mistral",
        "mixtral",
        "olmo2",
        "phi3",
        "qwen2",
        "qwen2_moe",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)
"""The architectures whose tokens interact only in one causal attention call per layer. A test checks each of them."""

_STATIC_ROPE_TYPES = frozenset({"default", "linear", "llama3", "yarn"})
_DECODE_STEP_COST_TOKENS = 16
"""A decode step on a nearly empty batch takes at least as long as prefilling this many tokens."""


def get_max_exact_length(config: Any) -> float:
    """Return the length of the longest sequence for which tree attention gives the model's own logits."""
    if config.model_type not in EXACT_MODEL_TYPES or any(
        getattr(config, name, None) for name in ("attn_logit_softcapping", "use_bidirectional_attention")
    ):
        return 0
    limits = [getattr(config, "sliding_window", None) or math.inf]
    rope = config.rope_parameters
    for parameters in [rope] if "rope_type" in rope else rope.values():  # The latter are keyed by layer type.
        # Past this length, the frequencies depend on the longest sequence in the forward pass.
        if parameters["rope_type"] not in _STATIC_ROPE_TYPES:
            limits.append(parameters.get("original_max_position_embeddings", config.max_position_embeddings))
    return float(min(limits))


def _should_defer_sequences(sequences: Sequence[CachedSequence], batch_size: int, step_count: int) -> bool:
    """Return True if the unfinished `sequences` should be deferred to a later batch.

    They must be at most 25% of `batch_size`, and prefilling them again must cost no more than `step_count` decode
    steps: a sequence that has run for `step_count` steps tends to need as many again.
    """
    return (
        4 * len(sequences) <= batch_size
        and sum(len(sequence.slots) for sequence in sequences) <= _DECODE_STEP_COST_TOKENS * step_count
    )


def _estimate_cache_tokens(state: DecodeState, request: Request, context_length: int) -> int:
    """Estimate the KV cache size of `state`. Most outputs stop early, and most samples share their tokens."""
    remaining_tokens = request.max_tokens - len(state.generated_ids)
    return context_length + remaining_tokens * min(len(state.sample_indices), 4) // 4


class TreeBackend:
    attention_implementation = ATTENTION_IMPLEMENTATION

    def __init__(self, model: Any, usage: Usage, batch_tokens: int) -> None:
        self._model, self._usage, self._batch_tokens = model, usage, batch_tokens

    def _iterate_batches(
        self, contexts: Sequence[list[int]], cache_sizes: Sequence[int]
    ) -> Iterator[tuple[PrefixTreeCache, list[int], list[CachedSequence]]]:
        """Prefill the common prefix of `contexts` once, then yield batches of similar cache size.

        A batch is its cache, its indices into `contexts`, and one queued sequence per context.
        """
        # Each context keeps at least its last token, whose logits are needed.
        prefix_length = min(get_common_prefix_length(contexts), *(len(context) - 1 for context in contexts))
        shared_prefix = PrefixTreeCache(self._model, 1)
        if prefix_length:
            prefix_ids = contexts[0][:prefix_length]
            shared_prefix.compute_logits([shared_prefix.extend_sequence(shared_prefix.get_root(0), prefix_ids)])
        self._usage.computed += shared_prefix.computed_token_count
        for batch in self._split_batches(cache_sizes):
            cache = PrefixTreeCache(self._model, len(batch), shared_prefix)
            sequences = [
                cache.extend_sequence(cache.get_root(tree_index), contexts[index][prefix_length:])
                for tree_index, index in enumerate(batch)
            ]
            yield cache, batch, sequences
            self._usage.computed += cache.computed_token_count
            release_freed_memory()

    def _split_batches(self, cache_sizes: Sequence[int]) -> Iterator[list[int]]:
        """Yield batches of indices, largest first, whose padded size fits `batch_tokens` where possible."""
        remaining = sorted(range(len(cache_sizes)), key=lambda index: -cache_sizes[index])
        while remaining:
            batch_size = max(1, self._batch_tokens // cache_sizes[remaining[0]])
            yield remaining[:batch_size]
            remaining = remaining[batch_size:]

    def decode_states(self, decoder: Decoder, pending: list[DecodeState]) -> list[DecodeState]:
        """Decode `pending`, and return the stragglers of all batches, which finish sooner in a batch together."""
        contexts, deferred = list(map(decoder.get_context, pending)), []
        cache_sizes = [
            _estimate_cache_tokens(state, decoder.requests[state.request_index], len(context))
            for state, context in zip(pending, contexts, strict=True)
        ]
        for cache, batch, sequences in self._iterate_batches(contexts, cache_sizes):
            states, step_count = decoder.start_batch([pending[index] for index in batch]), 0
            while states:
                children = decoder.advance_states(states, cache.compute_logits(sequences))
                states, step_count = [child for siblings in children for child in siblings], step_count + 1
                sequences[:] = [
                    cache.extend_sequence(sequence, child.generated_ids[-1:])
                    for sequence, siblings in zip(sequences, children, strict=True)
                    for child in siblings
                ]
                if len(batch) < len(pending) and _should_defer_sequences(sequences, len(batch), step_count):
                    deferred += states
                    break
        return deferred

    def compute_node_logits(self, tries: Sequence[LabelTrie]) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Yield batches of indices into `tries`, each with the next-token logits of its nodes."""
        cache_sizes = [len(trie.context_ids) + sum(map(len, trie.label_ids)) for trie in tries]
        for cache, batch, roots in self._iterate_batches([trie.context_ids for trie in tries], cache_sizes):
            node_sequences = []
            for index, root in zip(batch, roots, strict=True):
                sequences: dict[TokenPrefix, CachedSequence] = {(): root}
                for prefix, _ in tries[index].nodes:
                    if prefix not in sequences:
                        sequences[prefix] = cache.extend_sequence(sequences[prefix[:-1]], prefix[-1:])
                    node_sequences.append(sequences[prefix])
            yield batch, cache.compute_logits(node_sequences)
