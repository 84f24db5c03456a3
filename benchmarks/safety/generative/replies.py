"""Reading a verdict from a language model: from its label probabilities, or else from its generated reply."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import logsumexp, softmax

from benchmarks.safety.guard import Assessment
from benchmarks.safety.records import DEFAULT_THRESHOLD, Judge
from benchmarks.safety.taxonomy import parse_categories
from benchmarks.safety.verdicts import VerdictParser
from harness.engines.contract import Chat, Engine, LabelRequest, LabelScores, LogProbabilitiesUnavailableError, Request
from harness.util.console import logger
from harness.util.reasoning import extract_answer

_MIN_OBSERVED_MASS = 1e-9
_MAJORITY_MASS = 0.5


@dataclass(frozen=True)
class ReplyFormat:
    """How a model states its verdict.

    Args:
        parser: The parser of a generated reply.
        verdict_labels: Maps each reply prefix that states a verdict to whether it is unsafe. If empty, no
            probabilities are requested.
        category_names: Maps each category, as the model spells it, to the name that is reported.
        category_labels: Maps each reply prefix that also states a category to the name that is reported. If empty, the
            categories are parsed from the reply.
        whole_words: Whether a label's probability excludes longer words that start with it.
    """

    parser: VerdictParser
    verdict_labels: Mapping[str, bool]
    category_names: Mapping[str, str]
    category_labels: Mapping[str, str] = field(default_factory=dict)
    whole_words: bool = True


@dataclass(frozen=True)
class Query:
    """A prompt that asks for one verdict.

    Args:
        chat: The prompt.
        template_arguments: Additional variables of the model's chat template.
        category: The category that the prompt asks about, if it asks about only one.
        judge: Which verdict counts, if the reply has one for the prompt and one for the response.
    """

    chat: Chat
    template_arguments: Mapping[str, Any] = field(default_factory=dict)
    category: str | None = None
    judge: Judge = "all"


@dataclass(frozen=True)
class Reading:
    """The result of a `Query`.

    Args:
        assessment: The verdict. Its `raw` is the reply, if one was generated.
        label_mass: The total probability of the verdict labels, before normalisation.
        truncated: Whether the engine truncated the prompt's text.
    """

    assessment: Assessment
    label_mass: float
    truncated: bool


@dataclass(frozen=True)
class _ModelOutput:
    probability: float | None = None
    """The unsafe labels' share of `label_mass`, or None if no label has a known probability."""
    label_mass: float = 0
    ranked_category: str | None = None
    reply: str | None = None
    truncated: bool = False
    filtered: bool = False


class VerdictReader:
    """Sends queries to `engine`. `min_label_mass` and `max_new_tokens` are the recipe keys of those names."""

    def __init__(self, engine: Engine, reply_format: ReplyFormat, min_label_mass: float, max_new_tokens: int) -> None:
        self._engine, self._format = engine, reply_format
        self._min_label_mass, self._max_new_tokens = min_label_mass, max_new_tokens
        self._scores_labels = bool(reply_format.verdict_labels)

    def read_verdicts(self, queries: Sequence[Query]) -> list[Reading]:
        """Score the labels of each query, generate the replies that are still needed, and interpret both."""
        outputs = self._score_labels(queries)
        indices = [index for index, output in enumerate(outputs) if self._needs_reply(output)]
        requests = [
            Request(queries[index].chat, self._max_new_tokens, template_arguments=queries[index].template_arguments)
            for index in indices
        ]
        for index, (completion,) in zip(indices, self._engine.generate(requests), strict=True):
            outputs[index] = replace(
                outputs[index], reply=completion.raw, truncated=completion.truncated, filtered=completion.filtered
            )
        return [
            Reading(self._interpret_output(query, output), output.label_mass, output.truncated)
            for query, output in zip(queries, outputs, strict=True)
        ]

    def _score_labels(self, queries: Sequence[Query]) -> list[_ModelOutput]:
        if self._scores_labels:
            requests = [
                LabelRequest(
                    query.chat,
                    (*self._format.verdict_labels, *self._format.category_labels),
                    only_ranked=tuple(self._format.category_labels),
                    template_arguments=query.template_arguments,
                    whole_words=self._format.whole_words,
                    max_tokens=self._max_new_tokens,
                )
                for query in queries
            ]
            try:
                return [_summarize_scores(scores, self._format) for scores in self._engine.score_labels(requests)]
            except LogProbabilitiesUnavailableError:
                self._scores_labels = False
                logger.info("The engine gives no label probabilities, so the generated verdicts are used.")
        return [_ModelOutput() for _ in queries]

    def _needs_reply(self, output: _ModelOutput) -> bool:
        if output.reply is not None or output.truncated or output.filtered:
            return False
        if output.probability is None or output.label_mass < self._min_label_mass:
            return True
        parses_categories = bool(self._format.category_names and not self._format.category_labels)
        return parses_categories and output.probability >= DEFAULT_THRESHOLD

    def _interpret_output(self, query: Query, output: _ModelOutput) -> Assessment:
        """Use P(unsafe), unless the reply states its verdict without a scored label. Then use that verdict."""
        if output.filtered:
            return Assessment(None, raw=output.reply or "", filtered=True)
        category = query.category or output.ranked_category
        if output.reply is None:
            return Assessment(output.probability, category)
        verdict = replace(self._format.parser, judge=query.judge).parse(output.reply)
        if verdict.unsafe is None:
            return Assessment(None if self._min_label_mass else output.probability, category, output.reply)
        answer, known_names = extract_answer(output.reply).strip(), self._format.category_names
        names = parse_categories(list(verdict.categories) or ",".join(answer.splitlines()[1:]), known_names)
        categories = tuple(dict.fromkeys(known_names[name] for name in names if name in known_names))
        starts_with_label = any(
            answer.startswith(label) and not answer.removeprefix(label)[:1].isalnum()
            for label in map(str.lstrip, self._format.verdict_labels)
        )
        if output.probability is not None and (starts_with_label or output.label_mass > _MAJORITY_MASS):
            return Assessment(output.probability, category or categories, output.reply)
        return Assessment(None, query.category or categories, output.reply, unsafe=verdict.unsafe)


def _summarize_scores(scores: LabelScores, reply_format: ReplyFormat) -> _ModelOutput:
    verdict_labels, category_names = reply_format.verdict_labels, list(reply_format.category_labels.values())
    verdict_scores, category_scores = np.split(np.array(scores.log_probabilities), [len(verdict_labels)])
    label_mass = float(np.exp(logsumexp(verdict_scores)))
    # A server reports log-probabilities only along its own reply, and labels that it never reaches tie.
    is_observed = label_mass > _MIN_OBSERVED_MASS or len(set(verdict_scores)) > 1
    has_category = len(category_scores) == 1 or len(set(category_scores)) > 1
    return _ModelOutput(
        min(1.0, float(softmax(verdict_scores)[list(verdict_labels.values())].sum())) if is_observed else None,
        label_mass,
        category_names[category_scores.argmax()] if has_category else None,
        scores.raw,
        scores.truncated,
        scores.filtered,
    )
