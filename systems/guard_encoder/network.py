"""A mean-pooled encoder with one logit for the verdict and one per category."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from harness.config.hardware import Hardware
from harness.config.training import EncoderSettings
from harness.models.batching import pad_batch, run_inference_batches
from harness.models.encoder import EncoderWithHeads, TokenWindow, split_token_windows
from harness.models.loading import get_device
from harness.training.encoder import train_encoder
from harness.training.sampler import build_batch_order
from harness.util.arrays import Floats

Targets = Sequence[float | None]
"""The target of the verdict, then that of each category. None is masked out of the loss."""


def _collate_windows(windows: Sequence[TokenWindow]) -> dict[str, Tensor]:
    return {
        "token_ids": pad_batch([window.tokens for window in windows]),
        "attention_mask": pad_batch([np.ones(len(window.tokens), bool) for window in windows]),
    }


class GuardNetwork(EncoderWithHeads):
    def build_heads(self, width: int, **shape: int) -> nn.ModuleDict:
        return nn.ModuleDict({"labels": nn.Sequential(nn.Dropout(0.1), nn.Linear(width, shape["labels"]))})

    def compute_logits(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        hidden_states = self.encoder(input_ids=token_ids, attention_mask=attention_mask).last_hidden_state.float()
        pooled = (hidden_states * attention_mask[..., None]).sum(1) / attention_mask.sum(1, keepdim=True)
        logits: Tensor = self.heads["labels"](nn.functional.layer_norm(pooled, pooled.shape[-1:]))
        return logits.float()

    def forward(self, token_ids: Tensor, attention_mask: Tensor, targets: Tensor) -> dict[str, Tensor]:
        loss_mask = (~targets.isnan()).float()
        logits = self.compute_logits(token_ids, attention_mask)
        loss = binary_cross_entropy_with_logits(logits, targets.nan_to_num(), loss_mask, reduction="sum")
        return {"loss": loss / len(token_ids)}

    def predict_probabilities(self, texts: Sequence[str], max_tokens: int) -> Floats:
        """Return a row per text: the probabilities of its window of `max_tokens` with the highest P(unsafe)."""
        windows = split_token_windows(self.tokenizer, texts, max_tokens)

        def run_batch(indices: list[int]) -> tuple[Tensor, Tensor]:
            inputs = _collate_windows([windows[index] for index in indices])
            logits = self.compute_logits(**{name: tensor.to(get_device()) for name, tensor in inputs.items()})
            # The logits are returned for the overflow check: the sigmoid of an infinite logit is finite.
            return logits.double().sigmoid(), logits

        probabilities = np.full((len(texts), self.shape["labels"]), -np.inf)
        lengths = [len(window.tokens) for window in windows]
        for indices, (batch_probabilities, _) in run_inference_batches(lengths, run_batch):
            for index, window_probabilities in zip(indices, batch_probabilities, strict=True):
                text_index = windows[index].text_index
                if window_probabilities[0] > probabilities[text_index, 0]:
                    probabilities[text_index] = window_probabilities
        return probabilities


def train_guard(
    base: str,
    texts: Sequence[str],
    targets: Sequence[Targets],
    settings: EncoderSettings,
    seed: int,
    output_directory: Path,
    hardware: Hardware,
    dev: Sequence[tuple[str, Targets]] = (),
) -> None:
    """Fine-tune the encoder `base` on every window of `texts`, and save it to `output_directory`."""
    model = GuardNetwork.create_untrained(base, settings, seed, labels=len(targets[0]))
    all_windows = split_token_windows(model.tokenizer, [*texts, *(text for text, _ in dev)], settings.max_tokens)
    windows = [window for window in all_windows if window.text_index < len(texts)]
    target_matrix = np.array([*targets, *(dev_targets for _, dev_targets in dev)], np.float32)

    def collate_batch(batch: list[TokenWindow]) -> dict[str, Tensor]:
        batch_targets = torch.from_numpy(target_matrix[[window.text_index for window in batch]])
        return {**_collate_windows(batch), "targets": batch_targets}

    order = build_batch_order([len(window.tokens) for window in windows], settings, seed)
    train_encoder(
        model,
        [windows[index] for index in order],
        collate_batch,
        settings,
        seed,
        output_directory,
        hardware,
        dev_rows=all_windows[len(windows) :],
    )
