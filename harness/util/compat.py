"""Workarounds for third-party libraries, each with the version that it was tested on.

These functions depend on library internals: review them whenever one of those versions changes. Libraries are imported
inside the functions, so that this module imports without torch.
"""

from contextlib import AbstractContextManager
from typing import Any


def initialize_deepspeed() -> None:
    """Import DeepSpeed and, on a machine without a GPU, create its process group on the gloo back end.

    deepspeed 0.20.4: on a CPU, `init_distributed` compiles the shared-memory communication extension, which takes over
    a minute and is used only for inference. It is skipped if `ops.__compatible_ops__` lists it as incompatible.
    """
    import deepspeed
    import torch

    if not torch.cuda.is_available():
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        deepspeed.init_distributed("gloo")


def gather_zero3_parameters(model: Any, is_main_process: bool) -> None:
    """Replace the main process's ZeRO-3 shards with full tensors in main memory. Every process must call this.

    deepspeed 0.20.4: a partitioned parameter has a `ds_id` attribute, and `GatheredParameters` partitions it again on
    exit, so `data` is overwritten afterwards. Parameters are gathered one by one because a GPU may not hold them all.
    """
    sharded_parameters = [parameter for parameter in model.parameters() if hasattr(parameter, "ds_id")]
    if not sharded_parameters:
        return
    from deepspeed import zero

    for parameter in sharded_parameters:
        with zero.GatheredParameters(parameter):
            full_tensor = parameter.detach().to("cpu", copy=True) if is_main_process else None
        if is_main_process:
            parameter.data = full_tensor


def release_trainer_references(trainer: Any) -> None:
    """Drop the references of `trainer` to its model and optimiser state, so that they can be garbage-collected.

    transformers 5.27.1, accelerate 1.16.0: `Trainer` has no teardown method, and `Accelerator.free_memory` clears only
    the accelerator's references.
    """
    trainer.accelerator.free_memory()
    trainer.model = trainer.model_wrapped = trainer.optimizer = trainer.lr_scheduler = None


def restrict_lm_head(lm_head: Any, position_mask: Any) -> AbstractContextManager[object]:
    """Return a context in which `lm_head` computes logits only where the boolean tensor `position_mask` is true.

    The logits have the shape (selected position count, vocabulary size).

    trl 1.21.0: on a device without Triton, such as a CPU, its loss computes logits for the prompt positions too.
    """
    hook: AbstractContextManager[object] = lm_head.register_forward_pre_hook(
        lambda _, arguments: (arguments[0][position_mask],)
    )
    return hook


class OptimizerFactoryMixin:
    """A `Trainer` mixin that takes its optimiser from `build_optimizer`.

    transformers 5.27.1: `deepspeed_init` discards an optimiser passed to the constructor and calls `create_optimizer`.
    """

    optimizer: Any

    def build_optimizer(self) -> Any:
        raise NotImplementedError

    def create_optimizer(self, model: Any = None) -> Any:
        self.optimizer = self.build_optimizer()
        return self.optimizer


def select_exact_attention(config: Any) -> str:
    """Return the attention implementation of a loaded model's `config`, or `eager` if only that one is exact.

    transformers 5.27.1: SDPA ignores `attn_logit_softcapping`, which Gemma 2 uses.
    """
    has_softcap = getattr(config.get_text_config(), "attn_logit_softcapping", None)
    return "eager" if has_softcap else str(config._attn_implementation)


def list_cache_reset_lengths(config: Any) -> list[int]:
    """Return the sequence lengths after which a KV cache is stale, so that the next token needs a new prefill.

    transformers 5.27.1: LongRoPE switches its frequencies for all positions after `original_max_position_embeddings`,
    and `generate` does not recompute the earlier keys for every architecture.
    """
    rope = getattr(config.get_text_config(), "rope_parameters", None) or {}
    return [rope["original_max_position_embeddings"]] if rope.get("rope_type") == "longrope" else []
