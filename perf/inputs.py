"""Benchmark inputs: sampled examples, synthetic predictions and models."""

import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import harness
from benchmarks.toxicn.records import GROUPS, Answer, Quad
from harness.data.sources import DataDirectory
from harness.records import Example
from harness.registry import open_task
from harness.store.trained_system import TrainedSystem
from systems.srag_mav.system import SragMav

BASE_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAINING_TASK = "ccl25"


def round_sample_size(size: float) -> int:
    return max(2, round(size))


def sample_examples(task: str, split: str, size: float) -> Sequence[Example[Any]]:
    all_examples = open_task(task, DataDirectory(), {}).get_examples(split)
    return random.Random(0).sample(list(all_examples), min(len(all_examples), round_sample_size(size)))


def perturb_gold_answer(example: Example[Answer], rng: random.Random) -> Answer:
    """Shift most spans and change some groups of the gold answer, so that it scores about as a 7B model does."""
    text = example.input.text.replace("|", " ")

    def shift_span(span: str, keep_probability: float) -> str:
        if rng.random() < keep_probability:
            return span
        start = max(0, text.find(span) + rng.randint(-5, 5))
        return text[start : start + max(1, len(span) + rng.randint(-4, 8))].strip() or span

    return Answer(
        tuple(
            Quad.from_group(
                shift_span(quad.target, 0.6),
                shift_span(quad.argument, 0.3),
                quad.group if rng.random() < 0.8 else rng.choice(GROUPS),
            )
            for quad in example.gold.quads
        )
    )


def load_tuned_system(run_directory: Path | None, **overrides: Any) -> SragMav:
    """Load srag_mav from `run_directory`, or train its cpu recipe if that is None.

    Generation is timed on a fine-tuned model, because an untuned model does not emit EOS at a realistic length.
    """
    run_directory = run_directory or harness.train("srag_mav", TRAINING_TASK, recipe="cpu")
    trained = TrainedSystem.open(run_directory, overrides)
    system = trained.load_system()
    # Other tasks split the same posts differently, so their training data contains this task's dev posts.
    assert isinstance(system, SragMav) and trained.metadata.trained_on == TRAINING_TASK, (
        f"--trained {run_directory} is {type(system).__name__} trained on {trained.metadata.trained_on}. "
        f"Pass a run of srag_mav on {TRAINING_TASK}."
    )
    return system
