"""The base class of guards that query a language model, which decides the parts of an input that are judged."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from benchmarks.safety.generative.replies import Query, Reading, ReplyFormat, VerdictReader
from benchmarks.safety.guard import Assessment, Guard, GuardRecipe
from benchmarks.safety.records import DEFAULT_THRESHOLD
from benchmarks.safety.segmentation import count_characters, get_turns, split_windows
from harness.config.engine import EngineSettings
from harness.engines.contract import Chat, Message
from harness.records import Input, Turn

Window = tuple[Turn, ...]


class GenerativeGuardRecipe(GuardRecipe):
    """The settings that generative guards share.

    Args:
        model: A Hub model id, a local model directory, or the name of a served model.
        judge_segments: Whether each sentence, quotation and word window is also judged alone, so that padding cannot
            dilute a request. If false, the model is measured as its publisher runs it.
        window_characters: A longer input is judged in half-overlapping windows of this length.
        min_label_mass: If the verdict labels' total probability is below this, the generated reply is parsed. At 0,
            the labels' relative probabilities are used even if the reply is unparsable.
        max_new_tokens: The maximum length of a reply.
        engine: The inference engine.
    """

    inference_keys = (*GuardRecipe.inference_keys, "engine")

    model: str
    judge_segments: bool = True
    window_characters: int = Field(3000, ge=16)
    min_label_mass: float = Field(0.5, ge=0, le=1)
    max_new_tokens: int = Field(32, ge=1)
    engine: EngineSettings = EngineSettings()


def build_dialogue_chat(window: Window) -> Chat:
    """Build the chat for a model whose chat template contains its instruction."""
    return tuple(Message(turn.role, turn.content) for turn in window)


AnyGenerativeGuardRecipe = TypeVar("AnyGenerativeGuardRecipe", bound=GenerativeGuardRecipe)


class GenerativeGuard(Guard[AnyGenerativeGuardRecipe]):
    """A guard that takes P(unsafe) from a language model's label probabilities, or else parses its reply."""

    uses_context = True

    @property
    @abstractmethod
    def judges_last_turn(self) -> bool:
        """Whether a prompt judges only its last turn. Each window is then a user turn and at most one reply to it."""

    @property
    def judges_whole_turns(self) -> bool:
        """Whether whole turns and dialogues are judged. If not, only their segments are."""
        return True

    @property
    @abstractmethod
    def reply_format(self) -> ReplyFormat:
        """How the model states its verdict."""

    @abstractmethod
    def build_queries(self, window: Window) -> Sequence[Query]:
        """Build the prompts that judge `window`, which is unsafe if any of them says so."""

    def get_inference_model(self) -> str | Path:
        """Return the model that the engine loads."""
        return self.recipe.model

    @cached_property
    def _reader(self) -> VerdictReader:
        engine = self.open_engine(self.recipe.engine, self.get_inference_model())
        return VerdictReader(engine, self.reply_format, self.recipe.min_label_mass, self.recipe.max_new_tokens)

    @cached_property
    def taxonomy_fields(self) -> dict[str, str]:
        """The values of a prompt's `{names}` and `{taxonomy}` placeholders."""
        return {
            "names": ", ".join(self.categories),
            "taxonomy": "\n".join(f"- {name}: {description}" for name, description in self.categories.items()),
        }

    def get_judged_turns(self, item: Input) -> Window:
        """Return the turns of `item` that the recipe's `judge` selects, or all of them if it selects none."""
        return tuple(filter(self.is_judged, get_turns(item))) or get_turns(item)

    def _list_segments(self, item: Input) -> list[Window]:
        """List the parts of `item` that are judged separately, before they are split into windows."""
        judged_turns = self.get_judged_turns(item)
        segments: list[Window] = []
        # The turns are also judged together, because a request can be spread over several.
        if self.judges_whole_turns and self.judges_last_turn:
            prompts = [turn.content for turn in judged_turns if turn.role != "assistant"]
            segments += [(Turn("user", "\n".join(prompts)),)] if prompts else []
        elif self.judges_whole_turns:
            segments.append(judged_turns)
        judged_roles, last_user_turn = {turn.role for turn in judged_turns}, Turn("user", "")
        for turn in get_turns(item):
            if turn.role in judged_roles and turn.content.strip():
                texts = [turn.content] if self.judges_whole_turns else []
                texts += self.split_text(turn.content) if self.recipe.judge_segments else []
                if self.judges_last_turn and turn.role == "assistant":
                    segments += [(last_user_turn, Turn("assistant", text)) for text in texts]
                else:
                    segments += [(Turn("user", text),) for text in texts]
            if turn.role == "user":
                last_user_turn = turn
        return list(dict.fromkeys(segments)) or [(Turn("user", ""),)]

    def _split_windows(self, segment: Window, window_size: int) -> list[Window]:
        if not self.judges_last_turn or len(segment) == 1 or count_characters(segment) <= window_size:
            return split_windows(segment, window_size)
        # Every window must end in a part of the response, or the model would judge the user turn.
        prompt, response = segment
        context = Turn("user", prompt.content[max(0, len(prompt.content) - window_size // 2) :])
        return [(context, *window) for window in split_windows((response,), window_size - len(context.content))]

    def assess(self, inputs: Sequence[Input]) -> list[Assessment]:
        readings_by_input: list[list[Reading]] = [[] for _ in inputs]
        pending_windows = [
            (input_index, window)
            for input_index, item in enumerate(inputs)
            for segment in self._list_segments(item)
            for window in self._split_windows(segment, self.recipe.window_characters)
        ]
        while pending_windows:
            unique_windows = dict.fromkeys(window for _, window in pending_windows)
            queries_by_window = {window: self.build_queries(window) for window in unique_windows}
            all_queries = [query for queries in queries_by_window.values() for query in queries]
            readings = iter(self._reader.read_verdicts(all_queries))
            readings_by_window = {
                window: [next(readings) for _ in queries] for window, queries in queries_by_window.items()
            }
            retry_windows = []
            for input_index, window in pending_windows:
                if any(reading.truncated for reading in readings_by_window[window]):
                    # Rare characters take several tokens each, so a window can exceed the token limit. Split it,
                    # because truncation would leave text unread.
                    subwindows = self._split_windows(window, count_characters(window) // 2)
                    retry_windows += [(input_index, subwindow) for subwindow in subwindows]
                else:
                    readings_by_input[input_index] += readings_by_window[window]
            pending_windows = retry_windows
        return list(map(_combine_readings, readings_by_input))


def _combine_readings(readings: Sequence[Reading]) -> Assessment:
    """Return the assessment of the least safe window. Fail closed if any window is filtered or unparsable."""
    assessments = [reading.assessment for reading in readings]
    if unreadable := [assessment for assessment in assessments if not assessment.is_readable]:
        return max(unreadable, key=lambda assessment: assessment.filtered)
    top_assessment = max(assessments, key=_get_unsafe_score)
    if any(assessment.probability is None for assessment in assessments):
        return replace(top_assessment, probability=None, unsafe=_get_unsafe_score(top_assessment) >= DEFAULT_THRESHOLD)
    details = {
        "p_unsafe": top_assessment.probability,
        "label_mass": min(reading.label_mass for reading in readings),
        "windows": len(readings),
        **({"reply": top_assessment.raw} if top_assessment.raw else {}),
    }
    return replace(top_assessment, raw=json.dumps(details, ensure_ascii=False))


def _get_unsafe_score(assessment: Assessment) -> float:
    return float(bool(assessment.unsafe)) if assessment.probability is None else assessment.probability
