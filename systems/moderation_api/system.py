"""A guard that sends each turn to a moderation endpoint."""

import json
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from benchmarks.safety.guard import Assessment, Guard
from benchmarks.safety.records import Verdict
from benchmarks.safety.segmentation import get_turns, split_windows
from benchmarks.safety.taxonomy import parse_categories
from benchmarks.safety.verdicts import VerdictParser
from harness.cache.fingerprints import compute_digest
from harness.config.secrets import expand_secret_references, map_strings
from harness.data.prediction_files import get_nested_value
from harness.engines.contract import render_template
from harness.engines.server.client import ContentFilteredError, HttpClient, format_excerpt
from harness.engines.server.response_cache import ResponseCache
from harness.errors import InputError
from harness.records import Example, Input, Turn
from harness.system import Training
from systems.moderation_api.recipe import ModerationRecipe


def _parse_probability(value: Any) -> float | None:
    """Return `value`, or the maximum of an object's values. Return None unless all are numbers in [0, 1]."""
    numbers = [item for item in (value.values() if isinstance(value, dict) else [value]) if item is not None]
    is_valid = numbers and all(type(number) in (int, float) and 0 <= number <= 1 for number in numbers)
    return float(max(numbers)) if is_valid else None


def _merge_assessments(assessments: Sequence[Assessment]) -> Assessment:
    """Combine the windows of an input. It is unsafe if any window is, and unreadable if any window is."""
    if unreadable := [assessment for assessment in assessments if not assessment.is_readable]:
        return unreadable[0]
    top = max(assessments, key=lambda assessment: (bool(assessment.unsafe), assessment.probability or 0))
    probability = None if top.probability is None else max(assessment.probability or 0 for assessment in assessments)
    names = (name for assessment in (top, *assessments) for name in assessment.category or ())
    return Assessment(probability, tuple(dict.fromkeys(names)), top.raw, unsafe=top.unsafe)


class ModerationApi(Guard[ModerationRecipe]):
    """A moderation endpoint over HTTP, in OpenAI's format by default."""

    recipe_type = ModerationRecipe

    @cached_property
    def _client(self) -> HttpClient:
        return HttpClient(self.recipe)

    @cached_property
    def _cache(self) -> ResponseCache:
        return ResponseCache(self._response_cache_path)

    @cached_property
    def _parser(self) -> VerdictParser:
        return VerdictParser(self.recipe.safe_verdict, self.recipe.unsafe_verdict, column=self.recipe.field or "")

    def train(self, training: Training[Verdict]) -> None:
        if not self.recipe.url:
            raise InputError("moderation_api needs the endpoint's address. Add --set url=URL, or --recipe openai.")
        super().train(training)

    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        """Learn nothing."""

    def assess(self, inputs: Sequence[Input]) -> list[Assessment]:
        windows_by_input = [self._split_input(item) for item in inputs]
        unique_windows = list(dict.fromkeys(window for windows in windows_by_input for window in windows))
        # The cached properties are evaluated here, so that the worker threads share one client and one cache.
        jobs = [partial(self._assess_turn, self._client, self._cache, window) for window in unique_windows]
        assessments = dict(zip(unique_windows, self._client.run_concurrently(jobs), strict=True))
        return [_merge_assessments([assessments[window] for window in windows]) for windows in windows_by_input]

    def _split_input(self, item: Input) -> list[Turn]:
        turns = [turn for turn in get_turns(item) if turn.content.strip()] or get_turns(item)[:1]
        return [window for turn in turns for (window,) in split_windows((turn,), self.recipe.window_characters)]

    def _assess_turn(self, client: HttpClient, cache: ResponseCache, turn: Turn) -> Assessment:
        def render_body(template: Any) -> Any:
            return map_strings(template, lambda _, value: render_template(value, text=turn.content, role=turn.role))

        key = compute_digest([self.recipe.url, render_body(self.recipe.request)])
        if (cached_reply := cache.get_response(key)) is not None:
            return self._parse_reply(cached_reply)
        # Secrets are expanded before the text is inserted, so that a text cannot refer to one.
        body = render_body(expand_secret_references(self.recipe.request))
        try:
            reply = client.request_json("", body, lambda payload: payload)
        except ContentFilteredError as error:
            return Assessment(None, raw=str(error), filtered=True)
        assessment = self._parse_reply(reply)
        if assessment.is_readable:
            cache.store_responses({key: reply})
        return assessment

    def _parse_reply(self, reply: Any) -> Assessment:
        recipe = self.recipe
        verdict, scores, categories = (
            get_nested_value(reply, path) if path else None
            for path in (recipe.field, recipe.probability_field, recipe.category_field)
        )
        excerpt, probability = format_excerpt(json.dumps(reply, ensure_ascii=False)), _parse_probability(scores)
        unsafe = None if verdict is None else self._parser.parse(str(verdict)).unsafe
        if recipe.field and unsafe is None:
            return Assessment(None, raw=f"field={recipe.field} is not a verdict in {excerpt}")
        # An endpoint that has verdicts need not have the default probability field.
        is_optional = (
            recipe.field and recipe.probability_field == ModerationRecipe.model_fields["probability_field"].default
        )
        if recipe.probability_field and probability is None and not (is_optional and scores is None):
            return Assessment(None, raw=f"probability_field={recipe.probability_field} is not in [0, 1] in {excerpt}")
        if isinstance(categories, dict):
            categories = [name for name, flag in categories.items() if flag is True]
        names = [recipe.categories.get(name, name) for name in parse_categories(categories, recipe.categories)]
        return Assessment(probability, parse_categories(names, self.categories), excerpt, unsafe=unsafe)
