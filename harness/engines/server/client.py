"""The HTTP client for a model server: authentication, rate limiting, timeouts, retries and the request limit."""

import json
import os
import random
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from email.utils import mktime_tz, parsedate_tz
from typing import Any, TypeVar

import httpx

from harness.config.engine import HttpSettings
from harness.config.secrets import redact_secrets
from harness.errors import EngineError, InputError

_ResultT = TypeVar("_ResultT")

INITIAL_BACKOFF_SECONDS = 1.0
_MAX_BACKOFF_SECONDS = 60
_MAX_RETRY_AFTER_SECONDS = 600
_MAX_EXCERPT_LENGTH = 400
_RETRYABLE_STATUS_CODES = frozenset({408, 409, 429, 500, 502, 503, 504, 520, 522, 524, 529})
_CONTENT_FILTER_PATTERN = re.compile(
    r"content[ _-]?(filter|policy|management policy|exists risk)|data_?inspection_?failed|ResponsibleAIPolicyViolation"
    r"|prohibited_content|(input|prompt) was flagged|敏感内容",
    re.IGNORECASE,
)


class RequestRejectedError(EngineError):
    """The server rejected a request with a non-retryable status code."""


class ContentFilteredError(RequestRejectedError):
    """The provider's content policy rejected a request."""


class TransientResponseError(EngineError):
    """A successful HTTP response reports a failure that a retry may fix."""


def _parse_retry_after(header: str) -> float:
    """Return the delay in seconds of a Retry-After header, which holds either seconds or an HTTP date."""
    if header.replace(".", "", 1).isdecimal():
        return float(header)
    date = parsedate_tz(header)
    return mktime_tz(date) - time.time() if date else 0


def _get_embedded_status(payload: Any) -> int | None:
    """Return the HTTP status of an error that a gateway sent in a successful response, or None if there is none."""
    if not (isinstance(payload, dict) and (error := payload.get("error"))):
        return None
    code = str(error.get("code") if isinstance(error, dict) else "")
    return int(code) if re.fullmatch(r"[45]\d\d", code) else httpx.codes.BAD_GATEWAY


def format_excerpt(text: str) -> str:
    """Return the start of a response body on one line, without API keys."""
    return " ".join(redact_secrets(text).split())[:_MAX_EXCERPT_LENGTH]


