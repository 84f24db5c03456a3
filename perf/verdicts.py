"""Benchmark of guard verdicts with the taxonomy prompt."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from benchmarks.safety.records import SAFE, UNSAFE
from benchmarks.safety.segmentation import get_turns
from harness.config.engine import EngineSettings
from harness.data.sources import DataDirectory
from harness.engines.contract import LabelRequest, Request, Usage
from harness.engines.local.engine import TransformersEngine
from harness.registry import open_task
from perf.baselines import ReferenceBackend
from perf.inputs import BASE_MODEL, sample_examples
from perf.timing import BenchmarkResult, time_best_batch_size, time_call
from systems.qwen3guard_sft.recipe import Qwen3GuardRecipe
from systems.qwen3guard_sft.system import Qwen3GuardSft

_MAX_NEW_TOKENS = 8
"""About the length of Qwen3Guard's answer. An untuned model would generate more, which would inflate the speedup."""


def run_benchmark(scale: float, run_directory: Path | None) -> Iterator[BenchmarkResult]:
    schema = open_task("ru_safety", DataDirectory(), {}).get_schema()
    guard = Qwen3GuardSft(Qwen3GuardRecipe(model=BASE_MODEL), Path(), 0, schema)
    ranked_labels = tuple(guard.reply_format.category_labels)
    labels = (*guard.reply_format.verdict_labels, *ranked_labels)
    examples = sample_examples("ru_safety", "dev", 48 * scale)
    queries = [query for example in examples for query in guard.build_queries(get_turns(example.input))]
    requests = [LabelRequest(query.chat, labels, only_ranked=ranked_labels) for query in queries]
    # lm-eval processes each prompt once per label and batch size, so its comparison uses a third of the texts.
    chats = [request.chat for request in requests[: max(2, len(requests) // 3)]]
    engine, reference = TransformersEngine(EngineSettings(), BASE_MODEL, Usage()), ReferenceBackend(BASE_MODEL)
    first_tokens = [completions[0].raw for completions in engine.generate([Request(chat, 1) for chat in chats[:4]])]

    seconds, label_scores = time_call(
        lambda: engine.score_labels([LabelRequest(chat, (SAFE, UNSAFE)) for chat in chats])
    )
    arguments = [(prompt, label) for prompt in reference.render_prompts(chats) for label in (SAFE, UNSAFE)]
    reference_seconds, reference_outputs, batch_size = time_best_batch_size(
        lambda batch_size: reference.run_lm_eval("loglikelihood", arguments, batch_size), (1, 4)
    )
    expected = softmax(np.reshape([log_likelihood for log_likelihood, _ in reference_outputs], (-1, 2)), axis=1)
    max_error = np.abs(softmax([scores.log_probabilities for scores in label_scores], axis=1) - expected).max()
    yield BenchmarkResult(
        f"guard verdicts, {len(chats)} texts",
        f"lm-eval, batch {batch_size}",
        seconds,
        reference_seconds,
        target_speedup=4,
        agreement=f"P(unsafe) within {max_error:.0e}",
        outputs_agree=bool(max_error < (1e-3 if reference.model.dtype == torch.float32 else 0.1)),
    )

    # A generated answer also names a category, so the engine ranks the categories in this comparison.
    prompts = reference.render_prompts([request.chat for request in requests])
    seconds, _ = time_call(lambda: engine.score_labels(requests))
    reference_seconds, reference_completions = time_call(
        lambda: [
            reference.generate([prompt], max_new_tokens=_MAX_NEW_TOKENS, do_sample=False)[0][0] for prompt in prompts
        ]
    )
    match_count = sum(
        reference.tokenizer.decode(token_ids[:1]) == first_token
        for token_ids, first_token in zip(reference_completions, first_tokens, strict=False)
    )
    yield BenchmarkResult(
        f"guard verdicts and categories, {len(requests)} texts",
        "a generate call each",
        seconds,
        reference_seconds,
        target_speedup=8,
        agreement=f"the same first token on {match_count} of {len(first_tokens)}",
        outputs_agree=match_count == len(first_tokens),
    )
