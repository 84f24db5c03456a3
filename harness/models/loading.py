"""Loading of pretrained models for inference and training. Nothing here changes process-wide settings."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoTokenizer

from harness.errors import InputError
from harness.util.allocator import keep_freed_memory


def get_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def has_fast_bf16() -> bool:
    """Return True if the device supports bf16 natively. Emulated bf16 is slower than fp32."""
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def get_inference_dtype(name: str) -> torch.dtype:
    if name == "auto":
        name = "bfloat16" if has_fast_bf16() else "float16" if torch.cuda.is_available() else "float32"
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def load_pretrained(auto_class: Any, name: str, **options: Any) -> tuple[Any, Any]:
    """Return the model `name` and its tokenizer. Never execute remote code or unpickle weights."""
    keep_freed_memory()
    try:
        model = auto_class.from_pretrained(name, use_safetensors=True, trust_remote_code=False, **options)
        return model, AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"could not load the model {name}: {error}") from error


def count_parameters_on_meta_device(config_file: Path, require_lm_head: bool, **config_overrides: int) -> int:
    """Count the parameters of the model that `config_file` describes, without allocating them.

    The language-model head is included if `require_lm_head` is true or the config declares a causal language model.
    """
    config = AutoConfig.from_pretrained(config_file, trust_remote_code=False)
    config.update(config_overrides)
    has_lm_head = require_lm_head or any(name.endswith("ForCausalLM") for name in config.architectures or ())
    auto_class: Any = AutoModelForCausalLM if has_lm_head else AutoModel
    with torch.device("meta"):
        return int(auto_class.from_config(config, trust_remote_code=False).num_parameters())


def select_attention_implementation(max_tokens: int) -> str:
    """Select eager attention for short sequences on a CPU, where it trains faster than SDPA."""
    return "eager" if max_tokens <= 512 and not torch.cuda.is_available() else "sdpa"
