"""Generation and label scoring on an OpenAI-compatible server."""

import re
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from harness.cache.fingerprints import compute_digest, compute_directory_digest
from harness.config.engine import EngineSettings
from harness.engines.chat_encoding import escape_control_tokens, join_raw_messages
from harness.engines.contract import (
    RAW_ROLE,
    Chat,
    Completion,
    LabelRequest,
    LabelScores,
    LogProbabilitiesUnavailableError,
    Request,
    Usage,
)
from harness.engines.grammar import build_gbnf_grammar, matches_constraint
from harness.engines.server.client import HttpClient
from harness.engines.server.endpoint import CompletionEndpoint
from harness.engines.server.label_estimates import estimate_label_log_probabilities
from harness.engines.server.response_cache import ResponseCache
from harness.engines.server.responses import Choice
from harness.errors import EngineError, InputError
from harness.util.console import logger
from harness.util.reasoning import strip_reasoning
from harness.util.seeding import derive_seed

_ResultT = TypeVar("_ResultT")
_ChoiceValidator = Callable[[Choice], None]

_CONTROL_TOKEN_PATTERN = re.compile(r"<[|｜][^|｜\s]*[|｜]>|</?(think|s|start_of_turn|end_of_turn)>|\[/?INST\]")
_RESERVED_FIELDS = ("messages", "n", "prompt", "stream")
_MAX_LABEL_TOKENS = 32
_DEFAULT_TOP_LOGPROBS = 20
# Sample from the full distribution. A server would otherwise apply the model's default sampling parameters.
_SAMPLING_OVERRIDES = {"top_k": 0, "min_p": 0, "chat_template_kwargs": {"enable_thinking": False}}
_DIALECT_FIELDS: dict[str, dict[str, Any]] = {
    "openai": {},
    "vllm": _SAMPLING_OVERRIDES | {"repetition_penalty": 1},
    "llama.cpp": _SAMPLING_OVERRIDES | {"repeat_penalty": 1},
}


