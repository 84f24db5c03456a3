"""One process of a launched training job: `python -m harness.training.worker OUTPUT_DIRECTORY`."""

import logging
import os
import pkgutil
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import validate_call

from harness.errors import EngineError, HarnessError, InputError
from harness.training.launcher import FAILURE_FILE, JOB_FILE
from harness.util.compat import initialize_deepspeed
from harness.util.files import read_json, write_json
from harness.util.process import configure_process


def _exit_when_stdin_closes() -> None:
    """Block until the launcher's end of the stdin pipe closes, then terminate this process."""
    while os.read(0, 1):
        pass
    os._exit(1)


def call_job(job: Mapping[str, Any]) -> None:
    """Call the function of a job from `launcher.serialize_job`, converting each argument to its annotated type."""
    validate_call(pkgutil.resolve_name(job["function"]))(**job["arguments"])


def run_worker(output_directory: Path) -> None:
    """Run the job file in `output_directory`. A `HarnessError` is written to the failure file for the launcher."""
    threading.Thread(target=_exit_when_stdin_closes, daemon=True).start()
    configure_process(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    job = read_json(output_directory / JOB_FILE)
    if job["arguments"]["hardware"]["zero"]:
        initialize_deepspeed()
    import torch

    try:
        call_job(job)
    except HarnessError as error:
        error_type = EngineError if isinstance(error, EngineError) else InputError
        write_json(output_directory / FAILURE_FILE, {"error_type": error_type.__name__, "message": str(error)})
        sys.exit(error.exit_status)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    run_worker(Path(sys.argv[1]))
