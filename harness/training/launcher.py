"""Launch a training function in this process, in a subprocess, or in several under torchrun."""

import os
import pkgutil
import shutil
import socket
import subprocess
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from harness import errors
from harness.config.hardware import Hardware
from harness.util.files import read_json, write_json
from harness.util.machine import get_gpu_count

JOB_FILE, FAILURE_FILE = "job.json", "failure.json"
TRAINING_LOG_FILE = "log.json"
"""The trainer's log history, in the directory of a trained model."""
LOSS_KEY, DEV_LOSS_KEY = "loss", "eval_loss"
"""The keys of the training loss and the dev loss in an entry of that log."""
_STDERR_DESCRIPTOR = 2


def build_launch_command(hardware: Hardware, output_directory: Path | str) -> list[str] | None:
    """Return the command that starts the workers, or None if training runs in this process."""
    worker_arguments = ["-m", "harness.training.worker", str(output_directory)]
    if not hardware.distributed:
        # GPU memory is fully released only when a process exits, and vLLM needs that memory after training.
        return [sys.executable, *worker_arguments] if get_gpu_count() else None
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={hardware.processes}"]
    if hardware.nodes == 1:
        return [*torchrun, "--standalone", "--local-addr=127.0.0.1", *worker_arguments]
    rendezvous_options = [
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={hardware.rendezvous or socket.gethostname() + ':29400'}",
    ]
    srun = ["srun", f"--nodes={hardware.nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit"]
    return [*srun, *torchrun, f"--nnodes={hardware.nodes}", *rendezvous_options, *worker_arguments]


def check_hardware(hardware: Hardware) -> None:
    """Raise if this machine lacks a package, program or GPU that `hardware` requires."""
    for is_required, package in ((hardware.zero, "deepspeed"), (hardware.vllm_rollouts, "vllm")):
        if is_required and not find_spec(package):
            raise ModuleNotFoundError(name=package)
    if hardware.nodes > 1 and not shutil.which("srun"):
        raise errors.InputError(f"nodes={hardware.nodes} requires Slurm's srun, which is not on PATH.")
    if 0 < get_gpu_count() < hardware.processes:
        raise errors.InputError(
            f"processes={hardware.processes} exceeds this machine's GPU count of {get_gpu_count()}. "
            "Lower processes in the hardware file."
        )


def _build_worker_environment(hardware: Hardware) -> dict[str, str]:
    environment = dict(os.environ)
    if not hardware.distributed:
        # With several visible GPUs, the trainer would run a full batch on each of them.
        environment["CUDA_VISIBLE_DEVICES"] = environment.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    elif hardware.nodes == 1:
        environment.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    environment.setdefault("OMP_NUM_THREADS", str(max(1, (os.cpu_count() or 1) // hardware.processes)))
    return environment


def serialize_job(function: str, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a call of `function` to the JSON value that `worker.call_job` executes."""
    return {"function": function, "arguments": to_jsonable_python(arguments)}


def launch_job(function: str, arguments: Mapping[str, Any], hardware: Hardware, output_directory: Path) -> None:
    """Call `function`, written as `module:function`, with `arguments`, `output_directory` and `hardware` as keywords.

    A worker process receives the arguments as JSON, and restores their types from the function's annotations.
    """
    arguments = {**arguments, "output_directory": output_directory.resolve(), "hardware": hardware}
    command = build_launch_command(hardware, output_directory.resolve())
    if command is None:
        pkgutil.resolve_name(function)(**arguments)
        return
    (output_directory / FAILURE_FILE).unlink(missing_ok=True)
    write_json(output_directory / JOB_FILE, serialize_job(function, arguments))
    # The workers exit when the stdin pipe closes, so that none outlives a killed launcher.
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=_STDERR_DESCRIPTOR, env=_build_worker_environment(hardware)
    ) as process:
        exit_status = process.wait()
    if (output_directory / FAILURE_FILE).exists():
        failure = read_json(output_directory / FAILURE_FILE)
        raise getattr(errors, failure["error_type"])(failure["message"])
    if exit_status:
        raise errors.EngineError(
            f"{function} exited with status {exit_status}. Run the same command to resume training."
        )
    (output_directory / JOB_FILE).unlink()
