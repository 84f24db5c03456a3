"""A pretrained encoder with task heads, and the splitting of texts into token windows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from safetensors.torch import load_file, save_file
from torch import nn
from transformers import AutoModel, set_seed

from harness.config.training import EncoderSettings
from harness.models.loading import get_device, get_inference_dtype, load_pretrained, select_attention_implementation
from harness.models.pruning import get_layer_stack, keep_first_layers
from harness.util.files import read_json, write_json

_HEAD_WEIGHTS_FILE, _HEAD_CONFIG_FILE = "heads.safetensors", "heads.json"


class TokenWindow(NamedTuple):
    text_index: int
    """The index of the text that contains this window."""
    tokens: list[int]
    offsets: list[tuple[int, int]]
    """The character range of each token in that text. A special token has an empty range."""


def split_token_windows(tokenizer: Any, texts: Sequence[str], window_size: int) -> list[TokenWindow]:
    """Split `texts` into overlapping windows, so that any span of up to `window_size // 3` tokens is inside one."""
    encoding = tokenizer(
        list(texts),
        max_length=window_size,
        stride=window_size // 3,
        truncation=True,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
        split_special_tokens=True,
    )
    return list(
        map(TokenWindow, encoding["overflow_to_sample_mapping"], encoding["input_ids"], encoding["offset_mapping"])
    )


class EncoderWithHeads(nn.Module):
    """A subclass builds `heads` from the hidden size and `shape`, and returns a batch's loss from `forward`."""

    def __init__(self, encoder: Any, tokenizer: Any, **shape: int) -> None:
        super().__init__()
        self.encoder, self.tokenizer, self.shape = encoder, tokenizer, shape
        self.heads = self.build_heads(encoder.config.hidden_size, **shape)

    def build_heads(self, width: int, **shape: int) -> nn.ModuleDict:
        raise NotImplementedError

    @classmethod
    def create_untrained(cls, base: str, settings: EncoderSettings, seed: int, **shape: int) -> Self:
        set_seed(seed)
        attention = select_attention_implementation(settings.max_tokens)
        encoder, tokenizer = load_pretrained(AutoModel, base, dtype=torch.float32, attn_implementation=attention)
        keep_first_layers(encoder, settings.layers)
        layer_count = encoder.config.num_hidden_layers
        model = cls(encoder, tokenizer, **shape, frozen=max(0, layer_count - (settings.tuned_layers or layer_count)))
        # Most tokens are rare in a small training set. Frozen embeddings stay comparable with those of unseen tokens.
        encoder.get_input_embeddings().requires_grad_(False)
        for frozen_module in model.get_frozen_modules():
            frozen_module.requires_grad_(False)
            for module in frozen_module.modules():
                if isinstance(module, nn.Dropout):
                    module.p = 0
        return model

    def get_frozen_modules(self) -> list[nn.Module]:
        """Return the embeddings and the frozen layers in order, or an empty list if all layers are trained."""
        frozen_count = self.shape["frozen"]
        if not frozen_count:
            return []
        return [self.encoder.embeddings, *get_layer_stack(self.encoder, "tuned_layers")[:frozen_count]]

    @classmethod
    def load_trained(cls, model_directory: Path, dtype: str) -> Self:
        model = cls(
            *load_pretrained(AutoModel, str(model_directory), dtype=get_inference_dtype(dtype)),
            **read_json(model_directory / _HEAD_CONFIG_FILE),
        )
        model.heads.load_state_dict(load_file(model_directory / _HEAD_WEIGHTS_FILE))
        return model.to(get_device()).eval()

    def save_pretrained(self, model_directory: Path) -> None:
        self.encoder.save_pretrained(model_directory)
        save_file(self.heads.state_dict(), model_directory / _HEAD_WEIGHTS_FILE)
        write_json(model_directory / _HEAD_CONFIG_FILE, self.shape)
