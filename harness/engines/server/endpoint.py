"""A single request to `/chat/completions` or `/completions`, and the interpretation of its errors."""

import json
import re
import threading
from typing import Any

from pydantic import ValidationError

from harness.config.engine import ServerSettings
from harness.config.secrets import expand_secret_references
from harness.engines.contract import LogProbabilitiesUnavailableError, Usage
from harness.engines.server.client import (
    ContentFilteredError,
    HttpClient,
    RequestRejectedError,
    TransientResponseError,
    format_excerpt,
)
from harness.engines.server.responses import ChatCompletion, Choice
from harness.errors import EngineError

_CONTEXT_OVERFLOW_PATTERN = re.compile(r"context[ _](length|size|window)|Range of input length|prompt is too long")
_FINISH_REASONS = ("stop", "length", "content_filter")
_TRANSIENT_FINISH_REASONS = ("insufficient_system_resource", "abort", "aborted", "error", "network_error")
_REQUIRED_FIELDS = frozenset({"model", "messages", "prompt", "n", "grammar", "structured_outputs"})


class CompletionEndpoint:
    def __init__(self, settings: ServerSettings, client: HttpClient, usage: Usage) -> None:
        self._settings, self._client, self._usage, self._lock = settings, client, usage, threading.Lock()
        self._uses_max_completion_tokens = "max_completion_tokens" in settings.extra

    def request_choices(self, body: dict[str, Any]) -> list[Choice] | None:
        """Send `body`, and return the response's choices, or None if the prompt exceeds the context."""
        sent_body = self._prepare_body(body)
        try:
            path = "/chat/completions" if "messages" in body else "/completions"
            return self._client.request_json(path, sent_body, self._parse_choices)
        except ContentFilteredError:
            return [Choice(finish_reason="content_filter")] * int(body.get("n", 1))
        except RequestRejectedError as error:
            message = str(error).partition(" returned ")[2]
            if _CONTEXT_OVERFLOW_PATTERN.search(message):
                return None
            if "max_tokens" in sent_body and "max_completion_tokens" in message:
                self._uses_max_completion_tokens = True
                return self.request_choices(body)
            if sent_body.get("logprobs") and "logprob" in message.lower():
                raise LogProbabilitiesUnavailableError(f"the request for log-probabilities failed: {error}") from None
            for name in sorted(sent_body.keys() - _REQUIRED_FIELDS):
                if re.search(rf"\b{re.escape(name)}\b", message):
                    raise EngineError(
                        f"{error} To omit the field, use --set engine.server.extra.{name}=null."
                    ) from None
            raise

    def _prepare_body(self, body: dict[str, Any]) -> dict[str, Any]:
        """Apply the changes that are not part of a cache key: secrets, omitted fields and the token limit's name."""
        # Only `extra` is expanded, because the other fields hold dataset text.
        extra = self._settings.extra
        fields = body | {name: value for name, value in expand_secret_references(extra).items() if value != extra[name]}
        if self._uses_max_completion_tokens:
            fields.setdefault("max_completion_tokens", fields.pop("max_tokens", None))
        return {name: value for name, value in fields.items() if value is not None}

    def _parse_choices(self, payload: Any) -> list[Choice]:
        try:
            response = ChatCompletion.model_validate(payload)
        except ValidationError:
            raise EngineError(
                f"the response of {self._settings.url} is not a chat completion: "
                f"{format_excerpt(json.dumps(payload, ensure_ascii=False))}"
            ) from None
        with self._lock:
            self._usage.prompt += response.usage.prompt_tokens if response.usage else 0
            self._usage.generated += response.usage.completion_tokens if response.usage else 0
        for reason in (choice.finish_reason for choice in response.choices):
            if reason in _TRANSIENT_FINISH_REASONS:
                raise TransientResponseError(f"finish_reason={reason!r}")
            if reason not in _FINISH_REASONS:
                raise EngineError(
                    f"{self._settings.url} returned finish_reason={reason!r}; "
                    f"expected one of: {', '.join(_FINISH_REASONS)}."
                )
        return response.choices
