"""Model files on disk or on the Hugging Face Hub, inspected without loading weights."""

import os
from importlib.util import find_spec
from math import prod
from pathlib import Path

from harness.cache.fingerprints import compute_directory_digest
from harness.errors import InputError


def _count_file_parameters(path: Path) -> int:
    from safetensors import safe_open

    with safe_open(path, "np") as tensors:
        return sum(prod(tensors.get_slice(name).get_shape()) for name in tensors.keys())  # noqa: SIM118 (not iterable)


def count_parameters(model: str | Path) -> int:
    """Count the parameters in the safetensors files of `model`, a directory or the name of a cached Hub model.

    Return 0 if there are no such files, or if the safetensors package is not installed.
    """
    if not Path(model).is_dir():
        from huggingface_hub import try_to_load_from_cache

        config_path = try_to_load_from_cache(str(model), "config.json")
        return count_parameters(Path(config_path).parent) if isinstance(config_path, str) else 0
    paths = list(Path(model).rglob("[!.]*.safetensors"))
    return sum(map(_count_file_parameters, paths)) if paths and find_spec("safetensors") else 0


def compute_weights_digest(model: str) -> str:
    """Return the content digest of a local model directory, or the commit hash of a Hub model."""
    return compute_directory_digest(Path(model)) if Path(model).is_dir() else fetch_config_file(model).parent.name


def fetch_config_file(model: str) -> Path:
    """Return the path of the `config.json` of `model`, downloading it for a Hub model."""
    if Path(model).is_dir():
        return Path(model) / "config.json"
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(model, "config.json"))
    except (OSError, ValueError) as error:
        endpoint = os.environ.get("HF_ENDPOINT", "huggingface.co")
        raise InputError(
            f"the model {model} is not a directory and could not be fetched from {endpoint}. "
            "Set HF_ENDPOINT to a mirror, or use --set to point the recipe at a local model directory."
        ) from error
