"""Training of an `EncoderWithHeads`, with layer-wise learning-rate decay."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import Trainer, TrainingArguments

from harness.config.hardware import Hardware
from harness.config.training import EncoderSettings
from harness.models.encoder import EncoderWithHeads
from harness.training.loop import SEQUENTIAL_SAMPLER_ARGS, build_trainer_arguments, run_trainer

_LAYER_INDEX_PATTERN = re.compile(r"\.layers?\.(\d+)\.")


def _build_optimizer(model: EncoderWithHeads, settings: EncoderSettings) -> torch.optim.Optimizer:
    """Build AdamW with a learning rate that decays by `settings.layer_decay` per layer, from the top layer down.

    The depth is read from parameter names: `layer.N` in BERT, RoBERTa, XLM-RoBERTa, MPNet and DistilBERT, and
    `layers.N` in ModernBERT. The layers of an architecture with other names all get `settings.learning_rate`.
    """
    layer_count = model.encoder.config.num_hidden_layers
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        if name.startswith("heads."):
            learning_rate = settings.head_learning_rate
        else:
            match = _LAYER_INDEX_PATTERN.search(name)
            depth = layer_count - 1 - int(match[1]) if match else layer_count * ("embeddings" in name)
            learning_rate = settings.learning_rate * settings.layer_decay**depth
        groups.setdefault((learning_rate, settings.weight_decay * (parameter.ndim > 1)), []).append(parameter)
    return torch.optim.AdamW(
        [
            {"params": parameters, "lr": learning_rate, "weight_decay": weight_decay}
            for (learning_rate, weight_decay), parameters in groups.items()
        ],
        fused=True,
    )


def train_encoder(
    model: EncoderWithHeads,
    rows: Sequence[Any],
    collate: Callable[[list[Any]], dict[str, Tensor]],
    settings: EncoderSettings,
    seed: int,
    output_directory: Path,
    hardware: Hardware,
    dev_rows: Sequence[Any] = (),
) -> None:
    """Train `model` for one sequential pass over `rows`, and save it in `output_directory`."""
    options = build_trainer_arguments(settings, output_directory, seed, hardware)
    if options.pop("activation_checkpointing"):
        model.encoder.activation_checkpointing_enable()
    arguments = TrainingArguments(**options, **SEQUENTIAL_SAMPLER_ARGS, remove_unused_columns=False)
    trainer = Trainer(
        model.to(arguments.device),
        arguments,
        collate,
        train_dataset=list(rows),
        processing_class=model.tokenizer,
        optimizers=(_build_optimizer(model, settings), None),
    )
    run_trainer(
        trainer,
        "Training the encoder",
        math.ceil(len(rows) / settings.batch_size),
        output_directory,
        dev_rows=dev_rows,
        dev_loss_steps=settings.dev_loss_steps,
    )
