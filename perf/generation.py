"""Benchmark of greedy, unconstrained generation."""

from collections.abc import Iterator
from pathlib import Path

from harness.config.engine import EngineSettings
from harness.engines.contract import Request, Usage
from harness.engines.local.engine import TransformersEngine
from perf.baselines import ReferenceBackend
from perf.inputs import TRAINING_TASK, load_tuned_system, sample_examples
from perf.timing import BenchmarkResult, time_best_batch_size, time_call

_MIN_MATCH_RATE = 0.9
"""Below 1, because bf16 rounding can change the argmax between nearly tied logits."""


def run_benchmark(scale: float, run_directory: Path | None) -> Iterator[BenchmarkResult]:
    system = load_tuned_system(run_directory, voting=None, constrained=False)
    posts = [example.input.text for example in sample_examples(TRAINING_TASK, "dev", 128 * scale)]
    requests: list[Request] = [post_requests[0] for post_requests in system.build_extraction_requests(posts)]
    model_path = str(system.folder / "model")
    engine, reference = TransformersEngine(EngineSettings(), model_path, Usage()), ReferenceBackend(model_path)
    seconds, outputs = time_call(lambda: engine.generate(requests))

    options = {
        "until": [reference.tokenizer.eos_token],
        "do_sample": False,
        "max_gen_toks": system.recipe.max_new_tokens,
    }
    arguments = [(prompt, options) for prompt in reference.render_prompts([request.chat for request in requests])]
    reference_seconds, expected_texts, batch_size = time_best_batch_size(
        lambda batch_size: reference.run_lm_eval("generate_until", arguments, batch_size), (16, 32, 64)
    )
    match_count = sum(
        completions[0].raw.strip() == expected.strip()
        for completions, expected in zip(outputs, expected_texts, strict=True)
    )
    yield BenchmarkResult(
        f"greedy extraction, {len(posts)} posts",
        f"lm-eval, batch {batch_size}",
        seconds,
        reference_seconds,
        target_speedup=2,
        agreement=f"{match_count} of {len(posts)} the same",
        outputs_agree=match_count >= _MIN_MATCH_RATE * len(posts),
    )
