"""The `Engine` protocol, its request and result types, and the factory that creates an engine."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from harness.config.engine import EngineSettings
from harness.errors import InputError
from harness.util.console import logger
from harness.util.entry_points import load_entry_point
from harness.util.machine import get_gpu_memory_gb

__all__ = [
    "Chat",
    "Completion",
    "Engine",
    "FieldConstraint",
    "LabelRequest",
    "LabelScores",
    "LogProbabilitiesUnavailableError",
    "Message",
    "OutputConstraint",
    "Request",
    "Usage",
    "build_chat",
    "build_raw_prompt",
    "open_engine",
    "render_template",
    "resolve_engine_name",
]


RAW_ROLE = "raw"
"""The role of the messages of a prompt without a chat template. Their contents are concatenated."""


class LogProbabilitiesUnavailableError(InputError):
    """The engine cannot score labels. A caller can fall back to `Engine.generate`."""


@dataclass(frozen=True)
class Message:
    """A chat message. Sampling seeds are derived from its class name and field names, so do not rename them.

    Attributes:
        role: The chat role, such as `system` or `user`.
        text: The input text. This is the only part that an engine may truncate.
        before: The prefix that the prompt template puts before `text`.
        after: The suffix that the prompt template puts after `text`.
    """

    role: str
    text: str
    before: str = ""
    after: str = ""

    @property
    def content(self) -> str:
        return self.before + self.text + self.after


Chat = tuple[Message, ...]


def render_template(template: str, **fields: str) -> str:
    """Substitute the `{name}` placeholders in a single pass, so that braces inside a value stay literal.

    Args:
        template: Text with `{name}` placeholders.
        **fields: The value of each placeholder. A placeholder without a value is left unchanged.

    Returns:
        The rendered text.
    """
    return re.sub(r"\{(\w+)\}", lambda match: fields.get(match[1], match[0]), template)


def _build_message(role: str, template: str, text: str, fields: Mapping[str, str]) -> Message:
    prefix, _, suffix = template.partition("{text}")
    return Message(role, text, render_template(prefix, **fields), render_template(suffix, **fields))


def build_chat(system: str | None, template: str, text: str, **fields: str) -> Chat:
    """Build a chat of a system message and a user message.

    Args:
        system: The system prompt, which is never truncated, or None for a chat without a system message.
        template: The template of the user message, with a `{text}` placeholder.
        text: The input text, which replaces `{text}`.
        **fields: The values of the other placeholders in `template`.

    Returns:
        The system message, if any, and the user message.
    """
    user_message = _build_message("user", template, text, fields)
    return (user_message,) if system is None else (Message("system", "", system), user_message)


def build_raw_prompt(template: str, text: str, **fields: str) -> Chat:
    """Build a prompt to which no chat template is applied. The engine adds the tokenizer's BOS token.

    Args:
        template: The entire prompt, with a `{text}` placeholder. Its control tokens are kept.
        text: The input text, which replaces `{text}`. Its control tokens are escaped, and it may be truncated.
        **fields: The values of the other placeholders in `template`. They are not escaped, so they must be trusted.

    Returns:
        A single message with the role `RAW_ROLE`.
    """
    return (_build_message(RAW_ROLE, template, text, fields),)


@dataclass(frozen=True)
class FieldConstraint:
    """The allowed values of an output field: any of `choices`, or a substring of `substring_of`.

    A substring never contains `|` or a line break.
    """

    choices: tuple[str, ...] = ()
    substring_of: str = ""


@dataclass(frozen=True)
class OutputConstraint:
    """The output format for constrained decoding: 1 to `max_rows` rows of `fields`, followed by `end`."""

    fields: tuple[FieldConstraint, ...]
    separator: str = "|"
    row_separator: str = "\n"
    max_rows: int = 1
    end: str = ""


@dataclass(frozen=True)
class Request:
    """A text generation request.

    Attributes:
        chat: The prompt.
        max_tokens: The maximum number of tokens to generate per sample.
        temperature: The sampling temperature. 0 selects greedy decoding.
        samples: The indices of the samples to draw.
        seed: The random seed. A sample's random numbers depend only on `seed` and the sample's index.
        constraint: The required output format, or None for unconstrained decoding.
        template_arguments: Keyword arguments for the model's chat template, as JSON values.
    """

    chat: Chat
    max_tokens: int
    temperature: float = 0
    samples: range = range(1)
    seed: int = 0
    constraint: OutputConstraint | None = None
    template_arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Completion:
    """A generated sample.

    Attributes:
        text: The output without reasoning blocks.
        raw: The output as generated.
        cut_off: Whether generation stopped at `max_tokens`.
        truncated: Whether the input text was truncated to fit the prompt length limit.
        filtered: Whether a provider's content filter blocked the output.
    """

    text: str
    raw: str
    cut_off: bool = False
    truncated: bool = False
    filtered: bool = False


@dataclass(frozen=True)
class LabelRequest:
    """A request for the log-probabilities of candidate outputs.

    Attributes:
        chat: The prompt.
        labels: The candidate outputs.
        only_ranked: The labels that are needed only for ranking. An engine may score just their shortest unique
            prefix, which ends at the first token that no other label shares.
        template_arguments: Keyword arguments for the model's chat template, as JSON values.
        whole_words: Whether a label outside `only_ranked` must end at a word boundary, so that `Safe` excludes
            `Safely`. In process this costs one more token per label, which a model tuned on the labels does not
            need. A server's reply is always matched by whole words.
        max_tokens: The maximum length of a server's reply. By default it just fits the longest label.
    """

    chat: Chat
    labels: tuple[str, ...]
    only_ranked: tuple[str, ...] = ()
    template_arguments: Mapping[str, Any] = field(default_factory=dict, hash=False)
    whole_words: bool = False
    max_tokens: int | None = None


@dataclass(frozen=True)
class LabelScores:
    """The result of a `LabelRequest`.

    Attributes:
        log_probabilities: Per label, the log-probability that the output starts with it, summed over its tokens.
            A server ignores case, and skips the reasoning, whitespace and field name that precede the label.
        truncated: Whether the input text was truncated to fit the prompt length limit.
        filtered: Whether a provider's content filter blocked the output.
        raw: The greedy reply from which a server's scores were estimated, or None if the engine generated no reply.
        cut_off: Whether `raw` stopped at the token limit.
    """

    log_probabilities: tuple[float, ...]
    truncated: bool = False
    filtered: bool = False
    raw: str | None = None
    cut_off: bool = False


@dataclass
class Usage:
    """Token counters that an engine increments in place.

    Attributes:
        prompt: The number of prompt tokens.
        generated: The number of generated tokens.
        computed: The number of tokens in a local model's forward passes. A shared prefix counts once.
    """

    prompt: int = 0
    generated: int = 0
    computed: int = 0


class Engine(Protocol):
    """An inference back end.

    A plug-in registers its class in the `toxicity_harness.engines` entry-point group. The constructor receives the
    four arguments of `open_engine` positionally.
    """

    def generate(self, requests: Sequence[Request]) -> list[list[Completion]]:
        """Generate the samples of each request.

        Args:
            requests: The generation requests. May be empty.

        Returns:
            Per request, in input order, a list with one completion per index in `Request.samples`.

        Raises:
            InputError: If the settings or the model cannot serve a request, such as a prompt that exceeds the length
                limit even without its input text, or an unsupported constraint.
            EngineError: If inference fails.
        """

    def score_labels(self, requests: Sequence[LabelRequest]) -> list[LabelScores]:
        """Compute the log-probability of each label of each request.

        Args:
            requests: The scoring requests. May be empty.

        Returns:
            The scores of each request, in input order.

        Raises:
            LogProbabilitiesUnavailableError: If the engine has no log-probabilities.
            InputError: If the settings or the model cannot serve a request, such as labels with identical tokens.
            EngineError: If inference fails.
        """


def resolve_engine_name(settings: EngineSettings) -> str:
    """Resolve `settings.name` to the entry-point name of an engine.

    Args:
        settings: The recipe's engine settings.

    Returns:
        `settings.name`, unless it is `auto`. Then `openai` if a server is configured, `vllm` if vLLM is installed and
        a GPU is present, and `transformers` otherwise.
    """
    if settings.name != "auto":
        return settings.name
    return "openai" if settings.server else "vllm" if find_spec("vllm") and get_gpu_memory_gb() else "transformers"


def open_engine(settings: EngineSettings, model: str, usage: Usage, cache_path: Path | None = None) -> Engine:
    """Create the engine that `settings` selects.

    Args:
        settings: The recipe's engine settings.
        model: A Hub model id, a local model directory, or the name of a served model.
        usage: The token counters that the engine increments.
        cache_path: A file in which the engine may cache billed responses, or None to write nothing to disk.

    Returns:
        The engine, with any local model loaded.

    Raises:
        InputError: If the engine name is unknown, or the model cannot be loaded or is unsupported.
    """
    name = resolve_engine_name(settings)
    for key in settings.list_ignored_keys(name):
        logger.warning(f"engine.{key} has no effect, because the model {model} runs on the engine {name}.")
    engine: Engine = load_entry_point("engine", name)(settings, model, usage, cache_path)
    return engine