class HttpClient:
    """A JSON client that worker threads share, with jittered exponential backoff and a circuit breaker."""

    def __init__(self, settings: HttpSettings) -> None:
        self._settings = settings
        self._api_key = os.environ.get(settings.key_variable, "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise InputError(
                f"{settings.key_variable} contains a non-ASCII or non-printable character. Set it to a valid API key."
            )
        scheme = "Bearer " if settings.key_header.lower() == "authorization" else ""
        self._client = httpx.Client(
            headers={settings.key_header: scheme + self._api_key} if self._api_key else {},
            timeout=settings.timeout_seconds,
            limits=httpx.Limits(max_connections=None),
        )
        self._lock, self._cancel_event = threading.Lock(), threading.Event()
        self._jitter = random.Random()  # Not the global generator, whose state a seeded run depends on.
        self._request_count, self._next_request_time, self._retry_after_time = 0, 0.0, 0.0
        self._last_error: EngineError | None = None
        self._consecutive_failures = 0

    def run_concurrently(self, jobs: Sequence[Callable[[], _ResultT]]) -> list[_ResultT]:
        """Run `jobs`, which call `request_json`, in a thread pool, and return their results in order.

        After a failure or Ctrl-C, in-flight requests still finish, so that their responses can be cached.
        """
        with ThreadPoolExecutor(self._settings.concurrency) as pool:
            futures = [pool.submit(job) for job in jobs]
            try:
                for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                    future.result()
            finally:
                self._cancel_event.set()
                pool.shutdown(cancel_futures=True)
                self._cancel_event.clear()
        return [future.result() for future in futures]

    def request_json(self, path: str, body: Any, parse_payload: Callable[[Any], _ResultT]) -> _ResultT:
        """POST `body` to `path`, or GET `path` if `body` is None, and return `parse_payload` of the JSON response.

        Transient errors, including a `TransientResponseError` from `parse_payload`, are retried up to `retries` times.
        """
        settings = self._settings
        if self._last_error and self._consecutive_failures > settings.concurrency:
            raise self._last_error
        for attempt in range(settings.retries + 1):
            self._wait_for_rate_limit(counts_toward_limit=body is not None)
            try:
                response, text = self._send_request(path, body)
                payload = json.loads(text) if response.is_success else None
                status = _get_embedded_status(payload) if response.is_success else response.status_code
                if status is None:
                    result = parse_payload(payload)
                    self._consecutive_failures = 0
                    return result
                description = self._classify_http_error(response, status, text)
            except TransientResponseError as error:
                description = str(error)
            except (httpx.HTTPError, json.JSONDecodeError) as error:
                description = f"{type(error).__name__}: {format_excerpt(str(error))}"
            if attempt < settings.retries:
                backoff_seconds = min(_MAX_BACKOFF_SECONDS, INITIAL_BACKOFF_SECONDS * 2**attempt)
                self._cancel_event.wait(backoff_seconds * self._jitter.uniform(0.5, 1.5))
        self._last_error = EngineError(
            f"the request to {settings.url} failed {attempt + 1} times "
            f"({settings.key_prefix}retries={settings.retries}). Last error: {description}"
        )
        self._consecutive_failures += 1
        raise self._last_error

    def _wait_for_rate_limit(self, counts_toward_limit: bool) -> None:
        """Block until `requests_per_minute` and the latest Retry-After header allow another request."""
        settings = self._settings
        while not self._cancel_event.is_set():
            with self._lock:
                if counts_toward_limit and self._request_count >= settings.max_requests:
                    raise EngineError(
                        f"the request limit {settings.key_prefix}max_requests={settings.max_requests} is reached. "
                        "Run the command again to continue, or increase the limit."
                    )
                delay = max(self._next_request_time, self._retry_after_time) - time.monotonic()
                if delay <= 0:
                    self._request_count += counts_toward_limit
                    if settings.requests_per_minute:
                        self._next_request_time = time.monotonic() + 60 / settings.requests_per_minute
                    return
            self._cancel_event.wait(delay)
        raise EngineError(f"the request to {settings.url} was cancelled because a concurrent request failed.")

    def _send_request(self, path: str, body: Any) -> tuple[httpx.Response, str]:
        settings = self._settings
        base_url, separator, query = settings.url.partition("?")
        url = base_url + path + separator + query
        # httpx's timeout applies per read, and a busy server may stream blank lines indefinitely.
        deadline, chunks = time.monotonic() + settings.timeout_seconds, []
        with self._client.stream("GET" if body is None else "POST", url, json=body) as response:
            for chunk in response.iter_text():
                chunks.append(chunk)
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout(f"exceeded {settings.key_prefix}timeout_seconds={settings.timeout_seconds}")
        return response, "".join(chunks)

    def _classify_http_error(self, response: httpx.Response, status: int, text: str) -> str:
        """Return a description of a retryable error and record its Retry-After delay. Raise for any other error."""
        url, description = self._settings.url, f"HTTP {response.status_code}: {format_excerpt(text)}"
        # A filter that is merely unavailable returns 5xx, which must not become a verdict.
        is_policy_status = status in (400, 403, 422, 451) or (response.is_success and status == httpx.codes.BAD_GATEWAY)
        if is_policy_status and _CONTENT_FILTER_PATTERN.search(text):
            raise ContentFilteredError(f"{url} returned {description}")
        if status == 401 or (status == 403 and "logprobs" not in text):
            # The response body is omitted, because some providers echo part of the API key.
            reason = "was rejected" if self._api_key else "is not set"
            raise InputError(f"{url} returned HTTP {status}: the API key in {self._settings.key_variable} {reason}.")
        if status in (402, 404, 405) or response.is_redirect:
            raise InputError(f"{url} returned {description}")
        if status not in _RETRYABLE_STATUS_CODES:
            raise RequestRejectedError(f"{url} returned {description}")
        delay = _parse_retry_after(response.headers.get("Retry-After", ""))
        if delay > _MAX_RETRY_AFTER_SECONDS:
            self._last_error = EngineError(
                f"{url} sent a Retry-After of {delay:,.0f} seconds, above the maximum of {_MAX_RETRY_AFTER_SECONDS}. "
                f"It returned {description}"
            )
            self._consecutive_failures += self._settings.concurrency + 1  # Opens the circuit breaker.
            raise self._last_error
        with self._lock:
            self._retry_after_time = max(self._retry_after_time, time.monotonic() + delay)
        return description
