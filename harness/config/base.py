"""The base class of validated settings."""

import re
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from harness.errors import InputError, format_unknown_name

Dtype = Literal["auto", "float32", "bfloat16", "float16"]


class Settings(BaseModel):
    """An immutable model that rejects unknown keys and non-finite numbers."""

    # A rejected value may be a secret, so it must not appear in the traceback of the validation error.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(format_unknown_name("key", str(key), cls.model_fields))
        return values


AnySettings = TypeVar("AnySettings", bound=Settings)


def validate_settings(
    settings_class: type[AnySettings], values: Any, source_name: object, source_text: str = ""
) -> AnySettings:
    """Validate `values`, or raise `InputError` with `source_name` and the invalid key's line in `source_text`."""
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        first_error = error.errors()[0]
        cause = first_error["msg"].removeprefix("Value error, ")
        key_path = [str(part) for part in first_error["loc"]]
        invalid_keys = re.findall(r"^unknown key '(.*?)'", cause) or key_path[-1:]
        line_numbers = [
            line_number
            for line_number, line in enumerate(source_text.split("\n"), 1)
            for key in invalid_keys
            if line.lstrip().startswith(f"{key}:")
        ]
        location = f"{source_name}, line {line_numbers[0]}" if len(line_numbers) == 1 else str(source_name)
        raise InputError(": ".join(filter(None, [location, ".".join(key_path), cause]))) from error
