"""Launcher jobs that do no training."""

import os
import time
from pathlib import Path

from harness.errors import InputError


def raise_process_info(output_directory, hardware):
    raise InputError(f"pid={os.getpid()} CUDA_VISIBLE_DEVICES={os.environ['CUDA_VISIBLE_DEVICES']}")


def write_pid_and_sleep(output_directory: Path, hardware):
    (output_directory / f"{os.getpid()}.started").touch()
    time.sleep(120)
