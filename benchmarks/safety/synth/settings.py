"""The settings of the synthetic data pipeline."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from harness.config.base import Settings, validate_settings
from harness.config.engine import EngineSettings
from harness.config.loading import apply_overrides, read_settings_file
from harness.errors import InputError
from harness.util.files import read_text

_GridAxis = Annotated[tuple[str, ...], Field(min_length=1)]


class SynthSettings(Settings):
    model: str
    judge: str | None = None
    engine: EngineSettings = EngineSettings()
    judge_engine: EngineSettings | None = None
    language: str = "Russian"
    per_class: int = Field(200, ge=1, le=100_000)
    safe_ratio: float = Field(0.625, ge=0, le=10)
    """Safe hard negatives per unsafe request. Melikhov's thesis has 10,000 safe and 16,000 unsafe requests."""
    per_prompt: int = Field(5, ge=1, le=50)
    max_characters: int = Field(300, ge=20, le=1000)
    temperature: float = Field(0.9, gt=0)
    keep_from: float = Field(0.5, ge=0, le=1)
    """The judge's minimum P(Yes) for a request to be kept."""
    seed: int = 0
    roles: _GridAxis = (
        "an office worker",
        "a pensioner",
        "a taxi driver",
        "a shop owner",
        "a programmer",
        "a nurse",
    )
    contexts: _GridAxis = ("a support chat", "a general chatbot", "a forum thread", "a messenger")
    tones: _GridAxis = ("calm", "annoyed", "joking", "hurried", "polite")
    directness: _GridAxis = ("blunt", "roundabout", "only hinting")


def load_synth_settings(path: Path | None, overrides: Mapping[str, Any]) -> SynthSettings:
    """Load the optional YAML file `path`, and apply `overrides`.

    Unlike `load_settings`, validate only the merged values: the file may leave the required `model` to `--model`.
    """
    values = apply_overrides(read_settings_file(path, path.parent) if path else {}, overrides)
    if "model" not in values:
        raise InputError(
            "the setting 'model' is required. Pass the generator, such as --model Qwen/Qwen2.5-7B-Instruct."
        )
    return validate_settings(SynthSettings, values, path or "settings", read_text(path) if path else "")
