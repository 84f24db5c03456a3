"""Loading settings from YAML files, with `extends` and overrides."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.config.base import AnySettings, validate_settings
from harness.errors import InputError, format_unknown_name
from harness.util.files import parse_yaml, read_text


def list_settings_names(directory: Path) -> list[str]:
    return sorted(path.stem for path in directory.glob("[!.]*.yaml"))


def find_settings_file(directory: Path, name: str, category: str = "recipe") -> Path:
    """Return `name` as a path if it has a YAML suffix, or else the preset `name` in `directory`."""
    if name.lower().endswith((".yaml", ".yml")):
        return Path(name)
    if name not in list_settings_names(directory):
        raise InputError(format_unknown_name(category, name, list_settings_names(directory)))
    return directory / f"{name}.yaml"


def read_settings_file(path: Path, directory: Path, visited_paths: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Return the values in `path`, merged over those of the file or preset in `directory` that it `extends`."""
    if path.resolve() in visited_paths:
        raise InputError(f"{path}: the file extends itself. Remove the cycle from 'extends'.")
    values = parse_yaml(read_text(path), path) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path}: expected a mapping of keys to values, got {type(values).__name__}.")
    parent_name = values.pop("extends", None)
    if parent_name is None:
        return values
    parent_path = path.parent / find_settings_file(directory, str(parent_name))
    return _merge_nested(read_settings_file(parent_path, directory, (*visited_paths, path.resolve())), values)


def _merge_nested(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        are_both_mappings = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = _merge_nested(merged[key], value) if are_both_mappings else value
    return merged


def apply_overrides(values: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` merged with `overrides`, in which `{"a.b": 1}` means `{"a": {"b": 1}}`."""
    merged = dict(values)
    for dotted_key, value in overrides.items():
        top_level_key, *nested_keys = dotted_key.split(".")
        for key in reversed(nested_keys):
            value = {key: value}
        merged = _merge_nested(merged, {top_level_key: value})
    return merged


def list_dotted_keys(values: Mapping[str, Any]) -> list[str]:
    """Return the dotted key of each value in `values` that is not itself a mapping."""
    return [
        f"{key}{suffix}"
        for key, value in values.items()
        for suffix in ([f".{nested}" for nested in list_dotted_keys(value)] if isinstance(value, dict) else [""])
    ]


def load_settings(
    settings_class: type[AnySettings],
    path: Path,
    overrides: Mapping[str, Any] | None = None,
    presets: Path | None = None,
) -> AnySettings:
    """Read the YAML file `path`, resolve `extends` against the directory `presets`, apply `overrides` and validate."""
    values = read_settings_file(path, presets or path.parent)
    settings = validate_settings(settings_class, values, path, read_text(path))
    return validate_settings(settings_class, apply_overrides(values, overrides), "--set") if overrides else settings
