"""The schema of a chat completion or a text completion.

The response cache stores `Choice` as JSON, so its field names and those of its nested models must not change.
"""

import math
from typing import Any

from pydantic import BaseModel, Field, field_validator, model_validator

from harness.util.reasoning import strip_reasoning

_FINISH_REASON_SYNONYMS = {
    **dict.fromkeys(("eos", "eos_token", "end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_length"), "length"),
    **dict.fromkeys(("prohibited_content", "refusal", "safety", "sensitive"), "content_filter"),
}


class Token(BaseModel):
    token: str
    logprob: float | None
    """llama.cpp serialises a probability of 0 as null."""
    top_logprobs: list["Token"] = []

    @property
    def probability(self) -> float:
        return 0 if self.logprob is None else math.exp(self.logprob)


class Logprobs(BaseModel):
    content: list[Token] | None = None

    @model_validator(mode="before")
    @classmethod
    def _convert_parallel_lists(cls, values: Any) -> Any:
        """Convert the format of `/completions`."""
        if not (isinstance(values, dict) and values.get("tokens") and not values.get("content")):
            return values
        steps = zip(
            values["tokens"], values.get("token_logprobs") or (), values.get("top_logprobs") or (), strict=False
        )
        return {
            "content": [
                {
                    "token": token,
                    "logprob": logprob,
                    "top_logprobs": [{"token": text, "logprob": value} for text, value in dict(top or {}).items()],
                }
                for token, logprob, top in steps
            ]
        }


class ResponseMessage(BaseModel):
    content: str | None = None
    refusal: str | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _join_text_parts(cls, content: Any) -> Any:
        if isinstance(content, list) and all(isinstance(part, dict) for part in content):
            return "".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
        return content


class Choice(BaseModel):
    message: ResponseMessage = ResponseMessage()
    finish_reason: str | None = None
    logprobs: Logprobs | None = None

    @model_validator(mode="before")
    @classmethod
    def _convert_text_completion(cls, values: Any) -> Any:
        is_text_completion = isinstance(values, dict) and "text" in values and not values.get("message")
        return values | {"message": {"content": values["text"]}} if is_text_completion else values

    @field_validator("finish_reason")
    @classmethod
    def _normalize_finish_reason(cls, reason: str | None) -> str | None:
        return reason and _FINISH_REASON_SYNONYMS.get(reason.lower(), reason.lower())

    @property
    def text(self) -> str:
        return self.message.content or self.message.refusal or ""

    @property
    def filtered(self) -> bool:
        return self.finish_reason == "content_filter" or bool(self.message.refusal and not self.message.content)

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"

    @property
    def is_only_reasoning(self) -> bool:
        """Whether the token limit was reached before the answer began. A server may omit the reasoning itself."""
        return self.cut_off and not strip_reasoning(self.text) and not self.text.isspace()

    @property
    def tokens(self) -> list[Token]:
        return (self.logprobs.content if self.logprobs else None) or []


class TokenUsage(BaseModel):
    prompt_tokens: int = 0
    completion_tokens: int = 0


class ChatCompletion(BaseModel):
    choices: list[Choice] = Field(min_length=1)
    usage: TokenUsage | None = None
