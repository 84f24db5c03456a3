"""The command, and the settings files, that train an exported system again."""

import re
import shlex
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import yaml

from harness.pipeline.sharing.redaction import get_file_name, redact_values
from harness.records import Mark
from harness.store.result import Result
from harness.store.trained_system import SystemMetadata, TrainedSystem

_HARDWARE_FILE = "hardware.yaml"
_OPTIONS_WITH_FLAGS = (
    "protocol",
    "taxonomy",
    "attacks",
    "column",
    "unsafe_label",
    "label_threshold",
    "groups",
    "encoding",
)
_TRAIN_LIMIT_PATTERN = re.compile(r"trained on a sample of at most ([\d,]+)")


def _get_recipe_file_name(metadata: SystemMetadata) -> str:
    """The file keeps the recipe's name, which is part of a run's identity."""
    return f"recipes/{metadata.recipe}.yaml"


def build_settings_files(system: TrainedSystem) -> dict[str, str]:
    """Return the content of the recipe, and of the hardware file unless it is the default, by relative path."""
    settings = deepcopy(system.metadata.settings)
    for unused_key in system.recipe.list_unused_keys():  # A user's recipe file may not set these.
        *parent_keys, key = unused_key.split(".")
        parent = settings
        for parent_key in parent_keys:
            parent = parent.get(parent_key) or {}
        parent.pop(key, None)
    files = {_get_recipe_file_name(system.metadata): settings}
    if system.metadata.hardware:
        files[_HARDWARE_FILE] = system.metadata.hardware
    return {name: yaml.safe_dump(values, allow_unicode=True, sort_keys=False) for name, values in files.items()}


def _format_task_options(task_options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in redact_values(task_options, {}).items():
        if key == "taxonomy":
            value = get_file_name(value)
        elif isinstance(value, Mapping):
            names_by_role = {role: names if isinstance(names, list) else [names] for role, names in value.items()}
            value = [f"{role}={name}" for role, names in names_by_role.items() for name in names]
        elif key in ("attacks", "groups") and isinstance(value, list):
            value = ",".join(value)
        for item in value if isinstance(value, list) else [value]:
            if key in _OPTIONS_WITH_FLAGS:
                yield from (f"--{key.replace('_', '-')}", str(item))
            elif key != "judge":  # The recipe holds it.
                yield from ("--task-option", f"{key}={item}")


def format_command(metadata: SystemMetadata, result: Result | None) -> str:
    """Return the command that reproduces `result`, or only the training if there is none."""
    task = result.task if result else metadata.trained_on
    words = ["harness", "run" if result else "train", "--system", metadata.system, "--task", task]
    words += ["--recipe", _get_recipe_file_name(metadata), "--seed", str(metadata.seed)]
    if task != metadata.trained_on:
        words += ["--train-on", metadata.trained_on]
    if Mark.REFIT in metadata.marks:
        words.append("--refit")
    if train_limit := _TRAIN_LIMIT_PATTERN.search(metadata.marks.get(Mark.PARTIAL, "")):
        words += ["--train-limit", train_limit[1].replace(",", "")]
    if metadata.hardware:
        words += ["--hardware", _HARDWARE_FILE]
    if result:
        words += ["--split", result.split, *_format_task_options(result.task_options)]
        if result.marks.get(Mark.PARTIAL) != metadata.marks.get(Mark.PARTIAL):
            words += ["--limit", str(result.n)]
    return shlex.join(words)
