"""Training of a multi-label classification head on any backbone, with sigmoid outputs and binary cross-entropy."""

from collections.abc import Sequence
from pathlib import Path

from transformers import (
    AutoModelForSequenceClassification,
    DataCollatorWithPadding,
    Trainer,
    TrainingArguments,
    set_seed,
)

from harness.config.hardware import SINGLE_DEVICE, Hardware
from harness.config.training import ClassifierSettings
from harness.models.classifier import TOKENIZER_OPTIONS
from harness.models.loading import load_pretrained, select_attention_implementation
from harness.models.pruning import keep_first_layers
from harness.training.loop import (
    SEQUENTIAL_SAMPLER_ARGS,
    apply_lora,
    build_trainer_arguments,
    get_training_dtype,
    run_trainer,
)
from harness.training.sampler import build_batch_order


def train_classifier(
    base: str,
    texts: Sequence[str],
    targets: Sequence[Sequence[float]],
    settings: ClassifierSettings,
    seed: int,
    output_directory: Path,
    hardware: Hardware = SINGLE_DEVICE,
) -> None:
    """Fine-tune `base` on `texts`, with one row of `targets` per text, and save it in `output_directory`."""
    set_seed(seed)
    model, tokenizer = load_pretrained(
        AutoModelForSequenceClassification,
        base,
        num_labels=len(targets[0]),
        problem_type="multi_label_classification",
        dtype=get_training_dtype(settings, hardware),
        attn_implementation=select_attention_implementation(settings.max_tokens),
    )
    keep_first_layers(model, settings.layers)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model.config.pad_token_id, model.config.use_cache = tokenizer.pad_token_id, False
    tokenizer.model_max_length = min(settings.max_tokens, model.config.max_position_embeddings)
    token_ids = tokenizer(list(texts), **TOKENIZER_OPTIONS)["input_ids"]
    batch_order = build_batch_order([len(row) for row in token_ids], settings, seed)
    trainer = Trainer(
        apply_lora(model, settings.lora_rank, "SEQ_CLS"),
        TrainingArguments(
            **build_trainer_arguments(settings, output_directory, seed, hardware), **SEQUENTIAL_SAMPLER_ARGS
        ),
        DataCollatorWithPadding(tokenizer, pad_to_multiple_of=4),
        train_dataset=[
            {"input_ids": token_ids[index], "labels": list(map(float, targets[index]))} for index in batch_order
        ],
        processing_class=tokenizer,
    )
    run_trainer(trainer, "Training the classifier", settings.count_steps(len(token_ids)), output_directory)
