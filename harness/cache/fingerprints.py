"""Digests of the values, files and source code that can change a result."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from harness.cache.source_files import SCORING_COMPONENT, find_components, normalize_source
from harness.util.canonical import IDENTITY_CONTEXT, get_canonical_fields

_DIGEST_LENGTH = 16
_DESKTOP_METADATA = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|ehthumbs\.db|desktop\.ini|Icon\r", re.IGNORECASE)
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


def compute_digest(value: Any) -> str:
    """Return the digest of `value` as canonical JSON. It depends on no class name and on no operational setting.

    Example ids and published data fingerprints are such digests, so the encoding must not change.
    """
    encoded = to_jsonable_python(_encode_records(value), context=IDENTITY_CONTEXT, fallback=_encode_range)
    return _hash_bytes(json.dumps(encoded, sort_keys=True).encode())


def _encode_records(value: Any) -> Any:
    """Replace each dataclass instance in `value` with its canonical fields."""
    if type(value) in _SCALAR_TYPES:
        return value
    if isinstance(value, (list, tuple)):
        return [_encode_records(item) for item in value]
    if is_dataclass(value):
        value = get_canonical_fields(value)
    elif not isinstance(value, Mapping):
        return value
    return {key: _encode_records(item) for key, item in value.items()}


def _encode_range(value: range) -> list[int]:
    return [value.start, value.stop, value.step]


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]


def compute_file_digest(path: Path) -> str:
    """Return the digest of the content of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGEST_LENGTH]


def compute_directory_digest(directory: Path, excluded_file: str = "") -> str:
    """Return the digest of the relative paths and contents of the files under `directory`.

    `excluded_file` is omitted, and so are the metadata files that Finder and Explorer add to a directory.
    """
    paths = (
        path
        for path in directory.rglob("*")
        if path != directory / excluded_file and path.is_file() and not _DESKTOP_METADATA.fullmatch(path.name)
    )
    return compute_digest({path.relative_to(directory).as_posix(): compute_file_digest(path) for path in paths})


def compute_component_digests(primary_class: type, *other_classes: type) -> dict[str, str]:
    """Return the digest of each source component that `find_components` lists for these classes, by name."""
    return {
        component: compute_digest(
            {name: _hash_bytes(normalize_source(path.read_bytes(), path.suffix)) for name, path in paths.items()}
        )
        for component, paths in sorted(find_components(primary_class, *other_classes).items())
    }


def compute_source_digest(primary_class: type, *other_classes: type) -> str:
    """Return one digest of all source components of these classes, except scoring."""
    digests = compute_component_digests(primary_class, *other_classes)
    del digests[SCORING_COMPONENT]
    return compute_digest(digests)
