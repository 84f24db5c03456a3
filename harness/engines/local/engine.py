"""The transformers engine: in-process inference on the CPU or a single GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import llguidance
import llguidance.hf
import numpy as np
from transformers import AutoModelForCausalLM

from harness.config.engine import EngineSettings
from harness.engines.chat_encoding import ChatEncoder
from harness.engines.contract import Completion, LabelRequest, LabelScores, OutputConstraint, Request, Usage
from harness.engines.grammar import build_lark_grammar
from harness.engines.local.decoding import Decoder, DecodeState
from harness.engines.local.plain_backend import PlainBackend
from harness.engines.local.sampling import gather_log_probabilities
from harness.engines.local.tree_backend import TreeBackend, get_max_exact_length
from harness.errors import EngineError
from harness.models.loading import get_device, get_inference_dtype, load_pretrained


class TransformersEngine:
    """Implements `Engine` with a transformers model.

    A request runs on `TreeBackend` if that is exact for the architecture and the length, and otherwise on
    `PlainBackend`.
    """

    def __init__(self, settings: EngineSettings, model: str, usage: Usage, cache_path: Path | None = None) -> None:
        self.model, self._tokenizer = load_pretrained(
            AutoModelForCausalLM, model, dtype=get_inference_dtype(settings.dtype)
        )
        self.model.to(get_device()).eval()
        self._encoder = ChatEncoder(self._tokenizer, settings.max_prompt_tokens)
        self._settings, self._usage = settings, usage
        eos_ids = self.model.generation_config.eos_token_id
        self._stop_ids = {self._tokenizer.eos_token_id, *(eos_ids if isinstance(eos_ids, list) else [eos_ids])} - {None}
        self._max_exact_length = get_max_exact_length(self.model.config)
        self._tree_backend = TreeBackend(self.model, usage, settings.batch_tokens)
        self._plain_backend = PlainBackend(self.model, usage)

    @cached_property
    def _grammar_tokenizer(self) -> Any:
        vocabulary_size = self.model.config.get_text_config().vocab_size
        return llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=vocabulary_size, slices=[])

    def _create_matcher(self, constraint: OutputConstraint) -> llguidance.LLMatcher:
        return llguidance.LLMatcher(self._grammar_tokenizer, build_lark_grammar(constraint), log_level=0)

    def _activate_backends(self, lengths: Sequence[int]) -> Iterator[tuple[TreeBackend | PlainBackend, list[int]]]:
        """Switch the model to each back end in turn, and yield it with the indices of the `lengths` that it serves."""
        indices_by_backend: dict[TreeBackend | PlainBackend, list[int]] = {}
        for index, length in enumerate(lengths):
            backend = self._tree_backend if length <= self._max_exact_length else self._plain_backend
            indices_by_backend.setdefault(backend, []).append(index)
        for backend, indices in indices_by_backend.items():
            self.model.set_attn_implementation(backend.attention_implementation)
            yield backend, indices

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, MemoryError, IndexError) as error:  # IndexError: past a learned position embedding.
            raise EngineError(
                f"inference failed with engine.batch_tokens={self._settings.batch_tokens} and "
                f"engine.max_prompt_tokens={self._settings.max_prompt_tokens}: {error}"
            ) from error

    def generate(self, requests: Sequence[Request]) -> list[list[Completion]]:
        prompts = self._encoder.encode_requests(requests, self._usage)
        decoder = Decoder(requests, prompts, self._stop_ids, self._create_matcher)
        lengths = [len(prompt.tokens) + request.max_tokens for prompt, request in zip(prompts, requests, strict=True)]
        with self._translate_errors():
            for backend, indices in self._activate_backends(lengths):
                pending = [DecodeState(index, [], np.arange(len(requests[index].samples))) for index in indices]
                while pending:
                    pending = backend.decode_states(decoder, pending)
        completions: list[dict[int, Completion]] = [{} for _ in requests]
        for state, cut_off in decoder.finished:
            self._usage.generated += len(state.generated_ids) * len(state.sample_indices)
            raw = self._tokenizer.decode(
                [token_id for token_id in state.generated_ids if token_id not in self._stop_ids]
            )
            completion = prompts[state.request_index].build_completion(raw, cut_off)
            completions[state.request_index] |= dict.fromkeys(state.sample_indices.tolist(), completion)
        return [[samples[index] for index in sorted(samples)] for samples in completions]

    def score_labels(self, requests: Sequence[LabelRequest]) -> list[LabelScores]:
        prompts = self._encoder.encode_requests(requests, self._usage)
        tries = list(map(self._encoder.encode_labels, prompts, requests))
        scores: dict[int, LabelScores] = {}
        with self._translate_errors():
            for backend, indices in self._activate_backends([trie.max_sequence_length for trie in tries]):
                for batch, logits in backend.compute_node_logits([tries[index] for index in indices]):
                    batch_indices = [indices[position] for position in batch]
                    nodes = [node for index in batch_indices for node in tries[index].nodes]
                    node_results = gather_log_probabilities(logits, nodes)
                    for index in batch_indices:
                        values = tries[index].sum_log_probabilities(node_results, self._encoder.decode_token)
                        scores[index] = LabelScores(values, prompts[index].truncated)
        return [scores[index] for index in range(len(requests))]
