"""The key that identifies a method: the runs that share it are seeds of one experiment."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from harness.cache.fingerprints import compute_digest
from harness.config.assignments import flatten_settings
from harness.config.engine import ServerSettings
from harness.store.result import Result


def list_operational_keys(settings: Mapping[str, Any]) -> set[str]:
    """Return the dotted keys that cannot change a reply from a server in `settings`."""
    prefixes = [key.removesuffix("url") for key in flatten_settings(settings) if key.rpartition(".")[2] == "url"]
    return {prefix + key for prefix in prefixes for key in ServerSettings.operational_keys}


def format_task_options(result: Result) -> list[str]:
    """Return `name=value` for each task option but the protocol. A file has only its name: the schema holds it."""
    return [
        f"{name}={' '.join(map(str, value)) if isinstance(value, list) else PurePath(str(value)).name}"
        for name, value in sorted(result.task_options.items())
        if name != "protocol"
    ]


def compute_method_key(result: Result) -> str:
    """Return a key shared by the runs that differ only in their seed and in operational server settings."""
    input_fingerprints = {name: value for name, value in result.fingerprints.items() if name != "trained_system"}
    operational_keys = list_operational_keys(result.settings)
    settings = {key: value for key, value in flatten_settings(result.settings).items() if key not in operational_keys}
    task = [result.task_schema, format_task_options(result), result.folds]
    return compute_digest([result.system, settings, result.trained_on, input_fingerprints, result.marks, task])
