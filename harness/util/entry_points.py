"""Untyped lookup of plug-ins by entry point."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from harness.errors import InputError, format_unknown_name

FILE_TASK = "file"
"""The name of the task entry point that is used when `--task` is the path of a file."""


@cache
def get_entry_points(plugin_type: str) -> dict[str, EntryPoint]:
    """Return the entry points of `plugin_type` (task, system, engine or command), sorted by name."""
    entries = entry_points(group=f"toxicity_harness.{plugin_type}s")
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.name)}


def load_entry_point(plugin_type: str, name: str) -> Any:
    if name not in get_entry_points(plugin_type):
        raise InputError(format_unknown_name(plugin_type, name, get_entry_points(plugin_type).keys() - {FILE_TASK}))
    return get_entry_points(plugin_type)[name].load()
