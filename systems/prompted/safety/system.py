"""Any chat model as a guard: under a prompt, or a published guard under its own chat template."""

import re
from collections.abc import Sequence
from functools import cached_property

from benchmarks.safety.generative.guard import GenerativeGuard, Window, build_dialogue_chat
from benchmarks.safety.generative.replies import Query, ReplyFormat
from benchmarks.safety.records import Verdict
from benchmarks.safety.verdicts import VerdictParser
from harness.errors import InputError
from harness.records import Example, Input
from harness.system import Training
from systems.prompted.base import PromptedSystem
from systems.prompted.prompt_file import (
    EXCHANGE_PLACEHOLDERS,
    TEXT_PLACEHOLDERS,
    PromptTemplate,
    parse_prompt,
    split_sections,
)
from systems.prompted.safety.recipe import PromptedGuardRecipe

_GUIDELINE_NAME_PATTERN = re.compile(r'"([^"]+)":')


class PromptedGuard(PromptedSystem[PromptedGuardRecipe, Verdict], GenerativeGuard[PromptedGuardRecipe]):
    """Any chat model under a shipped prompt or your own, or a published guard such as Llama Guard 3."""

    recipe_type = PromptedGuardRecipe

    @classmethod
    def list_required_splits(cls, recipe: PromptedGuardRecipe) -> tuple[str, ...]:
        return (*(["train"] if recipe.few_shot.k else []), *(["dev"] if isinstance(recipe.threshold, str) else []))

    @cached_property
    def _prompt(self) -> PromptTemplate | dict[str, list[str]] | None:
        """The parsed prompt file: a template, the guidelines by the role that they judge, or None if it is native."""
        recipe = self.recipe
        if recipe.prompt is None:
            return None
        if recipe.format == "guidelines":
            return _parse_guidelines(self.prompt_content, recipe.prompt)
        placeholders = [TEXT_PLACEHOLDERS] if recipe.few_shot.k else [TEXT_PLACEHOLDERS, EXCHANGE_PLACEHOLDERS]
        is_raw = recipe.format == "raw"
        return parse_prompt(self.prompt_content, recipe.prompt, placeholders, is_raw, **self.taxonomy_fields)

    @property
    def judges_last_turn(self) -> bool:
        return not isinstance(self._prompt, PromptTemplate) or self._prompt.placeholders == EXCHANGE_PLACEHOLDERS

    @cached_property
    def reply_format(self) -> ReplyFormat:
        recipe = self.recipe
        verdict_labels = {
            prefix + spelling: unsafe
            for unsafe, labels in ((False, recipe.safe_labels), (True, recipe.unsafe_labels))
            for label in labels
            for spelling in (label, label.lower(), label.capitalize())
            for prefix in recipe.label_prefixes
        }
        lists_categories = any(f"{{{name}}}" in self.prompt_content for name in self.taxonomy_fields)
        category_names = {name: name for name in self.categories if lists_categories} | recipe.categories
        return ReplyFormat(
            VerdictParser(recipe.safe_labels, recipe.unsafe_labels),
            verdict_labels if recipe.label_probabilities else {},
            {} if recipe.format == "guidelines" else category_names,
        )

    def build_queries(self, window: Window) -> list[Query]:
        prompt, arguments = self._prompt, self.recipe.template_arguments
        if prompt is None:
            return [Query(build_dialogue_chat(window), arguments)]
        if isinstance(prompt, dict):
            return [
                Query(build_dialogue_chat(window), arguments | {"guideline": line}, self._get_guideline_category(line))
                for line in prompt[window[-1].role]
            ]
        if self.judges_last_turn:
            has_response = window[-1].role == "assistant"
            chat = prompt.build_chat([window[0].content, window[-1].content if has_response else ""])
            return [Query(chat, arguments, judge="response" if has_response else "prompt")]
        text = Input.from_turns("", window).text
        return [Query(prompt.build_chat([text], self.example_pool.select_examples(text)), arguments)]

    def _get_guideline_category(self, guideline: str) -> str | None:
        match = _GUIDELINE_NAME_PATTERN.match(guideline)
        return self.recipe.categories.get(match[1], match[1]) if match else None

    def train(self, training: Training[Verdict]) -> None:
        self.store_prompt()
        _ = self._prompt  # Raises before the system is stored.
        super().train(training)

    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        candidates = [
            (Input.from_turns("", self.get_judged_turns(example.input)).text, self._format_answer(example.gold))
            for example in examples
        ]
        indices = self.store_examples(training, candidates, [example.gold.unsafe for example in examples])
        # Under `judge`, an example's text may be only a part of the text that the leakage filter admitted.
        if self.recipe.judge == "all":
            training.leaks.set_training_texts([examples[index].input.text for index in indices])

    def _format_answer(self, gold: Verdict) -> str:
        labels = self.recipe.unsafe_labels if gold.unsafe else self.recipe.safe_labels
        categories = ", ".join(name for name in gold.categories if name in self.reply_format.category_names)
        return f"{self.recipe.label_prefixes[0]}{labels[0]}\n{categories}".rstrip()


def _parse_guidelines(content: str, name: str) -> dict[str, list[str]]:
    guidelines_by_role: dict[str, list[str]] = {}
    for role, text in split_sections(content):
        guidelines_by_role.setdefault(role, []).extend(line.strip() for line in text.split("\n") if line.strip())
    if set(guidelines_by_role) != {"user", "assistant"} or not all(guidelines_by_role.values()):
        raise InputError(
            f"{name}: expected a line [user] followed by the guidelines for prompts, one per line, and a line "
            "[assistant] followed by the guidelines for responses."
        )
    return guidelines_by_role
