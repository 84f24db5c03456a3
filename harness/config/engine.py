"""The settings that select and configure an inference engine."""

from typing import Annotated, Any, ClassVar, Literal

import httpx
from pydantic import (
    AfterValidator,
    Field,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from harness.config.base import Dtype, Settings
from harness.config.recipe import StageSpec
from harness.config.secrets import KEY_VARIABLE, reject_secrets
from harness.util.canonical import IDENTITY_CONTEXT

_UNUSED_KEYS_BY_ENGINE = {
    "openai": ("dtype", "max_prompt_tokens", "batch_tokens", "vllm"),
    "transformers": ("vllm",),
    "vllm": ("batch_tokens",),
}


class VllmSettings(Settings):
    tensor_parallel: int = Field(1, ge=1)
    memory_share: float = Field(0.85, gt=0, le=1)
    """The fraction that vLLM may use of the GPU memory that is free at start-up."""


class HttpSettings(Settings):
    """The address of an HTTP service, and the limits of the client."""

    operational_keys: ClassVar[frozenset[str]] = frozenset(
        {
            "concurrency",
            "key_header",
            "key_variable",
            "max_requests",
            "requests_per_minute",
            "retries",
            "timeout_seconds",
        }
    )
    """These cannot change a response, so they are in no identity or cache key."""
    key_prefix: ClassVar[str] = ""
    """What precedes these keys in a recipe, for error messages."""

    url: str
    # The pattern prevents an untrusted recipe from sending any other environment variable to its server.
    key_variable: str = Field(KEY_VARIABLE, pattern=rf"^{KEY_VARIABLE}\w*$")
    key_header: str = Field("Authorization", pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")
    """The header that carries the API key. In `Authorization`, the key is a bearer token."""
    concurrency: int = Field(8, ge=1)
    requests_per_minute: float | None = Field(None, gt=0)
    timeout_seconds: float = Field(120, gt=0)
    retries: int = Field(5, ge=0)
    max_requests: int = Field(20_000, ge=0)

    @field_validator("url")
    @classmethod
    def _validate_url(cls, url: str) -> str:
        # The messages omit the value, which may contain a secret.
        try:
            parsed_url = httpx.URL(url)
        except httpx.InvalidURL:
            raise ValueError("the value is not a URL") from None
        if parsed_url.scheme not in ("http", "https") or not parsed_url.host:
            raise ValueError("the URL must begin with http:// or https://")
        if parsed_url.userinfo or (parsed_url.query and set(parsed_url.params) != {"api-version"}):
            raise ValueError(
                "the URL is stored with the run, so it may contain no login, and no query except api-version. "
                f"Set {KEY_VARIABLE} instead"
            )
        return url

    @model_serializer(mode="wrap")
    def _omit_operational_keys(self, serialize: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        values = serialize(self)
        if info.context != IDENTITY_CONTEXT:
            return values
        return {key: value for key, value in values.items() if key not in self.operational_keys}


class ServerSettings(HttpSettings):
    key_prefix: ClassVar[str] = "engine.server."

    url: str
    """The base URL, without `/chat/completions`."""
    dialect: Literal["openai", "vllm", "llama.cpp"] = "openai"
    model: str | None = None
    """The model's name on the server. Defaults to the recipe's model."""
    samples_at_once: int = Field(1, ge=1)
    """The number of samples per request. It determines the request seeds, so it is not operational."""
    extra: Annotated[dict[str, Any], AfterValidator(reject_secrets)] = Field(default_factory=dict)
    """Fields for the body of each request. They replace the engine's own, and null omits a field."""

    @field_validator("url")
    @classmethod
    def _strip_trailing_slash(cls, url: str) -> str:
        return url.rstrip("/")


class EngineSettings(Settings):
    name: str = "auto"
    """`auto` selects `openai` if `server` is set, `vllm` if it is installed and has a GPU, or else `transformers`."""
    dtype: Dtype = "auto"
    max_prompt_tokens: int = Field(2048, ge=8)
    batch_tokens: int = Field(12288, ge=1)
    vllm: VllmSettings = VllmSettings()
    server: ServerSettings | None = None

    @model_validator(mode="after")
    def _validate_server(self) -> "EngineSettings":
        if self.name == "openai" and not self.server:
            raise ValueError("the engine openai needs server.url")
        if self.name not in ("auto", "openai") and self.server:
            raise ValueError(f"the engine {self.name} takes no server settings. Remove server, or set name=openai")
        return self

    def list_ignored_keys(self, engine_name: str) -> list[str]:
        """Return the keys that differ from their defaults although the engine `engine_name` does not read them."""
        unused_keys = _UNUSED_KEYS_BY_ENGINE.get(engine_name, ())
        return [key for key in unused_keys if getattr(self, key) != EngineSettings.model_fields[key].default]

    def list_stages(self, name: str, model: str) -> list[StageSpec]:
        """Return an inference-only stage for `model`, or no stage if a server hosts it."""
        return [] if self.server else [StageSpec(name, model, gpus=self.vllm.tensor_parallel)]

    def list_local_models(self, model: str) -> list[str]:
        """Return `[model]`, or an empty list if a server hosts it."""
        return [] if self.server else [model]
