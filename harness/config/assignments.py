"""Settings as the `KEY=VALUE` text that `--set` accepts."""

import shlex
import sys
from collections.abc import Mapping
from typing import Any

import yaml
from pydantic_core import to_jsonable_python


class _SingleLineDumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if text.isprintable() else '"')


_SingleLineDumper.add_representer(str, _SingleLineDumper.represent_text)


def flatten_settings(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the nested `values` by dotted key."""
    flat_values: dict[str, Any] = {}
    for key, value in values.items():
        is_section = isinstance(value, dict) and value
        flat_values |= flatten_settings(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat_values


def format_assignment(key: str, value: Any) -> str:
    """Return `KEY=VALUE` as one shell word, from which `--set` reads `value` back."""
    sequence = yaml.dump(
        [to_jsonable_python(value)],
        Dumper=_SingleLineDumper,
        default_flow_style=True,
        allow_unicode=True,
        sort_keys=False,
        width=sys.maxsize,
    )
    return shlex.quote(f"{key}={sequence.strip()[1:-1]}")


def format_assignments(overrides: Mapping[str, Any]) -> list[str]:
    """Return the result of `format_assignment` for each item of `overrides`."""
    return [format_assignment(key, value) for key, value in overrides.items()]
