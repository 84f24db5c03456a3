"""Benchmark of one epoch of supervised fine-tuning, including loading and saving the model."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM
from trl import SFTConfig, SFTTrainer

from benchmarks.toxicn.records import format_line
from harness.config.engine import EngineSettings
from harness.config.training import SftSettings
from harness.engines.chat_encoding import ChatEncoder
from harness.engines.contract import LabelRequest, Usage, build_chat
from harness.engines.local.engine import TransformersEngine
from harness.models.loading import has_fast_bf16, load_pretrained
from harness.training.demonstrations import Demonstration
from harness.training.sft import fine_tune
from perf.inputs import BASE_MODEL, sample_examples
from perf.timing import BenchmarkResult, time_call
from systems.baselines.basic_sft.system import BasicSft

_SETTINGS = SftSettings(learning_rate=1e-4, batch_size=8, schedule="linear", warmup_ratio=0)


def _build_demonstrations(split: str, size: float) -> list[Demonstration]:
    system_prompt = BasicSft.load_installed_prompt("short")
    return [
        Demonstration(build_chat(system_prompt, "{text}", example.input.text), format_line(example.gold.quads))
        for example in sample_examples("state_toxicn", split, size)
    ]


def _train_with_trl(demonstrations: Sequence[Demonstration], output_directory: Path) -> None:
    model, tokenizer = load_pretrained(AutoModelForCausalLM, BASE_MODEL, dtype=torch.float32)
    chats = [demonstration.chat for demonstration in demonstrations]
    prompts = ChatEncoder(tokenizer, _SETTINGS.max_prompt_tokens).encode_prompts(chats)
    rows = [
        {"prompt": prompt.text, "completion": demonstration.answer}
        for prompt, demonstration in zip(prompts, demonstrations, strict=True)
    ]
    config = SFTConfig(
        str(output_directory),
        learning_rate=_SETTINGS.learning_rate,
        per_device_train_batch_size=_SETTINGS.batch_size,
        num_train_epochs=1,
        bf16=has_fast_bf16(),
        use_cpu=not torch.cuda.is_available(),
        activation_checkpointing=False,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = SFTTrainer(model, config, train_dataset=Dataset.from_list(rows), processing_class=tokenizer)
    trainer.train()
    trainer.save_model()


def _compute_loss(model_directory: Path, demonstrations: Sequence[Demonstration]) -> float:
    """Return the mean negative log-likelihood per answer."""
    engine = TransformersEngine(EngineSettings(dtype="float32"), str(model_directory), Usage())
    requests = [LabelRequest(demonstration.chat, (demonstration.answer,)) for demonstration in demonstrations]
    return -mean(scores.log_probabilities[0] for scores in engine.score_labels(requests))


def _measure_harness(
    train_set: Sequence[Demonstration], dev_set: Sequence[Demonstration], seed: int
) -> tuple[float, float]:
    """Fine-tune with the harness. Return the seconds taken and the loss on `dev_set`."""
    with TemporaryDirectory() as directory:
        seconds, _ = time_call(lambda: fine_tune(BASE_MODEL, train_set, _SETTINGS, seed, Path(directory)))
        return seconds, _compute_loss(Path(directory), dev_set)


def run_benchmark(scale: float, run_directory: Path | None) -> Iterator[BenchmarkResult]:
    train_set, dev_set = _build_demonstrations("train", 64 * scale), _build_demonstrations("dev", 16)
    with TemporaryDirectory() as directory:
        reference_seconds, _ = time_call(lambda: _train_with_trl(train_set, Path(directory)))
        reference_loss = _compute_loss(Path(directory), dev_set)
    # With so few steps the loss depends on the batch order, so the harness is measured with two seeds.
    durations, losses = zip(*(_measure_harness(train_set, dev_set, seed) for seed in (0, 1)), strict=True)
    yield BenchmarkResult(
        f"an epoch of SFT, {len(train_set)} posts",
        "TRL's SFTTrainer",
        mean(durations),
        reference_seconds,
        target_speedup=1.5,
        agreement=f"dev loss {losses[0]:.1f} and {losses[1]:.1f} an answer, against {reference_loss:.1f}",
        outputs_agree=mean(losses) < 1.05 * reference_loss,
    )
