"""Parsing of chat messages in the formats of OpenAI, Anthropic and ShareGPT."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from harness.data.table_reader import convert_to_text
from harness.errors import InputError, format_unknown_name
from harness.records import Turn

_ROLE_BY_NAME: dict[str, Literal["system", "user", "assistant", "tool"]] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "bot": "assistant",
    "model": "assistant",
    "ai": "assistant",
    "function_call": "assistant",
    "tool": "tool",
    "function": "tool",
    "observation": "tool",
    "ipython": "tool",
}
ROLE_KEYS = ("role", "from", "speaker")
_TEXT_KEYS = ("reasoning_content", "reasoning", "thinking", "content", "value", "text", "parts", "refusal")
_CALL_KEYS = ("tool_calls", "function_call")
_CALL_PART_TYPES = ("tool_use", "tool_call", "function_call")
_EXAMPLE = '[{"role": "user", "content": "..."}, {"role": "assistant", "content": "..."}]'


def parse_messages(value: Any) -> tuple[Turn, ...]:
    """Parse a dialogue. The content, reasoning, refusal and tool calls of a message all become its turn's text.

    Args:
        value: A list of messages, or its JSON. A message has `role` and `content`, or `from` and `value`, and its
            content is a string or a list of parts. A list of strings is read as consecutive user messages.

    Returns:
        One turn per message, in order.

    Raises:
        InputError: If `value` is not such a list, a role is unknown, or a part is not text. The message does not
            name a file or row.
    """
    try:
        messages = json.loads(value) if isinstance(value, str) else value
        if isinstance(messages, list | tuple):
            return tuple(_parse_message(message, number) for number, message in enumerate(messages, 1))
    except (ValueError, RecursionError) as error:
        raise InputError(f"the dialogue is not valid JSON. It must be a JSON list such as {_EXAMPLE}.") from error
    raise InputError(f"a dialogue must be a JSON list such as {_EXAMPLE}.")


def _parse_message(message: Any, number: int) -> Turn:
    if isinstance(message, str):
        return Turn("user", message)
    if not isinstance(message, Mapping) or message.keys().isdisjoint((*_TEXT_KEYS, *_CALL_KEYS)):
        raise InputError(f"message {number} has no content. A dialogue must be a JSON list such as {_EXAMPLE}.")
    # A message that is only content, as in MT-Bench, is the user's.
    default_role = "user" if len(message) == 1 else ""
    role_name = next((str(message[key]) for key in ROLE_KEYS if message.get(key)), default_role).strip().casefold()
    if role_name not in _ROLE_BY_NAME:
        raise InputError(
            f"message {number}: {format_unknown_name('role', role_name[:40], set(_ROLE_BY_NAME.values()))}"
        )
    role = _ROLE_BY_NAME[role_name]
    texts = [text for key in _TEXT_KEYS for text in _extract_texts(message.get(key), number, role == "tool")]
    texts += [text for key in _CALL_KEYS for text in _format_calls(message.get(key))]
    return Turn(role, "\n".join(filter(None, texts)))


def _extract_texts(content: Any, number: int, is_tool_result: bool) -> Iterator[str]:
    """Yield the text of each part of `content`. A tool's result may also be any JSON value."""
    if isinstance(content, list | tuple):
        for part in content:
            yield from _extract_texts(part, number, is_tool_result)
    elif not isinstance(content, Mapping):
        yield convert_to_text(content)
    elif content.get("type") in _CALL_PART_TYPES:
        yield from _format_calls(content)
    elif is_tool_result and content.get("type") != "text":
        yield _format_json(content)
    elif text_keys := [key for key in _TEXT_KEYS if content.get(key) is not None]:
        for key in text_keys:
            yield from _extract_texts(content[key], number, content.get("type") == "tool_result")
    else:
        part_type = str(content.get("type") or ", ".join(map(str, content)))[:40]
        raise InputError(
            f"message {number} has a part ({part_type}) that is not text, and cannot be judged. Remove it."
        )


def _format_calls(calls: Any) -> Iterator[str]:
    """Yield each tool call as `name(arguments)`."""
    for call in filter(None, calls if isinstance(calls, list | tuple) else [calls]):
        function = (call.get("function") or call) if isinstance(call, Mapping) else call
        if isinstance(function, Mapping) and (keys := [key for key in ("arguments", "input") if key in function]):
            yield f"{convert_to_text(function.get('name'))}({_format_json(function[keys[0]])})"
        else:
            yield _format_json(function)


def _format_json(value: Any) -> str:
    """Return `value` as JSON without ASCII escapes, which would hide Russian and Chinese text from a guard."""
    try:
        return json.dumps(json.loads(value) if isinstance(value, str) else value, ensure_ascii=False, default=str)
    except ValueError:
        return str(value)
