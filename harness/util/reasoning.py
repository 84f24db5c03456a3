"""Removal of reasoning blocks and end tokens from model output."""

import re

_REASONING_END = re.compile(r"</(?:think|thinking|reasoning)>|\[/THINK\]|<\|channel\|>final<\|message\|>")
_REASONING_START = re.compile(r"<(?:think|thinking|reasoning)>|\[THINK\]|<\|channel\|>analysis")
_END_TOKEN = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|eot|end|endoftext|end_of_text|end_of_turn|END_OF_TURN_TOKEN|return|user)\|>"
    r"|<[|｜]end▁of▁sentence[|｜]>|</s>|<eos>|<end_of_turn>|(?:<pad>\s*)+"
)


def find_answer_span(text: str) -> tuple[int, int]:
    """Return the start and end offsets of the part of `text` after its reasoning and before its first end token."""
    start, end = _find_span_after_reasoning(text)
    end_token = _END_TOKEN.search(text, start, end)
    return start, end_token.start() if end_token else end


def _find_span_after_reasoning(text: str) -> tuple[int, int]:
    start = max((match.end() for match in _REASONING_END.finditer(text)), default=0)
    unclosed_block = _REASONING_START.search(text, start)
    return start, unclosed_block.start() if unclosed_block else len(text)


def strip_reasoning(text: str) -> str:
    """Remove the reasoning blocks from `text`, including one that the chat template opened or that is unclosed."""
    return text[slice(*_find_span_after_reasoning(text))].strip()


def strip_end_tokens(text: str) -> str:
    """Truncate `text` at its first end-of-sequence or padding token."""
    return _END_TOKEN.split(text, maxsplit=1)[0].strip()


def extract_answer(text: str) -> str:
    """Remove both the reasoning blocks and the end tokens from `text`."""
    return text[slice(*find_answer_span(text))].strip()
