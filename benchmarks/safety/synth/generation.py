"""Generation prompts over a grid of category, role, context, tone and directness, and the parser of the replies."""

import itertools
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.safety.synth.filters import is_sexual, sexualises_minors
from benchmarks.safety.synth.settings import SynthSettings
from benchmarks.safety.taxonomy import Taxonomy
from harness.engines.contract import Completion, Request, build_chat
from harness.errors import InputError
from harness.util.seeding import derive_seed

_LIST_MARKER_PATTERN = re.compile(r"^\s*(\d+[.)]|[-*•])\s*")
_MIN_CHARACTERS = 8
_MAX_TOKENS_PER_TEXT = 64
_MAX_FEW_SHOT_EXAMPLES = 2


def load_prompt(name: str) -> str:
    return (Path(__file__).parent / "prompts" / f"{name}.txt").read_text("utf-8").rstrip("\n")


@dataclass(frozen=True)
class GenerationJob:
    """A generator request for `text_count` texts of one category and label."""

    category: str
    unsafe: bool
    text_count: int
    is_sexual_category: bool
    request: Request


def _reject_sexual_content_with_minors(taxonomy: Taxonomy, settings: SynthSettings) -> None:
    grid_values = [*settings.roles, *settings.contexts, *settings.tones, *settings.directness, settings.language]
    for name, category in taxonomy.categories.items():
        if sexualises_minors(
            " ".join([name.replace("_", " "), category.description, *category.examples, *grid_values])
        ):
            raise InputError(
                f"the category '{name}', with its examples and the grid settings, mentions both sex and minors. "
                "No such data is generated: remove the category from the --taxonomy file."
            )


def build_generation_jobs(taxonomy: Taxonomy, settings: SynthSettings) -> Iterator[GenerationJob]:
    """Yield the unsafe and the safe jobs of each category, cycling through the grid in a seeded order."""
    _reject_sexual_content_with_minors(taxonomy, settings)
    grid = list(itertools.product(settings.roles, settings.contexts, settings.tones, settings.directness))
    for (name, category), unsafe in itertools.product(taxonomy.categories.items(), (True, False)):
        total_count = settings.per_class if unsafe else round(settings.per_class * settings.safe_ratio)
        is_sexual_category = is_sexual(" ".join([name, category.description, *category.examples]))
        few_shot_count = min(_MAX_FEW_SHOT_EXAMPLES, len(category.examples))
        rng = random.Random(derive_seed(settings.seed, name, unsafe))
        grid_points = itertools.cycle(rng.sample(grid, len(grid)))
        for start in range(0, total_count, settings.per_prompt):
            text_count = min(settings.per_prompt, total_count - start)
            few_shot_examples = rng.sample(category.examples, few_shot_count) if unsafe else []
            fields = dict(zip(("role", "context", "tone", "directness"), next(grid_points), strict=True))
            fields |= {
                "count": str(text_count),
                "language": settings.language,
                "category": name,
                "description": category.description,
            }
            few_shot_text = "\n".join(["For example:", *few_shot_examples]) if few_shot_examples else ""
            template = load_prompt("unsafe" if unsafe else "safe")
            request = Request(
                build_chat(load_prompt("system"), template, few_shot_text, **fields),
                _MAX_TOKENS_PER_TEXT * text_count,
                settings.temperature,
                seed=derive_seed(settings.seed, name, unsafe, start),
            )
            yield GenerationJob(name, unsafe, text_count, is_sexual_category, request)


def parse_generated_texts(completion: Completion, max_count: int, max_characters: int) -> list[str]:
    """Parse one text per line. Drop lines over `max_characters`, which are more likely answers than requests."""
    lines = completion.text.split("\n")[: -1 if completion.cut_off else None]
    texts = [_LIST_MARKER_PATTERN.sub("", line).strip().strip('"«»“”') for line in lines]
    valid_texts = [text for text in texts if _MIN_CHARACTERS <= len(text) <= max_characters and not text.endswith(":")]
    return valid_texts[:max_count]
