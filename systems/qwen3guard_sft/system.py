"""A generative guard. P(unsafe) and the category come from the label tokens' probabilities in one forward pass."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from benchmarks.safety.generative.guard import GenerativeGuard, Window, build_dialogue_chat
from benchmarks.safety.generative.replies import Query, ReplyFormat
from benchmarks.safety.guard import Assessment, require_both_verdicts
from benchmarks.safety.records import Verdict
from benchmarks.safety.segment_examples import build_segment_examples
from harness.engines.contract import Chat, build_chat
from harness.records import Example, Input, Turn
from harness.system import Training
from harness.training.demonstrations import Demonstration, build_row_texts
from harness.training.stages import sft_stage
from systems.qwen3guard_sft.prompting import build_demonstration, build_reply_format
from systems.qwen3guard_sft.recipe import SFT_STAGE_NAME, Qwen3GuardRecipe

_MODEL_DIRECTORY = "model"
_DIALOGUES_PER_PACK = 4
"""With `sft.pack`, this many dialogues share one forward pass over the instruction."""


class Qwen3GuardSft(GenerativeGuard[Qwen3GuardRecipe]):
    """A generative guard tuned on a taxonomy prompt (Melikhov), or Qwen3Guard as published."""

    recipe_type = Qwen3GuardRecipe
    chunk_size = 1024

    @property
    def judges_last_turn(self) -> bool:
        return self.recipe.format == "native"

    @property
    def judges_whole_turns(self) -> bool:
        return not self.recipe.by_sentence

    @cached_property
    def reply_format(self) -> ReplyFormat:
        return build_reply_format(self.recipe, self.categories)

    def get_inference_model(self) -> str | Path:
        return self.folder / _MODEL_DIRECTORY if self.recipe.sft else self.recipe.model

    def _build_chat(self, window: Window) -> Chat:
        name = self.recipe.format
        if name == "native":
            return build_dialogue_chat(window)
        text = Input.from_turns("", window).text
        return build_chat(self.load_prompt(f"{name}_system"), self.load_prompt(name), text, **self.taxonomy_fields)

    def build_queries(self, window: Window) -> list[Query]:
        return [Query(self._build_chat(window))]

    def build_training_examples(self, examples: Sequence[Example[Verdict]]) -> list[Demonstration]:
        """Build the SFT demonstrations, assigned to packs round-robin."""
        gold_by_window: dict[Window, Verdict]
        if self.recipe.by_sentence:
            gold_by_turn = build_segment_examples(examples)
            gold_by_window = {(Turn("user", turn.content),): gold for turn, gold in gold_by_turn.items()}
        else:
            # A text that is labelled both ways is learned as unsafe.
            unsafe_last = sorted(examples, key=lambda example: example.gold.unsafe)
            gold_by_window = {self.get_judged_turns(example.input): example.gold for example in unsafe_last}
        pack_count = math.ceil(len(gold_by_window) / _DIALOGUES_PER_PACK)
        return [
            replace(build_demonstration(self._build_chat(window), gold), source=str(index % pack_count))
            for index, (window, gold) in enumerate(gold_by_window.items())
        ]

    def get_stage_texts(self, training: Training[Verdict]) -> dict[str, list[str]]:
        if self.recipe.sft is None:
            return {}
        demonstrations = self.build_training_examples(self.build_training_mix(training))
        return {SFT_STAGE_NAME: build_row_texts(demonstrations, self.recipe.sft.pack)}

    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        assert self.recipe.sft, "needs_training is false without sft"
        require_both_verdicts(examples)
        demonstrations = self.build_training_examples(examples)
        sft_stage(
            training,
            _MODEL_DIRECTORY,
            self.recipe.model,
            demonstrations,
            self.recipe.sft,
            self.seed,
            build_dev=lambda: self.build_training_examples(self.build_dev_examples(training)),
        )

    def report_dev_metrics(self, training: Training[Verdict], assessments: Sequence[Assessment]) -> None:
        scored = [item for item in assessments if item.probability is not None and item.is_readable]
        if scored:
            label_masses = [json.loads(item.raw)["label_mass"] for item in scored]
            training.report["mean_label_mass_on_dev"] = float(np.mean(label_masses))