class ServerEngine:
    """Implements `Engine` with an OpenAI-compatible server, and caches every response."""

    def __init__(self, settings: EngineSettings, model: str, usage: Usage, cache_path: Path | None = None) -> None:
        assert settings.server
        self._server, self._lock = settings.server, threading.Lock()
        for name in _RESERVED_FIELDS:
            if self._server.extra.get(name, False) is not False:
                raise InputError(f"engine.server.extra.{name} would replace a field that the engine needs. Remove it.")
        self._client, self._cache = HttpClient(self._server), ResponseCache(cache_path)
        self._endpoint = CompletionEndpoint(self._server, self._client, usage)
        self._model_directory = Path(model) if Path(model).is_dir() else None
        if self._model_directory and not self._server.model:
            raise InputError(
                f"the model {model} is a local directory, and engine.server.model is not set. Serve the directory, "
                "and pass its served name with --set engine.server.model=NAME."
            )
        self._model_name = self._server.model or model
        self._samples_per_request = self._server.samples_at_once

    @cached_property
    def _model_identity(self) -> list[Any]:
        """All available information that identifies the served weights. It is part of each cache key."""
        directory_digest = self._model_directory and compute_directory_digest(self._model_directory)
        identity: list[Any] = [self._server.url, directory_digest]
        if self._server.dialect != "openai":
            # llama.cpp serves its single model under any name, so the name is checked here.
            response = self._client.request_json("/models", None, dict)
            models = {model["id"]: model for model in response.get("data", [])}
            if self._model_name not in models:
                raise InputError(
                    f"{self._server.url} does not serve the model {self._model_name!r}. "
                    f"Set engine.server.model to one of: {', '.join(models)}."
                )
            identity += [models[self._model_name].get("root"), models[self._model_name].get("meta")]
        return identity

    def _run_concurrently(self, jobs: Sequence[Callable[[], _ResultT]]) -> list[_ResultT]:
        if jobs:
            _ = self._model_identity  # Evaluated here, or every worker thread would request it.
        return self._client.run_concurrently(jobs)

    def _get_cached_choice(self, key: str) -> Choice | None:
        choice = Choice.model_validate(response) if (response := self._cache.get_response(key)) else None
        return None if choice and choice.is_only_reasoning else choice  # Earlier versions cached such replies.

    def _fetch_choices(
        self, body: dict[str, Any], seed: int, samples: range, validate_choice: _ChoiceValidator
    ) -> list[Choice] | None:
        """Return one choice per sample, from the cache or the server, or None if the prompt exceeds the context."""
        keys = {index: compute_digest([self._model_identity, body, seed, index]) for index in samples}
        choices = {index: choice for index, key in keys.items() if (choice := self._get_cached_choice(key))}
        while missing := [index for index in samples if index not in choices][: self._samples_per_request]:
            sampling_fields = {"seed": derive_seed(seed, missing[0]) % 2**31}
            if len(missing) > 1:
                sampling_fields["n"] = len(missing)
            new_choices = self._endpoint.request_choices(sampling_fields | body)
            if new_choices is None:
                return None
            for choice in new_choices:
                if choice.is_only_reasoning:
                    max_tokens = body.get("max_completion_tokens") or body["max_tokens"]
                    raise EngineError(
                        f"{self._server.url} spent max_tokens={max_tokens} on reasoning, and returned no answer. "
                        "Disable reasoning with a field in engine.server.extra, or increase the limit, such as with "
                        "--set engine.server.extra.max_tokens=4096."
                    )
                if not choice.filtered:
                    validate_choice(choice)
            with self._lock:
                if len(new_choices) < len(missing) and self._samples_per_request > 1:
                    self._samples_per_request = 1
                    logger.warning(f"{self._server.url} ignores n={len(missing)}, so samples are requested separately.")
            choices |= dict(zip(missing, new_choices, strict=False))
            self._cache.store_responses(
                {keys[index]: choices[index].model_dump() for index in missing if index in choices}
            )
        return [choices[index] for index in samples]

    def _build_body(self, chat: Chat, template_arguments: Mapping[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
        dialect = self._server.dialect
        body: dict[str, Any] = {"model": self._model_name, "top_p": 1}
        body |= _DIALECT_FIELDS[dialect] | fields | self._server.extra
        if chat[0].role == RAW_ROLE:
            body["prompt"] = join_raw_messages(chat, _CONTROL_TOKEN_PATTERN)
            body.pop("chat_template_kwargs", None)
            if "top_logprobs" in body:
                body["logprobs"] = body.pop("top_logprobs")  # `/completions` takes the count in this field.
        else:
            body["messages"] = [
                {"role": message.role, "content": escape_control_tokens(message.content, _CONTROL_TOKEN_PATTERN)}
                for message in chat
            ]
            if template_arguments and dialect == "openai":
                raise InputError(
                    f"the chat template arguments {sorted(template_arguments)} require engine.server.dialect=vllm or "
                    "llama.cpp, not openai."
                )
            if template_arguments:
                body["chat_template_kwargs"] = {**(body["chat_template_kwargs"] or {}), **template_arguments}
        return body

    def _request_with_truncation(
        self,
        request: Request | LabelRequest,
        fields: dict[str, Any],
        seed: int,
        samples: range,
        validate_choice: _ChoiceValidator,
    ) -> tuple[list[Choice], bool]:
        """Return the choices for `request`, and whether its input text was truncated.

        Only the server can count tokens, so the input text is halved until the server accepts the prompt.
        """
        full_length = length = max(len(message.text) for message in request.chat)
        while True:
            chat = tuple(replace(message, text=message.text[:length]) for message in request.chat)
            body = self._build_body(chat, request.template_arguments, fields)
            if (choices := self._fetch_choices(body, seed, samples, validate_choice)) is not None:
                return choices, length < full_length
            if not (length := length // 2):
                raise InputError(
                    f"the prompt exceeds the context length of {self._server.url} even without the text. "
                    "Shorten the prompt, or increase the server's context length."
                )

    def _generate_samples(self, request: Request, samples: range) -> list[Completion]:
        fields: dict[str, Any] = {"temperature": request.temperature, "max_tokens": request.max_tokens}
        dialect = self._server.dialect
        if constraint := request.constraint:
            if dialect == "openai":
                raise InputError(
                    "constrained decoding requires engine.server.dialect=vllm or llama.cpp, not openai. "
                    "Use --set constrained=false."
                )
            grammar = {"grammar": build_gbnf_grammar(constraint)}
            fields |= {"structured_outputs": grammar} if dialect == "vllm" else grammar

        def validate_choice(choice: Choice) -> None:
            if constraint and not matches_constraint(constraint, choice.text, not choice.cut_off):
                raise InputError(
                    f"{self._server.url} ignores the constraint. Check that engine.server.dialect={dialect} is correct."
                )

        choices, truncated = self._request_with_truncation(request, fields, request.seed, samples, validate_choice)
        return [
            Completion("", choice.text, False, truncated, filtered=True)
            if choice.filtered
            else Completion(strip_reasoning(choice.text), choice.text, choice.cut_off, truncated)
            for choice in choices
        ]

    def generate(self, requests: Sequence[Request]) -> list[list[Completion]]:
        # Duplicate requests are sent once. A greedy request is normalised: its seed and sample count have no effect.
        normalized_requests = [
            request if request.temperature else replace(request, seed=0, samples=range(1)) for request in requests
        ]
        chunks = [
            (request, request.samples[start : start + self._samples_per_request])
            for request in dict.fromkeys(normalized_requests)
            for start in range(0, len(request.samples), self._samples_per_request)
        ]
        results = self._run_concurrently([partial(self._generate_samples, *chunk) for chunk in chunks])
        completions: dict[Request, list[Completion]] = {}
        for (request, _), samples in zip(chunks, results, strict=True):
            completions.setdefault(request, []).extend(samples)
        return [
            completions[normalized] * (1 if request.temperature else len(request.samples))
            for normalized, request in zip(normalized_requests, requests, strict=True)
        ]

    def _score_request(self, request: LabelRequest) -> LabelScores:
        def validate_choice(choice: Choice) -> None:
            if choice.text and not (choice.tokens and len(choice.tokens[0].top_logprobs) > 1):
                raise LogProbabilitiesUnavailableError(
                    f"{self._server.url} returned no log-probabilities. "
                    "Label scoring requires a server that supports top_logprobs."
                )

        if not self._server.extra.get("logprobs", True):
            raise LogProbabilitiesUnavailableError("engine.server.extra.logprobs disables log-probabilities.")
        max_tokens = request.max_tokens or min(_MAX_LABEL_TOKENS, max(len(label.encode()) for label in request.labels))
        # Some providers report probabilities after temperature scaling, which are all 0 or 1 at temperature 0.
        greedy_fields = {"temperature": 1, "top_p": 1e-6} if self._server.dialect == "openai" else {"temperature": 0}
        top_logprobs = self._server.extra.get("top_logprobs", _DEFAULT_TOP_LOGPROBS)
        fields = greedy_fields | {"max_tokens": max_tokens, "logprobs": True, "top_logprobs": top_logprobs}
        (choice,), truncated = self._request_with_truncation(request, fields, 0, range(1), validate_choice)
        log_probabilities = estimate_label_log_probabilities(choice, request.labels)
        return LabelScores(log_probabilities, truncated, choice.filtered, choice.text, choice.cut_off)

    def score_labels(self, requests: Sequence[LabelRequest]) -> list[LabelScores]:
        unique_requests = list(dict.fromkeys(requests))
        results = self._run_concurrently([partial(self._score_request, request) for request in unique_requests])
        scores = dict(zip(unique_requests, results, strict=True))
        return [scores[request] for request in requests]
