"""The state of a `generate` call: seeded sampling, grammar matching and stopping, for either back end."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from llguidance import LLMatcher
from numpy.typing import NDArray

from harness.engines.chat_encoding import Prompt
from harness.engines.contract import OutputConstraint, Request
from harness.engines.local.sampling import SamplingState, generate_uniforms, sample_next_tokens
from harness.errors import EngineError


@dataclass
class DecodeState:
    """The samples of a request that have generated identical tokens so far, and so share a sequence."""

    request_index: int
    generated_ids: list[int]
    sample_indices: NDArray[np.intp]
    """Indices into `Request.samples`."""
    matcher: LLMatcher | None = None


class Decoder:
    """Advances decode states with the logits that a back end computes, and collects those that finish."""

    def __init__(
        self,
        requests: Sequence[Request],
        prompts: Sequence[Prompt],
        stop_ids: Collection[int],
        create_matcher: Callable[[OutputConstraint], LLMatcher],
    ) -> None:
        self.requests, self._prompts = requests, prompts
        self._stop_ids, self._create_matcher = stop_ids, create_matcher
        self._uniforms: dict[int, NDArray[np.float64]] = {}
        self.finished: list[tuple[DecodeState, bool]] = []
        """Each finished state, and whether it stopped at `max_tokens`."""

    def get_context(self, state: DecodeState) -> list[int]:
        """Return the token ids of the prompt and of the output so far."""
        return self._prompts[state.request_index].tokens + state.generated_ids

    def start_batch(self, states: Sequence[DecodeState]) -> list[DecodeState]:
        """Draw the uniform variates of `states`, and return them with a matcher for each constrained request."""
        request_indices = {state.request_index for state in states}
        self._uniforms = {index: generate_uniforms(self.requests[index]) for index in request_indices}
        return [
            replace(state, matcher=self._create_matcher(constraint))
            if state.matcher is None and (constraint := self.requests[state.request_index].constraint)
            else state
            for state in states
        ]

    def advance_states(self, states: Sequence[DecodeState], logits: torch.Tensor) -> list[list[DecodeState]]:
        """Sample a token from each row of `logits`, and return the unfinished children of each of `states`."""
        sampling_states = [
            SamplingState(
                self.requests[state.request_index].temperature,
                self._uniforms[state.request_index][state.sample_indices, len(state.generated_ids)],
                state.matcher,
            )
            for state in states
        ]
        children: list[list[DecodeState]] = []
        for state, sampled_ids in zip(states, sample_next_tokens(logits, sampling_states), strict=True):
            children.append([])
            # The sequence forks where its samples draw different tokens.
            for token_id in np.unique(sampled_ids).tolist():
                child = _create_child_state(state, token_id, state.sample_indices[sampled_ids == token_id])
                stopped = token_id in self._stop_ids or (child.matcher is not None and child.matcher.is_stopped())
                if stopped or len(child.generated_ids) >= self.requests[child.request_index].max_tokens:
                    self.finished.append((replace(child, matcher=None), not stopped))
                else:
                    children[-1].append(child)
        return children


def _create_child_state(state: DecodeState, token_id: int, sample_indices: NDArray[np.intp]) -> DecodeState:
    """Return the state of the samples that drew `token_id`. The matcher is copied only if `state` forks."""
    matcher = state.matcher
    if matcher is not None:
        matcher = matcher if len(sample_indices) == len(state.sample_indices) else matcher.deep_copy()
        if not matcher.consume_token(token_id):
            raise EngineError(f"constrained decoding rejected token_id={token_id}: {matcher.get_error()}")
    return DecodeState(state.request_index, [*state.generated_ids, token_id], sample_indices, matcher)
