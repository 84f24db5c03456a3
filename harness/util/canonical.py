"""The canonical form of records, from which seeds and fingerprints are computed.

Records are recognised by their field names, so a class can be renamed or moved without changing any hash.
"""

from dataclasses import MISSING, Field, fields
from functools import cache
from typing import Any

IDENTITY_CONTEXT = "identity"
"""The pydantic serialisation context in which a model omits the settings that cannot change a result."""

MESSAGE_FIELDS = ("role", "text", "before", "after")
_FORMAT_1_LAYOUTS = (
    MESSAGE_FIELDS,
    ("input", "gold", "cluster", "tags"),  # Example
    ("id", "text", "turns"),  # Input
    ("role", "content"),  # Turn
    ("unsafe", "categories", "probability"),  # Verdict
    ("quads", "malformed"),  # Answer
)
"""The fields that published seeds and fingerprints were computed from. Never edit a layout."""


def get_canonical_fields(record: Any) -> dict[str, Any]:
    """Return the fields of the dataclass instance `record` that are hashed.

    If `record` has all the fields of a format 1 layout, a field outside that layout is included only when it differs
    from its default. Adding a field with a default therefore changes no existing hash.
    """
    required_names, defaults = _partition_fields(type(record))  # type: ignore[arg-type]
    values = {name: getattr(record, name) for name in required_names}
    for name, default in defaults.items():
        if (value := getattr(record, name)) != default:
            values[name] = value
    return values


@cache
def _partition_fields(record_class: type) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Return the names of the fields that are always hashed, and the defaults of the other fields."""
    fields_by_name = {field.name: field for field in fields(record_class)}
    layout = next((layout for layout in _FORMAT_1_LAYOUTS if fields_by_name.keys() >= set(layout)), None)
    if layout is None:
        return tuple(fields_by_name), {}
    return layout, {name: _get_default(field) for name, field in sorted(fields_by_name.items()) if name not in layout}


def _get_default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()
