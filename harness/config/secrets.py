"""Secrets in request fields. Settings are stored with a run, so they hold a reference to an environment variable."""

import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from harness.errors import InputError

KEY_VARIABLE = "HARNESS_API_KEY"
"""The prefix of the environment variables that may be sent to a server. A recipe can name no other variable."""

_REFERENCE_PATTERN = re.compile(rf"\$\{{({KEY_VARIABLE}\w*)\}}")
_SECRET_NAME_PATTERN = re.compile(
    r"((?<!cache)(?<!idempotency)key|(?<!bos)(?<!eos)(?<!pad)(?<!stop)token|secret|passw(or)?d|auth|authorization"
    r"|credentials?|signature)$"
)
_SECRET_VALUE_PATTERN = re.compile(r"(sk-|hf_|AIza|Bearer )\S{8,}$")


def map_strings(value: Any, convert: Callable[[str, str], Any], path: str = "") -> Any:
    """Return the JSON `value` with each string replaced by `convert(dotted_path, string)`. Keys are unchanged."""
    if isinstance(value, Mapping):
        return {key: map_strings(item, convert, f"{path}.{key}".lstrip(".")) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, convert, path) for item in value]
    return convert(path, value) if isinstance(value, str) else value


def _list_secrets() -> list[str]:
    values = (value.strip() for name, value in os.environ.items() if name.startswith(KEY_VARIABLE))
    return sorted(filter(None, values), key=len, reverse=True)


def _is_secret(path: str, value: str) -> bool:
    if not value or _REFERENCE_PATTERN.search(value):
        return False
    names = re.sub(r"[-_]", "", path.lower()).split(".")
    return any(map(_SECRET_NAME_PATTERN.search, names)) or bool(_SECRET_VALUE_PATTERN.match(value))


def reject_secrets(fields: Any) -> Any:
    """Return the request `fields`, or raise `ValueError` if a field's name or value looks like a secret."""

    def check_field(path: str, value: str) -> None:
        if _is_secret(path, value):
            raise ValueError(
                f"the field {path} looks like a secret, and settings are stored with the run. Put its value in the "
                f"environment variable {KEY_VARIABLE}, and set the field to '${{{KEY_VARIABLE}}}'"
            )

    map_strings(fields, check_field)
    return fields


def replace_stored_secrets(settings: Any) -> Any:
    """Replace each secret under `server.extra`, which format 1 could store, with a reference to `KEY_VARIABLE`."""

    def replace_field(path: str, value: str) -> str:
        field_path = path.partition("server.extra.")[2]
        return f"${{{KEY_VARIABLE}}}" if field_path and _is_secret(field_path, value) else value

    return map_strings(settings, replace_field)


def expand_secret_references(fields: Any) -> Any:
    """Return `fields` with each `${HARNESS_API_KEY...}` replaced by that variable. Never pass dataset text."""

    def read_variable(match: re.Match[str]) -> str:
        if not (value := os.environ.get(match[1], "").strip()):
            raise InputError(f"a request field refers to the environment variable {match[1]}, which is not set.")
        return value

    return map_strings(fields, lambda _, value: _REFERENCE_PATTERN.sub(read_variable, value))


def redact_secrets(text: str) -> str:
    """Mask the value of each `HARNESS_API_KEY...` variable in `text`."""
    for secret in _list_secrets():
        text = text.replace(secret, "***")
    return text
