"""Chat rendering and tokenisation. Training and inference share this module, so their prompts are identical."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from harness.engines.chat_template import ChatTemplate
from harness.engines.contract import RAW_ROLE, Chat, Completion, LabelRequest, Request, Usage
from harness.engines.label_trie import LabelTrie
from harness.errors import InputError
from harness.util.reasoning import strip_reasoning

CHAT_TEMPLATES = {
    "chatml": (
        "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
    ),
    # Without `trim`, a trailing space and the newline merge into one token, which splits when a label is appended.
    "lines": "{{ bos_token or eos_token }}{% for message in messages %}{{ message.content | trim }}\n{% endfor %}",
}


def get_common_prefix_length(sequences: Sequence[list[int]]) -> int:
    """Return the length of the longest common prefix of `sequences`."""
    first, last = min(sequences), max(sequences)
    return next((index for index, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), len(first))


def _get_unique_prefix_lengths(sequences: Sequence[list[int]]) -> list[int]:
    """Return, per sequence, the length of its shortest prefix that no other sequence shares."""
    lengths = [1] * len(sequences)
    for neighbours in pairwise(sorted(range(len(sequences)), key=sequences.__getitem__)):
        unique_length = 1 + get_common_prefix_length([sequences[index] for index in neighbours])
        for index in neighbours:
            lengths[index] = max(lengths[index], unique_length)
    return lengths


def escape_control_tokens(text: str, pattern: re.Pattern[str]) -> str:
    """Insert a zero-width space into each match of `pattern`, so that untrusted text cannot inject a control token."""
    return pattern.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)


def join_raw_messages(chat: Chat, pattern: re.Pattern[str]) -> str:
    """Concatenate the messages of a raw prompt. Control tokens are escaped in the input text, not in the template."""
    return "".join(message.before + escape_control_tokens(message.text, pattern) + message.after for message in chat)


@dataclass(frozen=True)
class Prompt:
    """A rendered chat and its token ids."""

    text: str
    tokens: list[int]
    truncated: bool

    def build_completion(self, raw: str, cut_off: bool) -> Completion:
        """Build the completion for the output `raw`, which starts inside a reasoning block if the prompt opens one."""
        is_reasoning = cut_off and self.text.rstrip().endswith("<think>") and "</think>" not in raw
        return Completion("" if is_reasoning else strip_reasoning(raw), raw, cut_off, self.truncated)


class ChatEncoder:
    """Renders chats with a tokenizer's chat template, and truncates them to `max_prompt_tokens`."""

    def __init__(self, tokenizer: Any, max_prompt_tokens: int) -> None:
        self.tokenizer, self._max_prompt_tokens = tokenizer, max_prompt_tokens
        self._template, self._token_texts = ChatTemplate(tokenizer), dict[int, str]()
        control_tokens = [
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content.startswith("<"))
        ]
        self._control_token_pattern = re.compile("|".join(map(re.escape, control_tokens)) or "(?!)")

    def escape_control_tokens(self, text: str) -> str:
        return escape_control_tokens(text, self._control_token_pattern)

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Tokenise `texts` without special tokens: the chat template already contains any BOS token."""
        token_ids: list[list[int]] = self.tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]
        return token_ids

    def decode_token(self, token_id: int) -> str:
        """Return the text of a token inside an output. Decoding it alone would drop its leading space."""
        if token_id not in self._token_texts:
            text = self.tokenizer.decode([*self.tokenize(["a"])[0], token_id], clean_up_tokenization_spaces=False)
            self._token_texts[token_id] = text.partition("a")[2]
        return self._token_texts[token_id]

    def _render_chat(self, chat: Chat, template_arguments: Mapping[str, Any]) -> str:
        if chat[0].role == RAW_ROLE:
            bos_id = self.tokenizer.bos_token_id
            bos_text = self.tokenizer.bos_token if self.tokenizer("a")["input_ids"][0] == bos_id else ""
            return bos_text + join_raw_messages(chat, self._control_token_pattern)
        messages = [(message.role, self.escape_control_tokens(message.content)) for message in chat]
        return self._template.render_messages(messages, template_arguments)

    def _encode_chats(self, chats: Sequence[Chat], template_arguments: Sequence[Mapping[str, Any]]) -> list[Prompt]:
        texts = list(map(self._render_chat, chats, template_arguments))
        return [
            Prompt(text, token_ids, False)
            if len(token_ids) <= self._max_prompt_tokens
            else self._truncate_chat(chat, arguments)
            for chat, arguments, text, token_ids in zip(
                chats, template_arguments, texts, self.tokenize(texts) if texts else [], strict=True
            )
        ]

    def encode_prompts(self, chats: Sequence[Chat]) -> list[Prompt]:
        """Render and tokenise `chats`, truncating the input text of those that exceed `max_prompt_tokens`."""
        return self._encode_chats(chats, [{}] * len(chats))

    def encode_requests(self, requests: Sequence[Request | LabelRequest], usage: Usage) -> list[Prompt]:
        """Encode the prompts of `requests`, which may be empty, and add their token count to `usage`."""
        prompts = self._encode_chats(
            [request.chat for request in requests], [request.template_arguments for request in requests]
        )
        usage.prompt += sum(len(prompt.tokens) for prompt in prompts)
        return prompts

    def encode_labels(self, prompt: Prompt, request: LabelRequest) -> LabelTrie:
        """Tokenise the labels of `request`, each together with the prompt, because a token may span their boundary."""
        labels, ranked_labels = request.labels, set(request.only_ranked)
        sequences = self.tokenize([prompt.text + label for label in labels])
        prefix_length = get_common_prefix_length([prompt.tokens, *sequences])
        label_ids = [sequence[prefix_length:] for sequence in sequences]
        if len(set(map(tuple, label_ids))) < len(label_ids) or not all(label_ids):
            raise InputError(
                f"the tokenizer of {self.tokenizer.name_or_path} encodes labels={list(labels)} to duplicate or empty "
                "token sequences. Use distinct, non-empty labels."
            )
        scored_ids = [
            tuple(token_ids[:unique_length] if label in ranked_labels else token_ids)
            for label, token_ids, unique_length in zip(
                labels, label_ids, _get_unique_prefix_lengths(label_ids), strict=True
            )
        ]
        whole_word_labels = {
            token_ids: label
            for token_ids, label in zip(scored_ids, labels, strict=True)
            if request.whole_words and label not in ranked_labels
        }
        return LabelTrie(prompt.tokens[:prefix_length], scored_ids, whole_word_labels)

    def _truncate_chat(self, chat: Chat, template_arguments: Mapping[str, Any]) -> Prompt:
        """Binary-search for the longest input text, in characters, whose prompt fits `max_prompt_tokens`."""

        def encode_truncated(length: int) -> Prompt:
            truncated_chat = tuple(replace(message, text=message.text[:length]) for message in chat)
            text = self._render_chat(truncated_chat, template_arguments)
            return Prompt(text, self.tokenize([text])[0], True)

        # Token counts are only roughly monotonic in the length, so the search direction affects the result.
        lengths = range(max(len(message.text) for message in chat) - 1, 0, -1)
        index = bisect_left(
            lengths, True, key=lambda length: len(encode_truncated(length).tokens) <= self._max_prompt_tokens
        )
        if index == len(lengths):
            raise InputError(
                f"the prompt has {len(encode_truncated(0).tokens):,} tokens without the text, and "
                f"max_prompt_tokens={self._max_prompt_tokens}. Increase max_prompt_tokens with --set."
            )
        return encode_truncated(lengths[index])
