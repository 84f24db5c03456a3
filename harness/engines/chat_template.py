"""Application of a tokenizer's chat template, in a message layout that the template accepts."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple

from harness.errors import InputError

_Messages = Sequence[tuple[str, str]]
"""The role and the content of each message."""


class _Layout(NamedTuple):
    merges_system: bool
    """Whether the system prompt starts the next message. Gemma 2's template rejects the system role."""
    uses_parts: bool
    """Whether content is a list of parts. Llama Guard 3 1B's template renders a string as an empty message."""


class ChatTemplate:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._layouts: dict[tuple[str, ...], _Layout] = {}

    def render_messages(self, messages: _Messages, arguments: Mapping[str, Any]) -> str:
        """Render `messages` and the generation prompt. Raise `InputError` if the template rejects or drops them."""
        if not self._tokenizer.chat_template:
            raise InputError(f"{self._tokenizer.name_or_path} has no chat template. Use an instruction-tuned model.")
        roles = tuple(role for role, _ in messages)
        if roles not in self._layouts:
            self._layouts[roles] = self._select_layout(roles, arguments)
        return self._apply_template(messages, arguments, self._layouts[roles])

    def _select_layout(self, roles: Sequence[str], arguments: Mapping[str, Any]) -> _Layout:
        """Return the first layout in which the template renders the largest number of probe messages."""
        probes = [(role, f"probe{index}content") for index, role in enumerate(roles)]
        rendered_counts, errors = {}, []
        for layout in map(_Layout._make, product((False, True), repeat=2)):
            try:
                text = self._apply_template(probes, arguments, layout)
            except InputError as error:
                errors.append(error)
            else:
                rendered_counts[layout] = sum(content in text for _, content in probes)
        if any(rendered_counts.values()):
            return max(rendered_counts, key=rendered_counts.__getitem__)
        if errors:
            raise errors[0]
        raise InputError(f"the chat template of {self._tokenizer.name_or_path} omits the content of every message.")

    def _apply_template(self, messages: _Messages, arguments: Mapping[str, Any], layout: _Layout) -> str:
        from jinja2 import TemplateError

        if layout.merges_system and len(messages) > 1 and messages[0][0] == "system":
            (_, system_prompt), (role, content), *remaining = messages
            messages = [(role, f"{system_prompt}\n\n{content}" if system_prompt else content), *remaining]
        conversation = [
            {"role": role, "content": [{"type": "text", "text": content}] if layout.uses_parts else content}
            for role, content in messages
        ]
        options = {"enable_thinking": False, **arguments, "tokenize": False, "add_generation_prompt": True}
        try:
            return str(self._tokenizer.apply_chat_template(conversation, **options))
        except (TemplateError, TypeError) as error:
            raise InputError(
                f"the chat template of {self._tokenizer.name_or_path} rejects messages with the roles "
                f"{[role for role, _ in messages]} and the arguments {sorted(arguments)}: {error}"
            ) from error
