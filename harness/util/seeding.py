"""Seeds derived from values."""

import hashlib
from dataclasses import is_dataclass

from harness.util.canonical import MESSAGE_FIELDS, get_canonical_fields


def derive_seed(*parts: object) -> int:
    """Return a 56-bit seed that depends only on `parts`, and on no generator state.

    Args:
        *parts: None, booleans, numbers, strings, chat messages, or tuples and lists of these.

    Raises:
        TypeError: If a part has any other type.
    """
    return int.from_bytes(hashlib.sha256(_encode_part(parts).encode()).digest()[:7])


def _encode_part(part: object) -> str:
    """Encode `part` in Python literal syntax. Published scores and cached server responses depend on every byte."""
    # Exact types only: the literal of a subclass, such as an enum or a numpy scalar, contains its class name.
    if part is None or type(part) in (bool, int, float, str):
        return repr(part)
    if isinstance(part, list):
        return f"[{', '.join(map(_encode_part, part))}]"
    if isinstance(part, tuple):
        return f"({', '.join(map(_encode_part, part))}{',' if len(part) == 1 else ''})"
    if is_dataclass(part) and (values := get_canonical_fields(part)).keys() >= set(MESSAGE_FIELDS):
        return f"Message({', '.join(f'{name}={_encode_part(value)}' for name, value in values.items())})"
    raise TypeError(f"derive_seed cannot encode a part of type {type(part).__name__}. Convert it to an int or a str.")
