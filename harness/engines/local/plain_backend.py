"""Inference for any architecture, with transformers' own attention and cache. Sequences run unpadded, one by one."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from transformers import GenerationConfig, LogitsProcessorList, StoppingCriteriaList

from harness.engines.contract import Usage
from harness.engines.label_trie import LabelTrie, TokenPrefix
from harness.engines.local.decoding import Decoder, DecodeState
from harness.util.compat import list_cache_reset_lengths, select_exact_attention


class PlainBackend:
    def __init__(self, model: Any, usage: Usage) -> None:
        self._model, self._usage = model, usage
        self.attention_implementation = select_exact_attention(model.config)
        self._reset_lengths = list_cache_reset_lengths(model.config)
        # The model's sampling defaults, such as `repetition_penalty`, would change the logits that `Decoder` receives.
        model.generation_config = GenerationConfig()

    def decode_states(self, decoder: Decoder, pending: list[DecodeState]) -> list[DecodeState]:
        """Decode one branch of each of `pending`, and return the branches that remain."""
        return [branch for state in pending for branch in self._decode_branch(decoder, state)]

    def _decode_branch(self, decoder: Decoder, state: DecodeState) -> list[DecodeState]:
        context, active, deferred = decoder.get_context(state), decoder.start_batch([state]), []

        def force_sampled_token(input_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            (children,) = decoder.advance_states(active, logits)
            active[:] = [] if input_ids.shape[1] in self._reset_lengths else children[:1]
            deferred.extend(children[len(active) :])
            forced_logits = torch.full_like(logits, -torch.inf)
            forced_logits[0, active[0].generated_ids[-1] if active else 0] = 0
            return forced_logits

        def is_finished(input_ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            return torch.tensor([not active], device=input_ids.device)

        context_ids = torch.tensor([context], device=self._model.device)
        output_ids = self._model.generate(
            context_ids,
            attention_mask=torch.ones_like(context_ids),
            max_new_tokens=decoder.requests[state.request_index].max_tokens,
            logits_processor=LogitsProcessorList([force_sampled_token]),
            stopping_criteria=StoppingCriteriaList([is_finished]),
        )
        self._usage.computed += output_ids.shape[1] - 1
        return deferred

    def compute_node_logits(self, tries: Sequence[LabelTrie]) -> Iterator[tuple[list[int], torch.Tensor]]:
        """Yield batches of indices into `tries`, each with the next-token logits of its nodes."""
        for index, trie in enumerate(tries):
            logits_by_prefix: dict[TokenPrefix, torch.Tensor] = {}
            # The forward pass of a leaf also gives the logits of its ancestors, back to the last reset length.
            for prefix in sorted((node.prefix for node in trie.nodes), key=len, reverse=True):
                if prefix not in logits_by_prefix:
                    token_ids = [*trie.context_ids, *prefix]
                    distances = (len(token_ids) - length for length in self._reset_lengths if length < len(token_ids))
                    logits = self._compute_last_logits(token_ids, min([len(prefix) + 1, *distances]))
                    first_depth = len(prefix) + 1 - len(logits)
                    logits_by_prefix |= {prefix[:depth]: row for depth, row in enumerate(logits, first_depth)}
            yield [index], torch.stack([logits_by_prefix[node.prefix] for node in trie.nodes])

    @torch.inference_mode()
    def _compute_last_logits(self, token_ids: list[int], position_count: int) -> torch.Tensor:
        accepts_limit = "logits_to_keep" in inspect.signature(self._model.forward).parameters
        options = {"logits_to_keep": position_count} if accepts_limit else {}
        output = self._model(input_ids=torch.tensor([token_ids], device=self._model.device), **options)
        self._usage.computed += len(token_ids)
        logits: torch.Tensor = output.logits[0, -position_count:]
        return logits
