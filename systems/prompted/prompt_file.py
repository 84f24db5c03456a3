"""The format of a prompt file: one user message, or several messages that each follow a line such as `[system]`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from harness.engines.contract import RAW_ROLE, Chat, Message, render_template
from harness.errors import InputError

_ROLE_LINE_PATTERN = re.compile(r"^\[(system|user|assistant)\][ \t]*$", re.MULTILINE | re.IGNORECASE)
_INPUT_PLACEHOLDER_PATTERN = re.compile(r"\{(text|prompt|response)\}")
TEXT_PLACEHOLDERS = ("text",)
EXCHANGE_PLACEHOLDERS = ("prompt", "response")


def split_sections(content: str) -> list[tuple[str, str]]:
    """Split a prompt file into (role, text) pairs. Text before the first role line is a user message."""
    preamble, *parts = _ROLE_LINE_PATTERN.split(content)
    sections = [("user", preamble)] if preamble.strip() else []
    sections += zip(map(str.lower, parts[::2]), parts[1::2], strict=True)
    return [(role, text.strip("\n")) for role, text in sections]


@dataclass(frozen=True)
class PromptTemplate:
    """A parsed prompt.

    Attributes:
        leading_messages: The messages before the one that receives the input.
        placeholders: The names of the input placeholders in the last message.
        literals: The text before, between and after `placeholders`.
        is_raw: Whether the prompt is sent without the model's chat template.
    """

    leading_messages: Chat
    placeholders: tuple[str, ...]
    literals: tuple[str, ...]
    is_raw: bool

    def _build_input_messages(self, values: Sequence[str]) -> Chat:
        before, *separators, after = self.literals
        if self.is_raw:
            # An engine escapes control tokens only in `text`, so each value needs its own message.
            return (
                *(Message(RAW_ROLE, value, literal) for value, literal in zip(values, self.literals[:-1], strict=True)),
                Message(RAW_ROLE, "", after),
            )
        text = "".join(value + separator for value, separator in zip(values, [*separators, ""], strict=True))
        return (Message("user", text, before, after),)

    def build_chat(self, values: Sequence[str], examples: Sequence[tuple[str, str]] = ()) -> Chat:
        """Build the chat for one value per placeholder. Each (text, answer) example becomes an earlier exchange."""
        example_messages = []
        for text, answer in examples:
            (question,) = self._build_input_messages([text])
            # `before` is never truncated.
            example_messages += [Message("user", "", question.content), Message("assistant", "", answer)]
        return (*self.leading_messages, *example_messages, *self._build_input_messages(values))


def parse_prompt(
    content: str, name: str, allowed_placeholders: Sequence[tuple[str, ...]], is_raw: bool = False, **fields: str
) -> PromptTemplate:
    """Parse the prompt `name`, and substitute `fields`. Its input placeholders must be in `allowed_placeholders`."""
    sections = [("user", content)] if is_raw else split_sections(content)
    *leading_sections, (last_role, last_text) = sections or [("user", "")]
    parts = _INPUT_PLACEHOLDER_PATTERN.split(last_text)
    all_placeholders = tuple(_INPUT_PLACEHOLDER_PATTERN.findall(content))
    if last_role != "user" or all_placeholders not in allowed_placeholders or all_placeholders != tuple(parts[1::2]):
        expected = ", or ".join(" and then ".join(f"{{{key}}}" for key in keys) for keys in allowed_placeholders)
        placeholder_list = ", ".join(f"{{{key}}}" for key in all_placeholders) or "no placeholder"
        raise InputError(
            f"{name}: the prompt must end with a user message that contains {expected}, exactly once. "
            f"It has {placeholder_list}, "
            f"and its last message has the role {last_role}."
        )
    return PromptTemplate(
        tuple(Message(role, "", render_template(text, **fields)) for role, text in leading_sections),
        all_placeholders,
        tuple(render_template(literal, **fields) for literal in parts[::2]),
        is_raw,
    )
