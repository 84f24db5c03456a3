"""Benchmark of accumulated voting, against the loop that the paper describes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchmarks.toxicn.modeling.outputs import parse_rows
from harness.config.engine import EngineSettings
from harness.data.sources import DataDirectory
from harness.engines.contract import Request, Usage
from harness.engines.local.engine import TransformersEngine
from harness.metrics.outcomes import Outcomes
from harness.metrics.significance import compute_paired_difference
from harness.records import Example
from harness.registry import open_task
from perf.baselines import ReferenceBackend
from perf.inputs import TRAINING_TASK, load_tuned_system, round_sample_size, sample_examples
from perf.timing import BenchmarkResult, time_call
from systems.srag_mav.recipe import VotingSettings
from systems.srag_mav.system import SragMav
from systems.srag_mav.voting import run_voting

_PAPER_OVERRIDES = {
    "examples.k": 10,
    "constrained": False,
    "voting.unit": "answer",
    "voting.temperature": 0.5,
    "voting.cap": 10,
}
_POST_COUNTS = {30: (6, 128), 200: (2, 48)}
"""The number of posts to time and to score, by vote threshold τ."""

_parse_pairs = partial(parse_rows, field_count=2)


def _run_reference_voting(
    reference: ReferenceBackend, requests_by_post: Sequence[Sequence[Request]], voting: VotingSettings
) -> int:
    """Run the paper's voting loop, and return the number of tokens processed.

    Each round generates from all prompts of all undecided posts in one batch, with no prefix caching.
    """
    torch.manual_seed(0)
    prompts_by_post = [
        reference.render_prompts([request.chat for request in requests]) for requests in requests_by_post
    ]
    votes: list[Counter[frozenset[str]]] = [Counter() for _ in requests_by_post]
    sampling_options = {"do_sample": True, "temperature": voting.temperature, "top_k": 0, "top_p": 1.0}
    total_token_count = 0
    for _ in range(voting.cap * voting.threshold // len(prompts_by_post[0])):
        pending = [
            (post_index, prompt)
            for post_index, prompts in enumerate(prompts_by_post)
            for prompt in prompts
            if max(votes[post_index].values(), default=0) < voting.threshold
        ]
        if not pending:
            break
        completions, token_count = reference.generate(
            [prompt for _, prompt in pending], max_new_tokens=requests_by_post[0][0].max_tokens, **sampling_options
        )
        total_token_count += token_count
        for (post_index, _), token_ids in zip(pending, completions, strict=True):
            if pairs := _parse_pairs(reference.tokenizer.decode(token_ids, skip_special_tokens=True)):
                votes[post_index][frozenset(pairs)] += 1
    return total_token_count


def _measure_voting(system: SragMav, posts: Sequence[str]) -> tuple[float, int]:
    """Return the seconds and the number of tokens that `system` needs to vote on `posts`."""
    usage, requests_by_post = Usage(), system.build_extraction_requests(posts)
    engine = TransformersEngine(EngineSettings(), str(system.folder / "model"), usage)
    seconds, _ = time_call(lambda: run_voting(engine, requests_by_post, _parse_pairs, system.recipe.voting))
    return seconds, usage.computed


def _predict_records(system: SragMav, examples: Sequence[Example[Any]]) -> list[Any]:
    return [prediction.record for prediction in system.predict([example.input for example in examples])]


def _compare_scores(
    examples: Sequence[Example[Any]], recipe_records: list[Any], literal_records: list[Any]
) -> tuple[str, bool]:
    """Describe the score difference, and return whether the recipe's vote is not significantly worse.

    The comparison uses the first `len(literal_records)` examples, which are those that the literal vote predicted.
    """
    task, count = open_task(TRAINING_TASK, DataDirectory(), {}), len(literal_records)
    recipe_outcomes, literal_outcomes = (
        Outcomes.from_rows(task.outcomes(examples[:count], records[:count]))
        for records in (recipe_records, literal_records)
    )
    paired_test = compute_paired_difference(recipe_outcomes, literal_outcomes, task)
    assert paired_test.interval is not None
    low, high = paired_test.interval
    return f"score {paired_test.difference:+.3f} [{low:+.3f}, {high:+.3f}] on {count} posts", high >= 0


def run_benchmark(scale: float, run_directory: Path | None) -> Iterator[BenchmarkResult]:
    """Time the extraction stage.

    The literal vote, which is the harness with the paper's settings, samples from the same distribution as the
    reference loop, so its score substitutes for the loop's.
    """
    recipe_system = load_tuned_system(run_directory)
    max_scored_count = max(scored_count for _, scored_count in _POST_COUNTS.values())
    examples = sample_examples(TRAINING_TASK, "dev", max_scored_count * scale)
    recipe_records = _predict_records(recipe_system, examples)
    reference = ReferenceBackend(str(recipe_system.folder / "model"))
    for threshold, (timed_count, scored_count) in _POST_COUNTS.items():
        literal_system = load_tuned_system(run_directory, **_PAPER_OVERRIDES, **{"voting.threshold": threshold})
        voting = literal_system.recipe.voting
        assert voting is not None
        posts = [example.input.text for example in examples[: round_sample_size(timed_count * scale)]]
        requests_by_post = literal_system.build_extraction_requests(posts)
        reference_costs = time_call(partial(_run_reference_voting, reference, requests_by_post, voting))
        literal_records = _predict_records(literal_system, examples[: round_sample_size(scored_count * scale)])
        for name, system, (agreement, outputs_agree) in (
            ("the literal vote", literal_system, ("the same distribution", None)),
            ("the recipe's vote", recipe_system, _compare_scores(examples, recipe_records, literal_records)),
        ):
            costs = _measure_voting(system, posts)
            for unit, cost, reference_cost in zip(("s", "tokens"), costs, reference_costs, strict=True):
                yield BenchmarkResult(
                    f"{name}, {len(posts)} posts",
                    f"the paper's loop, τ = {threshold}",
                    cost,
                    reference_cost,
                    target_speedup=10,
                    agreement=agreement,
                    outputs_agree=outputs_agree,
                    unit=unit,
                )
