"""Recipes: YAML files that each system validates with its pydantic model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from harness.config.base import Settings, validate_settings
from harness.config.loading import apply_overrides, list_dotted_keys
from harness.config.training import TrainingSettings
from harness.errors import InputError
from harness.util.canonical import IDENTITY_CONTEXT

__all__ = ["Recipe", "StageSpec"]

_JUDGE_KEY = "judge"


@dataclass(frozen=True)
class StageSpec:
    """One use of a pretrained model.

    Attributes:
        name: The stage's name in a dry run, and its key in `System.get_stage_texts`.
        model: A Hugging Face model id or a local directory.
        settings: The training settings, or None if the model is used only for inference.
        gpus: The number of GPUs across which an inference-only model is split.
    """

    name: str
    model: str
    settings: TrainingSettings | None = None
    gpus: int = 1


class Recipe(Settings):
    """The base class of a system's settings. Each field of a subclass is a recipe key.

    Attributes:
        inference_keys: The top-level keys that training never reads. Changing one keeps the trained system.
        description: A summary for `harness list recipes`.
        gpu_memory_gb: The memory per GPU that is required for this recipe to be selected by default.
    """

    inference_keys: ClassVar[tuple[str, ...]] = ()

    description: str = ""
    gpu_memory_gb: float = 0

    def stages(self) -> list[StageSpec]:
        """Return each use of a pretrained model. The weights are part of a run's identity, and must fit in memory."""
        return []

    def list_inference_models(self) -> list[str]:
        """Return the pretrained models that prediction loads. Their weights must not change after training."""
        return []

    def list_files(self) -> list[Path]:
        """Return the user's files that training reads. Their content is part of a run's identity."""
        return []

    def list_unused_keys(self) -> dict[str, str]:
        """Return the dotted keys that have no effect given the other settings, each with the reason.

        An override of such a key, or of a key nested in it, is refused.
        """
        return {}

    def dump_settings(self, training_only: bool = False) -> dict[str, Any]:
        """Serialise the settings, as a run stores them.

        Args:
            training_only: Whether to return only the keys that training reads. By default, these are all keys except
                `inference_keys`.

        Returns:
            JSON values by recipe key.
        """
        excluded_keys = {*Recipe.model_fields, *(self.inference_keys if training_only else ())}
        return self.model_dump(mode="json", exclude=excluded_keys)

    def dump_identity(self, training_only: bool = False) -> dict[str, Any]:
        """Return the keys of `dump_settings`, without nested operational settings such as a server's `concurrency`."""
        return self.model_dump(mode="json", include=set(self.dump_settings(training_only)), context=IDENTITY_CONTEXT)


def add_judge_override(
    overrides: Mapping[str, Any] | None, judge: str | None, default_judge: object = None
) -> dict[str, Any]:
    """Return `overrides` with the key `judge` set to `judge`, or to `default_judge` if neither of them sets it."""
    merged = dict(overrides or {})
    if judge is not None and merged.setdefault(_JUDGE_KEY, judge) != judge:
        raise InputError(f"--judge {judge} contradicts --set judge={merged[_JUDGE_KEY]}. Remove one.")
    return merged if default_judge is None else {_JUDGE_KEY: default_judge} | merged


def override_recipe(recipe_type: type[Recipe], values: Mapping[str, Any], overrides: Mapping[str, Any]) -> Recipe:
    """Validate `values` with `overrides` applied. Raise `InputError` for an override that would have no effect."""
    if _JUDGE_KEY in overrides and _JUDGE_KEY not in recipe_type.model_fields:
        raise InputError(
            f"judge={overrides[_JUDGE_KEY]} selects the turns that a guard judges, and this system has no recipe key "
            "'judge'. Remove --judge, or the task file's judge."
        )
    keys = list_dotted_keys(overrides)
    for index, key in enumerate(keys):
        if key in Recipe.model_fields:
            raise InputError(f"--set {key} has no effect: the key only describes a recipe file.")
        if replacing_key := next((later for later in keys[index + 1 :] if _is_within(key, later)), None):
            raise InputError(f"--set {key} has no effect: the later --set {replacing_key} replaces it.")
    recipe = validate_settings(recipe_type, apply_overrides(values, overrides), "--set")
    reject_unused_keys(recipe, overrides, "--set")
    return recipe


def reject_unused_keys(recipe: Recipe, values: Mapping[str, Any], source_name: str) -> None:
    """Raise `InputError`, naming `source_name`, if `values` sets one of `recipe.list_unused_keys()`."""
    for unused_key, reason in recipe.list_unused_keys().items():
        for key in list_dotted_keys(values):
            if _is_within(key, unused_key):
                raise InputError(f"{source_name} {key} has no effect: {reason}.")


def _is_within(key: str, parent_key: str) -> bool:
    return f"{key}.".startswith(f"{parent_key}.")
