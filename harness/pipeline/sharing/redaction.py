"""Removal of local paths, server addresses and secrets from stored settings."""

import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any

from harness.config.secrets import map_strings, redact_secrets

PLACEHOLDER_URL = "https://server.invalid"
_ABSOLUTE_PATH_PATTERN = re.compile(r"(~|\.\.|/[^/\n]+|[A-Za-z]:|\\\\[^\\\n]+)[/\\][^\n]*[^/\\\n][/\\]?")
# The fingerprint of a local file or model has 16 digits, and that of a Hub model is a commit hash.
_LOCAL_FINGERPRINT_PATTERN = re.compile(r"(?:weights|file) \d+ \((.+)\) [0-9a-f]{16}")


def get_file_name(path: str) -> str:
    """Return the last component of a POSIX or Windows path."""
    return PureWindowsPath(path).name


def redact_values(values: Any, fingerprints: Mapping[str, str]) -> Any:
    """Return the JSON `values` with each local path as `./NAME`, each `url` as a placeholder, and API keys masked.

    A relative path is recognised by its entry in the run's `fingerprints`.
    """
    matches = (_LOCAL_FINGERPRINT_PATTERN.fullmatch(f"{key} {digest}") for key, digest in fingerprints.items())
    local_names = {match[1] for match in matches if match}

    def redact_value(key: str, value: str) -> str:
        if key.rpartition(".")[2] == "url":
            return PLACEHOLDER_URL
        name = get_file_name(value)
        if name != value and (name in local_names or _ABSOLUTE_PATH_PATTERN.fullmatch(value)):
            return f"./{name}"
        return redact_secrets(value)

    return map_strings(values, redact_value)
