"""Inference with a published sequence classifier."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification

from harness.errors import InputError
from harness.models.batching import run_inference_batches
from harness.models.encoder import split_token_windows
from harness.models.loading import get_device, get_inference_dtype, load_pretrained
from harness.util.arrays import Floats

_MAX_WINDOW_TOKENS = 512
_POSITION_OFFSET = 2
"""RoBERTa's position ids start after the padding id, so its last two position embeddings are out of reach."""


class PublishedClassifier:
    def __init__(self, name: str, dtype: str) -> None:
        (model, loading_report), self._tokenizer = load_pretrained(
            AutoModelForSequenceClassification, name, dtype=get_inference_dtype(dtype), output_loading_info=True
        )
        if missing_keys := sorted(loading_report["missing_keys"]):
            raise InputError(
                f"the model {name} has no trained weights for {', '.join(missing_keys[:4])}, so its output would be "
                "random. Use a model that was fine-tuned for text classification."
            )
        if not self._tokenizer.is_fast:
            raise InputError(f"the model {name} has no fast tokenizer, which token windows need. Add tokenizer.json.")
        self._model, self.config = model.to(get_device()).eval(), model.config
        position_count = getattr(model.config, "max_position_embeddings", 0)
        self._window_size = min(self._tokenizer.model_max_length, _MAX_WINDOW_TOKENS)
        if 0 < position_count < self._tokenizer.model_max_length:
            self._window_size = min(self._window_size, position_count - _POSITION_OFFSET)

    def _compute_logits(self, rows: Sequence[list[int]]) -> torch.Tensor:
        """Run the `rows` of each length together. Without padding, every architecture gives its unbatched output."""
        # A decoder refuses a batch unless it has a padding token.
        can_batch = getattr(self.config, "pad_token_id", None) is not None
        logits = []
        for batch in [list(group) for _, group in groupby(rows, len)] if can_batch else [[row] for row in rows]:
            token_ids = torch.tensor(batch, device=self._model.device)
            logits.append(self._model(input_ids=token_ids, attention_mask=torch.ones_like(token_ids)).logits)
        return torch.cat(logits).float()

    def predict_logits(self, texts: Sequence[str]) -> tuple[list[int], Floats]:
        """Return the index in `texts` of each token window, and a matrix with the logits of each window."""
        windows = split_token_windows(self._tokenizer, texts, self._window_size)
        # An empty text has no token if the tokenizer adds no special one.
        rows = [window.tokens or [self._tokenizer.eos_token_id or 0] for window in windows]

        def run_batch(indices: list[int]) -> list[torch.Tensor]:
            return [self._compute_logits([rows[index] for index in indices])]

        logits = np.zeros((len(rows), self.config.num_labels))
        for indices, (batch_logits,) in run_inference_batches([len(row) for row in rows], run_batch):
            logits[indices] = batch_logits
        return [window.text_index for window in windows], logits
