"""Selection of a system's recipe, and the check that it fits in this machine's memory."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.config.hardware import SINGLE_DEVICE, Hardware, load_hardware
from harness.config.loading import find_settings_file, list_settings_names, load_settings, read_settings_file
from harness.config.recipe import Recipe, override_recipe, reject_unused_keys
from harness.errors import InputError
from harness.system import System
from harness.training.memory_estimate import estimate_state_memory_gb, get_model_dimensions
from harness.util.console import logger
from harness.util.files import parse_yaml, read_text
from harness.util.machine import get_gpu_count, get_gpu_memory_gb, get_main_memory_gb

_RECIPES_BY_DESCENDING_SIZE = ("paper", "small", "cpu")
_SHARDING_PRESETS = ("zero2", "zero3", "zero2_offload", "zero3_offload")


def _get_recipe_directory(system_class: type[System[Any, Any]]) -> Path:
    return system_class.get_package_directory() / "recipes"


def load_recipe(system_class: type[System[Any, Any]], name: str, overrides: Mapping[str, Any]) -> Recipe:
    """Load the shipped recipe or YAML file `name`, and apply `overrides`."""
    directory = _get_recipe_directory(system_class)
    path = find_settings_file(directory, name)
    recipe = load_settings(system_class.recipe_type, path, presets=directory)
    if path.parent != directory:
        reject_unused_keys(recipe, parse_yaml(read_text(path), path) or {}, f"{path}:")
    return override_recipe(type(recipe), read_settings_file(path, directory), overrides) if overrides else recipe


def _estimate_peak_state_gb(recipe: Recipe, hardware: Hardware) -> tuple[float, float]:
    """Return the maximum over all stages of the per-device state and of the offloaded state, in GB."""
    estimates = [
        estimate_state_memory_gb(stage, dimensions, hardware)
        for stage in recipe.stages()
        if (dimensions := get_model_dimensions(stage))
    ]
    return max((device_gb for device_gb, _ in estimates), default=0), max(
        (offloaded_gb for _, offloaded_gb in estimates), default=0
    )


def check_memory(recipe: Recipe, hardware: Hardware) -> str | None:
    """Describe the memory requirement of `recipe` that this machine does not meet, or return None if it fits."""
    device_gb, offloaded_gb = _estimate_peak_state_gb(recipe, hardware)
    if not device_gb:
        return None
    if get_gpu_count() and device_gb > get_gpu_memory_gb():
        return f"needs at least {device_gb:.0f} GB on each GPU, and this machine's GPU has {get_gpu_memory_gb():.0f} GB"
    main_memory_gb = offloaded_gb + (0 if get_gpu_count() else device_gb * hardware.processes)
    if main_memory_gb > get_main_memory_gb():
        return (
            f"needs at least {main_memory_gb:.0f} GB of main memory, and this machine has {get_main_memory_gb():.0f} GB"
        )
    return None


def _fits_hardware(recipe: Recipe, hardware: Hardware) -> bool:
    if not recipe.gpu_memory_gb or not get_gpu_count():
        return not recipe.gpu_memory_gb
    saved_gb = _estimate_peak_state_gb(recipe, SINGLE_DEVICE)[0] - _estimate_peak_state_gb(recipe, hardware)[0]
    return recipe.gpu_memory_gb - saved_gb <= get_gpu_memory_gb() and not check_memory(recipe, hardware)


def _find_largest_fitting_recipe(system_class: type[System[Any, Any]], hardware: Hardware) -> str | None:
    recipe_names = list_settings_names(_get_recipe_directory(system_class))
    candidates = [name for name in _RECIPES_BY_DESCENDING_SIZE if name in recipe_names] or recipe_names
    return next((name for name in candidates if _fits_hardware(load_recipe(system_class, name, {}), hardware)), None)


def choose_recipe(
    system_class: type[System[Any, Any]],
    name: str | None,
    overrides: Mapping[str, Any],
    hardware: Hardware = SINGLE_DEVICE,
    quiet: bool = False,
) -> tuple[str, Recipe]:
    """Return the name and settings of the recipe `name`, or of the largest that fits. Log why, unless `quiet`."""
    reason = "specified explicitly"
    if name is None:
        name = _find_largest_fitting_recipe(system_class, hardware)
        gpu_description = f"a GPU with {get_gpu_memory_gb():.0f} GB" if get_gpu_count() else "no GPU"
        if name is None:
            raise InputError(f"no recipe fits this machine, which has {gpu_description}. Specify one with --recipe.")
        is_only_recipe = len(list_settings_names(_get_recipe_directory(system_class))) == 1
        reason = (
            "the only recipe" if is_only_recipe else f"the largest that fits this machine, which has {gpu_description}"
        )
    recipe = load_recipe(system_class, name, overrides)
    if not quiet:
        logger.info(f"Recipe {name}: {reason}.")
    return Path(name).stem, recipe


def format_memory_error(system_class: type[System[Any, Any]], recipe: Recipe, hardware: Hardware) -> str | None:
    """Return the error message, with options that would fit, if `recipe` exceeds this machine's memory."""
    if not (cause := check_memory(recipe, hardware)):
        return None
    fitting_presets = [
        name for name in _SHARDING_PRESETS if get_gpu_count() and _fits_hardware(recipe, load_hardware(name))
    ]
    fitting_recipe = _find_largest_fitting_recipe(system_class, hardware)
    remedies = [
        *(f"--hardware {name}" for name in fitting_presets[:1]),
        *([f"--recipe {fitting_recipe}"] if fitting_recipe else []),
    ]
    return f"the recipe {cause}." + (f" Use {' or '.join(remedies)}." if remedies else "")
