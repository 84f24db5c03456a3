"""Estimation of label probabilities from the top log-probabilities along a server's reply."""

import math
from collections import Counter
from collections.abc import Sequence

from harness.engines.label_trie import continues_word
from harness.engines.server.responses import Choice, Token
from harness.util.labels import find_label
from harness.util.reasoning import extract_answer, find_answer_span

_MIN_PROBABILITY = 1e-13


def estimate_label_log_probabilities(choice: Choice, labels: Sequence[str]) -> tuple[float, ...]:
    """Estimate each label's log-probability from the top-k alternatives at each generated token.

    A label matches as a whole word, ignoring case and leading whitespace. A server reports alternatives only along its
    own output. A label that diverges from the output gets the probability of its tokens up to the divergence, which is
    an upper bound. A label outside the top k gets the probability of the least probable alternative.
    """
    tokens = [] if choice.filtered else _drop_characters(choice.tokens, _find_label_offset(choice, labels))
    keys = [label.lstrip().lower() for label in labels]
    estimates, key_counts = {key: _estimate_label_probability(tokens, key) for key in keys}, Counter(keys)
    if not any(observed for observed, _ in estimates.values()):
        return (math.log(_MIN_PROBABILITY),) * len(labels)
    # Spellings of one label share its probability, so that their sum is correct.
    probabilities = (min(1, estimates[key][0] or estimates[key][1]) / key_counts[key] for key in keys)
    return tuple(math.log(max(_MIN_PROBABILITY, probability)) for probability in probabilities)


def _find_label_offset(choice: Choice, labels: Sequence[str]) -> int:
    """Return the offset in the tokens' text that follows any reasoning and any field name, such as `Safety:`."""
    generated_text, answer = "".join(step.token for step in choice.tokens), extract_answer(choice.text)
    # The tokens may include reasoning that the content omits, and may misspell multi-byte characters.
    offset = generated_text.rfind(answer)
    if offset < 0:
        return find_answer_span(generated_text)[0]
    match = find_label(answer, labels)
    return len(generated_text[: offset + (match.offset if match else 0)].rstrip())


def _drop_characters(tokens: Sequence[Token], character_count: int) -> list[Token]:
    """Remove the first `character_count` characters from `tokens`, and from the alternatives of a token they split."""
    for index, step in enumerate(tokens):
        if len(step.token) > character_count:
            prefix = step.token[:character_count]
            first, *alternatives = (
                Token(token=item.token.removeprefix(prefix), logprob=item.logprob)
                for item in (step, *step.top_logprobs)
            )
            return [first.model_copy(update={"top_logprobs": alternatives}), *tokens[index + 1 :]]
        character_count -= len(step.token)
    return []


def _estimate_label_probability(tokens: Sequence[Token], label: str) -> tuple[float, float]:
    """Return the observed probability of the lower-case `label`, and an upper bound to use if that is 0."""
    suffix, prefix_probability, observed, upper_bound = label, 1.0, 0.0, 0.0
    for step in tokens:
        if not suffix:
            continuations = (item for item in step.top_logprobs if continues_word(label, item.token))
            return observed + prefix_probability * max(0, 1 - sum(item.probability for item in continuations)), 0
        normalize = str.lstrip if suffix == label else str
        generated = normalize(step.token.lower())
        is_prefix = bool(step.token) and suffix.startswith(generated)
        for candidate in step.top_logprobs:
            text = normalize(candidate.token.lower())
            completes_label = text.startswith(suffix) and not continues_word(label, text[len(suffix) :])
            if (
                text
                and (completes_label or suffix.startswith(text))
                and not (is_prefix and candidate.token == step.token)
            ):
                observed += prefix_probability * candidate.probability
        upper_bound = prefix_probability * min((candidate.probability for candidate in step.top_logprobs), default=0)
        if not is_prefix:
            return observed, upper_bound
        prefix_probability, suffix = prefix_probability * step.probability, suffix[len(generated) :]
    # The output ended with the label, or inside it. It may lack only whitespace, such as a final newline.
    return observed + prefix_probability * (not suffix.strip()), upper_bound
