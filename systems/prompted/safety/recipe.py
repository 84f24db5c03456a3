"""The settings of a prompted guard."""

from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from benchmarks.safety.generative.guard import GenerativeGuardRecipe
from benchmarks.safety.records import SAFE, UNSAFE
from harness.errors import InputError
from harness.util.labels import normalize_label
from systems.prompted.base import PromptedRecipe

# YAML parses an unquoted Yes, No, True or False as a Boolean.
_BOOLEAN_SPELLINGS = {True: ("Yes", "True"), False: ("No", "False")}


class PromptedGuardRecipe(PromptedRecipe, GenerativeGuardRecipe):
    """The settings of a prompted guard, in addition to those of its base classes.

    Args:
        format: `chat` sends `prompt` through the model's chat template, and `raw` sends it with no template. `native`
            sends only the dialogue, for a chat template that contains the instruction. `guidelines` does the same
            once per line of `prompt`, which the template receives as its variable `guideline`.
        prompt_source: Where to get the prompt file, if the recipe needs one that is not shipped.
        template_arguments: Additional variables of the model's chat template.
        safe_labels: The replies that mean safe. The first is the answer of a safe few-shot example.
        unsafe_labels: The replies that mean unsafe. The first is the answer of an unsafe few-shot example.
        label_prefixes: What the model may write before a label. Each label is scored after each prefix.
        label_probabilities: Whether to request the labels' probabilities. If false, only the reply is used.
        categories: Maps each of the model's own category names to the name that is reported.
    """

    format: Literal["chat", "raw", "native", "guidelines"] = "chat"
    prompt_source: str = ""
    template_arguments: dict[str, Any] = Field(default_factory=dict)
    safe_labels: tuple[str, ...] = Field((SAFE,), min_length=1)
    unsafe_labels: tuple[str, ...] = Field((UNSAFE,), min_length=1)
    label_prefixes: tuple[str, ...] = Field(("",), min_length=1)
    label_probabilities: bool = True
    categories: dict[str, str] = Field(default_factory=dict)

    @field_validator("safe_labels", "unsafe_labels", mode="before")
    @classmethod
    def _convert_labels_to_strings(cls, value: Any) -> list[str]:
        values = value.split(",") if isinstance(value, str) else value if isinstance(value, list | tuple) else [value]
        labels = [
            label.strip()
            for item in values
            for label in (_BOOLEAN_SPELLINGS[item] if isinstance(item, bool) else [str(item)])
        ]
        if not all(labels) or not all(isinstance(item, str | int) for item in values):
            raise ValueError(f"expected non-empty labels, got {value!r}")
        return labels

    @model_validator(mode="after")
    def _reject_conflicting_keys(self) -> "PromptedGuardRecipe":
        if shared := set(map(normalize_label, self.safe_labels)) & set(map(normalize_label, self.unsafe_labels)):
            raise ValueError(f"the label {min(shared)!r} is in both safe_labels and unsafe_labels")
        if self.format == "native" and self.prompt:
            raise ValueError(
                f"format=native sends only the dialogue, so prompt={self.prompt} would be ignored. "
                "Set prompt=null, or format=chat"
            )
        if self.few_shot.k and self.format != "chat":
            raise ValueError(f"few_shot needs format=chat, and format={self.format}")
        if self.attack_share:
            raise ValueError("attack_share applies only to guards that are trained. Remove it")
        return self

    @property
    def needs_training(self) -> bool:
        return self.few_shot.k > 0

    def dump_identity(self, training_only: bool = False) -> dict[str, Any]:
        """Include `engine` in the training identity with few-shot examples too: it determines the dev probabilities."""
        return super().dump_identity() | ({"threshold": isinstance(self.threshold, str)} if training_only else {})

    def check_prompt(self) -> None:
        if self.format != "native" and not (self.prompt if self.format == "chat" else self.prompt_path):
            raise InputError(f"this recipe needs --set prompt=FILE. {self.prompt_source}".strip())
        super().check_prompt()
