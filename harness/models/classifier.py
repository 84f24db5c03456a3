"""Inference with a trained multi-label classifier."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from harness.models.batching import run_inference_batches
from harness.models.loading import get_device, get_inference_dtype, load_pretrained
from harness.util.arrays import Floats

TOKENIZER_OPTIONS = {"truncation": True, "split_special_tokens": True}
"""Shared by training and inference. A special token's text in an input is tokenized as plain text."""


class Classifier:
    def __init__(self, model_directory: Path, dtype: str) -> None:
        self.model, self._tokenizer = load_pretrained(
            AutoModelForSequenceClassification, str(model_directory), dtype=get_inference_dtype(dtype)
        )
        self.model.to(get_device()).eval()

    def is_truncated(self, text: str) -> bool:
        return bool(len(self._tokenizer(text, verbose=False)["input_ids"]) > self._tokenizer.model_max_length)

    def predict_probabilities(self, texts: Sequence[str]) -> Floats:
        """Return a matrix with one row per text and one column per label."""
        token_ids = self._tokenizer(list(texts), **TOKENIZER_OPTIONS)["input_ids"]

        def forward(indices: list[int]) -> list[torch.Tensor]:
            batch = self._tokenizer.pad({"input_ids": [token_ids[index] for index in indices]}, return_tensors="pt")
            return [self.model(**batch.to(self.model.device)).logits.float().sigmoid()]

        probabilities = np.zeros((len(token_ids), self.model.config.num_labels))
        for indices, (batch_probabilities,) in run_inference_batches([len(row) for row in token_ids], forward):
            probabilities[indices] = batch_probabilities
        return probabilities
