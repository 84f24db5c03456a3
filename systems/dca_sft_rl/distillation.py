"""Backward distillation of reasoning: a teacher model receives the gold and writes a rationale for it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.toxicn.modeling.targets import Post
from benchmarks.toxicn.records import NULL, Answer
from harness.cache.jobs import run_cached_jobs
from harness.config.engine import EngineSettings
from harness.engines.contract import Completion, Engine, Message, Request, build_chat
from harness.errors import InputError
from harness.system import Training
from harness.util.files import read_json, write_json
from harness.util.seeding import derive_seed
from systems.dca_sft_rl.extraction import AnswerFormat
from systems.dca_sft_rl.recipe import REASONING_STAGE, TeacherSettings

_RATIONALES_FILE = "reasoning.json"
_JOB_LOG_FILE = "replies.jsonl"
_MIN_SENTENCE_CHARACTERS = 10
_STEP_HEADING_PATTERN = re.compile(
    r"(?:^|(?<=[。.]))[#*\s]*(?:步骤|step)\s*[123一二三][*\s]*[:：.、][*\s]*", re.IGNORECASE | re.MULTILINE
)


def _split_sentences(text: str) -> list[str]:
    sentences = (part.strip() for part in re.split(r"[。\n]", text))
    return [sentence for sentence in sentences if len(sentence) >= _MIN_SENTENCE_CHARACTERS]


def extract_first_step(reply: str) -> str:
    """Return the step of `reply` that finds the spans, the only one that the paper trains on, without its heading."""
    preamble, *steps = _STEP_HEADING_PATTERN.split(reply)
    # With fewer than three headings, any text before the first of them is the first step.
    return (steps[0] if steps and (len(steps) >= 3 or not preamble.strip()) else preamble).strip()


def is_valid_rationale(completion: Completion, post: Post, prompt: Message, answer_prefix: str) -> bool:
    """Return True if `completion` is not cut off, quotes every gold span, adds to `prompt` and has no answer row."""
    text = completion.text
    spans = [span for quad in post.quads for span in quad[:2] if span != NULL]
    # A weak teacher echoes the prompt, which also quotes every span.
    novel_text = text
    for fragment in sorted([*_split_sentences(prompt.before + "\n" + prompt.after), *spans], key=len, reverse=True):
        novel_text = novel_text.replace(fragment, "")
    instruction = _split_sentences(prompt.after)[-1]
    adds_content = len(re.findall(r"\w", novel_text)) >= _MIN_SENTENCE_CHARACTERS and instruction not in text
    quotes_all_spans = all(span in text for span in spans)
    contains_answer = answer_prefix in text or "|" in text
    return quotes_all_spans and adds_content and not completion.cut_off and not contains_answer


def distil_rationales(
    training: Training[Answer],
    teacher: TeacherSettings,
    open_engine: Callable[[EngineSettings, str], Engine],
    posts: Sequence[Post],
    system_prompt: str,
    template: str,
    answer_format: AnswerFormat,
    seed: int,
) -> list[str | None]:
    """Return a rationale for each of `posts`, or None where all `teacher.attempts` were invalid."""

    @cache
    def get_engine() -> Engine:
        return open_engine(teacher.engine, teacher.model)

    def build_request(post: Post, attempt: int) -> Request:
        gold = "\n".join(answer_format.gold_template.format(**quad._asdict()) for quad in post.quads)
        return Request(
            build_chat(system_prompt, template, post.text, gold=gold),
            teacher.max_new_tokens,
            teacher.temperature,
            range(attempt, attempt + 1),
            derive_seed(seed, post.text),
        )

    def generate_rationales(batch: Sequence[Post]) -> list[str | None]:
        rationales: list[str | None] = [None] * len(batch)
        for attempt in range(teacher.attempts):
            pending_indices = [index for index, rationale in enumerate(rationales) if rationale is None]
            requests = [build_request(batch[index], attempt) for index in pending_indices]
            outputs = get_engine().generate(requests)
            for index, request, (completion,) in zip(pending_indices, requests, outputs, strict=True):
                first_step = replace(completion, text=extract_first_step(completion.text))
                if is_valid_rationale(first_step, batch[index], request.chat[-1], answer_format.answer_prefix):
                    rationales[index] = first_step.text
        return rationales

    def write_rationales(output_directory: Path) -> None:
        rationales = run_cached_jobs(output_directory / _JOB_LOG_FILE, "Distilling", posts, None, generate_rationales)
        write_json(output_directory / _RATIONALES_FILE, rationales)

    key = [teacher, posts, system_prompt, template]
    local_models = teacher.engine.list_local_models(teacher.model)
    stage_directory = training.stage(REASONING_STAGE, key, write_rationales, local_models)
    rationales: list[str | None] = read_json(stage_directory / _RATIONALES_FILE)
    if not any(rationales):
        raise InputError(
            f"teacher.model={teacher.model} generated no valid rationale for any of {len(posts):,} posts "
            f"(teacher.attempts={teacher.attempts}). Set teacher.model to a stronger model."
        )
    training.report["reasoning"] = f"kept for {sum(map(bool, rationales)):,} of {len(posts):,} posts"
    return rationales
