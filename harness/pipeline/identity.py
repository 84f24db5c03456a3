"""The source code that a training or a prediction depends on, and the explanation of a retraining."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from harness.cache.fingerprints import compute_component_digests
from harness.cache.source_files import PROMPTS_COMPONENT
from harness.config.engine import EngineSettings
from harness.config.recipe import Recipe
from harness.errors import InputError
from harness.store.result import RUN_METADATA_FILE, read_stored_model
from harness.store.trained_system import SystemMetadata, TrainedSystem
from harness.system import PROMPTS_FILE
from harness.util.console import logger
from harness.util.entry_points import get_entry_points


def list_plugin_engines(recipe: Recipe, training_only: bool = False) -> list[type]:
    """Return the classes of the third-party engines that `recipe` names. `training_only` skips its inference keys."""
    values = [getattr(recipe, key, None) for key in recipe.dump_settings(training_only)]
    entry_points = [get_entry_points("engine").get(name) for name in _find_engine_names(values)]
    # The built-in engines are always hashed, and loading one would import torch.
    engines = [entry.load() for entry in entry_points if entry and not entry.module.startswith("harness.")]
    return [engine for engine in engines if isinstance(engine, type)]


def _find_engine_names(value: Any) -> Iterator[str]:
    if isinstance(value, EngineSettings):
        yield value.name
    elif isinstance(value, BaseModel | dict):
        yield from _find_engine_names(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _find_engine_names(item)


def compute_inference_digests(trained_system: TrainedSystem, task_class: type) -> dict[str, str]:
    """Return the digests of the installed source components that `trained_system` predicts and is scored with."""
    engine_classes = list_plugin_engines(trained_system.recipe)
    digests = compute_component_digests(trained_system.system_class, task_class, *engine_classes)
    if (trained_system.directory / PROMPTS_FILE).exists():
        digests.pop(PROMPTS_COMPONENT, None)
    return digests


def log_retraining_reason(metadata: SystemMetadata, runs_directory: Path) -> None:
    """Log the components that differ from the most similar run of the same system, recipe and training task."""
    candidates = []
    for path in runs_directory.glob(f"{glob.escape(f'{metadata.system}-{metadata.recipe}')}-*/{RUN_METADATA_FILE}"):
        with suppress(InputError, OSError):  # An unreadable run must not prevent training.
            previous = read_stored_model(SystemMetadata, path)
            if all(getattr(previous, key) == getattr(metadata, key) for key in ("system", "recipe", "trained_on")):
                changed = sorted({name for name, _ in previous.components.items() ^ metadata.components.items()})
                candidates.append((not previous.components, len(changed), -path.stat().st_mtime, changed, path.parent))
    if not candidates:
        return
    lacks_components, _, _, changed, run_directory = min(candidates)
    if lacks_components:
        logger.info(f"Retraining: {run_directory} was trained by an older version of the harness.")
    elif changed:
        logger.info(f"Retraining. Changed since {run_directory}: {', '.join(changed)}.")
    else:
        logger.info(f"Retraining: the cached system of {run_directory} is missing or damaged.")
