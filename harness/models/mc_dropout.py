"""Monte Carlo dropout, including for models configured without dropout."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from harness.errors import InputError


@contextmanager
def enable_mc_dropout(model: Any, rate: float, seed: int) -> Iterator[None]:
    """Apply dropout with probability `rate` to the output of each feed-forward block of `model`.

    `model.train()` is not enough, because Qwen and Llama set their dropout rate to 0. Blocks are found by module name:
    `mlp` in Llama, Qwen and ModernBERT, `ffn` in DistilBERT, and `output.dense` in BERT, RoBERTa and XLM-RoBERTa.
    """
    blocks = [
        module
        for name, module in model.named_modules()
        if name.endswith((".mlp", ".ffn")) or (name.endswith(".output.dense") and ".attention." not in name)
    ]
    if not blocks:
        raise InputError(
            f"Monte Carlo dropout does not support {type(model).__name__}: it has no module named mlp, ffn or "
            "output.dense. Use a Llama, Qwen or BERT-style model."
        )
    torch.manual_seed(seed)
    with ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(
                block.register_forward_hook(lambda _, __, output: torch.nn.functional.dropout(output, rate))
            )
        yield
