"""Benchmark of the ten quadruple F1 metrics."""

import random
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.toxicn.records import Answer, Quad
from harness.data.sources import DataDirectory
from harness.metrics.outcomes import Outcomes
from harness.metrics.summary import compute_point_estimates
from harness.records import Example
from harness.registry import open_task
from harness.task import Task
from perf.inputs import perturb_gold_answer
from perf.timing import BenchmarkResult, time_call

_FIELD_INDICES = {"target": (0,), "argument": (1,), "pair": (0, 1), "triple": (3, 0, 1), "quad": (2, 3, 0, 1)}


def _is_match(field_indices: tuple[int, ...], is_soft: bool, gold: Quad, predicted: Quad) -> bool:
    return all(
        SequenceMatcher(None, gold[index], predicted[index]).ratio() >= 0.5
        if is_soft and index < 2
        else gold[index] == predicted[index]
        for index in field_indices
    )


def _compute_reference_f1(
    gold_answers: Sequence[Answer], predictions: Sequence[Answer], is_match: Callable[[Quad, Quad], bool]
) -> float:
    match_count = quad_count = 0
    for gold, prediction in zip(gold_answers, predictions, strict=True):
        unmatched_quads = list(gold.quads)
        quad_count += len(gold.quads) + len(prediction.quads)
        for predicted_quad in prediction.quads:
            for gold_quad in unmatched_quads:
                if is_match(gold_quad, predicted_quad):
                    unmatched_quads.remove(gold_quad)
                    match_count += 1
                    break
    return 2 * match_count / quad_count


def _compute_reference_metrics(gold_answers: Sequence[Answer], predictions: Sequence[Answer]) -> dict[str, float]:
    return {
        f"{name}_{'soft' if is_soft else 'hard'}_f1": _compute_reference_f1(
            gold_answers, predictions, partial(_is_match, field_indices, is_soft)
        )
        for name, field_indices in _FIELD_INDICES.items()
        for is_soft in (False, True)
    }


def _compute_harness_metrics(
    task: Task[Answer], examples: Sequence[Example[Answer]], predictions: Sequence[Answer]
) -> dict[str, float | None]:
    return compute_point_estimates(task.metrics, Outcomes.from_rows(task.outcomes(examples, predictions)).to_matrix())


def run_benchmark(scale: float, run_directory: Path | None) -> Iterator[BenchmarkResult]:
    task, rng = open_task("state_toxicn", DataDirectory(), {}), random.Random(0)
    for example_count, repeat_count in ((round(2_000 * scale), 3), (round(200_000 * scale), 1)):
        examples = list(islice(cycle(task.get_examples("train")), example_count))
        gold_answers = [example.gold for example in examples]
        predictions = [perturb_gold_answer(example, rng) for example in examples]
        seconds, metrics = time_call(partial(_compute_harness_metrics, task, examples, predictions), repeat_count)
        reference_seconds, expected_metrics = time_call(
            partial(_compute_reference_metrics, gold_answers, predictions), repeat_count
        )
        equal_count = sum(metrics[name] == expected for name, expected in expected_metrics.items())
        yield BenchmarkResult(
            f"ten quadruple metrics, {example_count:,} posts",
            "difflib loops",
            seconds,
            reference_seconds,
            target_speedup=5,
            agreement=f"{equal_count} of 10 equal",
            outputs_agree=equal_count == 10,
        )
