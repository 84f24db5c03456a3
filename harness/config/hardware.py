"""Hardware settings for training. They are separate from the recipe, so any recipe runs on any hardware."""

import math
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveInt, field_validator, model_validator

from harness.config.base import Settings
from harness.config.loading import find_settings_file, load_settings
from harness.config.training import TrainingSettings
from harness.errors import InputError
from harness.util.machine import get_gpu_count

PRESET_DIRECTORY = Path(__file__).parent / "hardware_presets"


class Hardware(Settings):
    description: str = Field("", exclude=True)
    processes: PositiveInt = 1
    """The number of processes per node, one per GPU. `all` means the number of GPUs."""
    nodes: PositiveInt = 1
    rendezvous: str | None = Field(None, exclude=True, pattern=r"^\w[\w.-]*:\d+$")
    """The HOST:PORT of the multi-node rendezvous. Defaults to port 29400 of the first node."""
    zero: Literal[0, 2, 3] = 0
    offload: bool = False
    """Whether to offload the optimiser state, and under ZeRO-3 also the weights, to main memory."""
    vllm_rollouts: float | None = Field(None, gt=0, lt=1)
    """If set, RL rollouts are sampled with vLLM, which reserves this fraction of each GPU's memory."""

    @field_validator("processes", mode="before")
    @classmethod
    def _resolve_process_count(cls, value: Any) -> Any:
        return (get_gpu_count() or 1) if value == "all" else value

    @model_validator(mode="after")
    def _check_offload_uses_zero(self) -> "Hardware":
        if self.offload and not self.zero:
            raise ValueError("offload=true requires zero=2 or zero=3, got zero=0")
        return self

    @property
    def devices(self) -> int:
        return self.processes * self.nodes

    @property
    def distributed(self) -> bool:
        return self.devices > 1 or self.zero > 0

    def disable_sharding(self) -> "Hardware":
        return self.model_copy(update={"zero": 0, "offload": False})

    def get_batch_partition(self, settings: TrainingSettings) -> tuple[int, int]:
        """Return the per-device micro-batch size and the gradient accumulation steps that give `batch_size`."""
        device_batch_size, remainder = divmod(settings.batch_size, self.devices)
        if remainder:
            raise InputError(
                f"batch_size={settings.batch_size} is not divisible by the device count {self.devices} "
                f"(processes={self.processes}, nodes={self.nodes}). "
                f"Set batch_size to a multiple of {self.devices}, or change processes."
            )
        micro_batch_size = math.gcd(device_batch_size, settings.micro_batch_size or device_batch_size)
        return micro_batch_size, device_batch_size // micro_batch_size

    def build_deepspeed_config(self) -> dict[str, Any] | None:
        """Return the DeepSpeed configuration, or None if ZeRO is disabled."""
        if not self.zero:
            return None
        offload_keys = ("offload_optimizer", "offload_param")[: self.zero - 1] if self.offload else ()
        trainer_keys = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping")
        return {
            **dict.fromkeys(trainer_keys, "auto"),
            "bf16": {"enabled": "auto"},
            # DeepSpeed's CPU optimiser requires JIT compilation.
            "zero_force_ds_cpu_optimizer": False,
            "zero_optimization": {
                "stage": self.zero,
                "reduce_bucket_size": "auto",
                "stage3_gather_16bit_weights_on_model_save": True,
                **{name: {"device": "cpu"} for name in offload_keys},
            },
        }


SINGLE_DEVICE = Hardware()


def load_hardware(name: Path | str | None) -> Hardware:
    """Load the preset or YAML file `name`. None selects a single device."""
    if name is None:
        return SINGLE_DEVICE
    path = find_settings_file(PRESET_DIRECTORY, str(name), "hardware")
    return load_settings(Hardware, path, presets=PRESET_DIRECTORY)
