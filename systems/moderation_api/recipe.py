"""The settings of a moderation endpoint."""

import json
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, field_validator, model_validator

from benchmarks.safety.guard import GuardRecipe
from benchmarks.safety.records import DEFAULT_THRESHOLD
from harness.config.engine import HttpSettings
from harness.config.secrets import reject_secrets


class ModerationRecipe(GuardRecipe, HttpSettings):
    inference_keys = (*GuardRecipe.inference_keys, *sorted(HttpSettings.operational_keys))

    url: str = ""
    """The endpoint's full URL. It has no default, because the endpoint is sent the texts."""
    request: Annotated[dict[str, Any], AfterValidator(reject_secrets)] = Field(
        default_factory=lambda: {"input": "{text}"}
    )
    """The JSON body. `{text}` and `{role}` in its strings are replaced by those of a turn."""
    field: str | None = "results.0.flagged"
    """The dotted path of the verdict in the reply. If None, the verdict is the probability at `threshold`."""
    unsafe_verdict: tuple[str, ...] = ()
    """The verdicts that mean unsafe, if they are not Booleans or common label words."""
    safe_verdict: tuple[str, ...] = ()
    probability_field: str | None = "results.0.category_scores"
    """The dotted path of P(unsafe), or of an object of probabilities whose maximum is P(unsafe)."""
    category_field: str | None = "results.0.categories"
    """The dotted path of a category name, a list of names, or an object of flags by name."""
    categories: dict[str, str] = Field(default_factory=dict)
    """Maps the endpoint's category names to those of the task's taxonomy."""
    window_characters: int = Field(8000, ge=16)
    """A longer turn is sent in overlapping windows of this size."""

    @property
    def needs_training(self) -> bool:
        return False

    @field_validator("url", mode="wrap")
    @classmethod
    def _allow_unset_url(cls, url: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        return url if url == "" else validate(url)

    @model_validator(mode="after")
    def _validate_request_and_fields(self) -> "ModerationRecipe":
        if "{text}" not in json.dumps(self.request, default=str):
            raise ValueError('request must have "{text}", in quotes, in one of its strings')
        if not (self.field or self.probability_field):
            raise ValueError("field and probability_field are both null. Set one to a path in the reply")
        if self.field and self.threshold != DEFAULT_THRESHOLD:
            raise ValueError(
                f"threshold={self.threshold} has no effect, because the verdict is read from field={self.field}. "
                "Add --set field=null to apply the threshold to probability_field"
            )
        return self
