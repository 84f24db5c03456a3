"""Training in two CPU processes, under real torchrun and DeepSpeed."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from harness.config.engine import EngineSettings
from harness.config.hardware import SINGLE_DEVICE, Hardware
from harness.engines.contract import Request, Usage
from harness.engines.local.engine import TransformersEngine
from harness.errors import InputError
from harness.models.classifier import Classifier
from harness.training.launcher import TRAINING_LOG_FILE, launch_job
from harness.util import machine
from harness.util.files import read_json
from tests.support import distributed_jobs as jobs

pytestmark = pytest.mark.distributed
REPOSITORY_ROOT = Path(jobs.__file__).parents[2]


@pytest.fixture(autouse=True)
def _add_tests_to_worker_path(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(REPOSITORY_ROOT))


@pytest.fixture(scope="module")
def single_process_models(qwen2, tmp_path_factory):
    directory = tmp_path_factory.mktemp("single_process")
    for method in jobs.METHODS:
        jobs.train_model(method, qwen2, directory / method, SINGLE_DEVICE)
    return directory


def compute_weight_distance(*model_directories):
    first, second = (load_file(Path(directory) / "model.safetensors") for directory in model_directories)
    return torch.cat([(first[name] - second[name]).flatten() for name in first.keys() & second.keys()]).norm()


def read_losses(model_directory):
    return [entry["loss"] for entry in read_json(model_directory / TRAINING_LOG_FILE)]


def generate_text(model_directory):
    engine = TransformersEngine(EngineSettings(dtype="float32"), str(model_directory), Usage())
    return engine.generate([Request(jobs.DEMONSTRATIONS[0].chat, 2)])[0][0].raw


@pytest.fixture
def rendezvous_endpoint(tmp_path, monkeypatch):
    """Install a fake `srun` that starts two nodes on this machine, and return a free loopback endpoint for them."""
    (srun := tmp_path / "srun").write_text('#!/bin/bash\nshift 3\n"$@" <&0 & other=$!\n"$@" && wait $other\n')
    srun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    monkeypatch.setenv("PET_LOCAL_ADDR", "127.0.0.1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.parametrize(
    "hardware_options",
    [{"nodes": 2}, {"processes": 2, "zero": 2}, {"processes": 2, "zero": 3}],
    ids=["ddp_on_two_nodes", "zero2", "zero3"],
)
def test_distributed_training_resumes_and_matches_single_process(
    qwen2, single_process_models, rendezvous_endpoint, tmp_path, capfd, hardware_options
):
    hardware = Hardware(**hardware_options, rendezvous=rendezvous_endpoint)
    launch_job("tests.support.distributed_jobs:train_all_with_interruption", {"model": qwen2}, hardware, tmp_path)
    output = capfd.readouterr()
    assert output.out == ""
    assert output.err.count(f"resuming after step {jobs.INTERRUPT_STEP}") == len(jobs.METHODS)
    for method in jobs.METHODS:
        actual, expected = tmp_path / method, single_process_models / method
        assert compute_weight_distance(actual, expected) < compute_weight_distance(expected, qwen2) / 50, method
        assert not (actual / "checkpoints").exists()
        assert read_losses(actual) == pytest.approx(read_losses(expected), abs=2e-3), method
    for method in ("sft", "lora", "rl"):
        assert generate_text(tmp_path / method) == generate_text(single_process_models / method), method
    probabilities, expected_probabilities = (
        Classifier(directory / "classifier", "float32").predict_probabilities(jobs.POSTS)
        for directory in (tmp_path, single_process_models)
    )
    assert probabilities == pytest.approx(expected_probabilities, abs=1e-3)
    assert compute_weight_distance(tmp_path / "sampled_rl", qwen2) > 0


def test_run_trains_with_hardware_file(cli, qwen2, tmp_path):
    hardware_file, recipe_file = tmp_path / "two_processes.yaml", tmp_path / "tiny.yaml"
    hardware_file.write_text("extends: zero3_offload\nprocesses: 2\n")
    recipe_file.write_text(
        f"model: {qwen2}\nprompts: short\nmax_new_tokens: 4\nsft: {{learning_rate: 0.01, batch_size: 8}}\n"
    )
    options = ["--recipe", recipe_file, "--hardware", hardware_file, "--json"]
    result = cli("run", "--system", "basic_sft", "--task", "toxicn_sample", *options)
    assert result.status == 0
    assert result.json["hardware"].items() >= {"processes": 2, "zero": 3, "offload": True}.items()
    assert compute_weight_distance(Path(result.json["run"]) / "system" / "model", qwen2) > 0


def test_launch_job_on_gpu_uses_subprocess_with_one_device(monkeypatch, tmp_path):
    monkeypatch.setattr(machine, "list_gpu_memory_gb", lambda: [80, 80])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,5")
    with pytest.raises(InputError, match=rf"pid=(?!{os.getpid()}\b)\d+ CUDA_VISIBLE_DEVICES=3$"):
        launch_job("tests.support.spy_system.jobs:raise_process_info", {}, SINGLE_DEVICE, tmp_path)


def test_workers_exit_when_launcher_is_killed(tmp_path):
    program = (
        "import pathlib, sys\n"
        "from harness.config.hardware import Hardware\n"
        "from harness.training.launcher import launch_job\n"
        "function = 'tests.support.spy_system.jobs:write_pid_and_sleep'\n"
        "launch_job(function, {}, Hardware(processes=2), pathlib.Path(sys.argv[1]))"
    )
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], stderr=subprocess.DEVNULL) as launcher:
        while len(list(tmp_path.glob("*.started"))) < 2 and launcher.poll() is None:
            time.sleep(0.1)
        workers = [psutil.Process(int(path.stem)) for path in tmp_path.glob("*.started")]
        launcher.kill()
    assert len(workers) == 2
    _, running_workers = psutil.wait_procs(workers, timeout=60)
    assert running_workers == []
