"""Hardware probes and installed library versions."""

import os
import platform
import shutil
import subprocess
from functools import cache
from importlib.metadata import distributions
from typing import Any


@cache
def list_gpu_memory_gb() -> list[float]:
    """Return the total memory of each GPU that is visible to torch."""
    if not shutil.which("nvidia-smi") or subprocess.run(["nvidia-smi", "-L"], capture_output=True).returncode:
        return []
    try:
        import torch
    except ModuleNotFoundError:
        return []
    device_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_properties(index).total_memory / 2**30 for index in range(device_count)]


def get_gpu_count() -> int:
    return len(list_gpu_memory_gb())


def get_gpu_memory_gb() -> float:
    return list_gpu_memory_gb()[0] if list_gpu_memory_gb() else 0


def get_main_memory_gb() -> float:
    import psutil

    return float(psutil.virtual_memory().total / 2**30)


def describe_machine() -> dict[str, Any]:
    return {"machine": platform.machine(), "cpus": os.cpu_count(), "gpu_memory_gb": round(get_gpu_memory_gb())}


_RECORDED_LIBRARIES = frozenset(
    {"accelerate", "deepspeed", "faiss-cpu", "llguidance", "numpy", "peft", "scikit-learn", "sentence-transformers"}
    | {"tokenizers", "torch", "toxicity-harness", "transformers", "trl", "vllm"}
)


def get_library_versions() -> dict[str, str]:
    installed = {package.name.lower().replace("_", "-"): package for package in distributions()}
    versions = {name: installed[name].version for name in sorted(_RECORDED_LIBRARIES & installed.keys())}
    return {"python": platform.python_version(), **versions}
