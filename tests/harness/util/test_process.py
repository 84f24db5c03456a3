"""The command line configures the process, and the Python API does not. Each case runs in a new interpreter."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

CONFIGURED_VARIABLES = {"THP_MEM_ALLOC_ENABLE", "TRANSFORMERS_VERBOSITY", "HF_HUB_DISABLE_PROGRESS_BARS"}
# Dependencies set environment variables on import, so the audit hook records only the project's own writes.
PROGRAM = """
import contextlib, json, logging, sys

state = {{"variables": [], "uses_mallopt": False}}

def record_event(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] == "mallopt":
        state["uses_mallopt"] = True
    elif event == "os.putenv":
        frame = sys._getframe(1)
        while frame.f_globals["__name__"] in ("os", "collections.abc"):
            frame = frame.f_back
        if frame.f_globals["__name__"].partition(".")[0] in ("harness", "benchmarks", "systems", "leaderboard"):
            state["variables"].append(arguments[0].decode())

def run_help():
    from harness.cli.app import main
    sys.argv = ["harness", "--help"]
    with contextlib.suppress(SystemExit):
        main()

sys.addaudithook(record_event)
{statements}
state["handler_count"] = len(logging.getLogger("harness").handlers) + len(logging.getLogger().handlers)
state["has_torch"] = "torch" in sys.modules
if transformers := sys.modules.get("transformers"):
    state["verbosity"] = logging.getLevelName(transformers.logging.get_verbosity())
    state["has_progress_bars"] = transformers.logging.is_progress_bar_enabled()
print(json.dumps(state))
"""


def inspect_process(*statements, **variables):
    """Run `statements` with the environment `variables`, and return the process-wide state that they changed."""
    environment = {name: value for name, value in os.environ.items() if name not in CONFIGURED_VARIABLES} | variables
    program = PROGRAM.format(statements="\n".join(statements))
    process = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


@pytest.fixture
def load_model_statement(bert):
    return (
        "from transformers import AutoModel; from harness.models.loading import load_pretrained;"
        f"load_pretrained(AutoModel, {str(bert)!r})"
    )


def test_python_api_does_not_configure_process(load_model_statement):
    state = inspect_process("import harness; harness.run('tfidf', 'toxicn_sample')", load_model_statement)
    assert state["variables"] == []
    assert not state["uses_mallopt"]
    assert state["handler_count"] == 0
    assert state["verbosity"] == "WARNING"
    assert state["has_progress_bars"]


def test_cli_configures_process_without_importing_torch():
    state = inspect_process("run_help()")
    has_huge_pages = Path("/sys/kernel/mm/transparent_hugepage").exists()
    assert set(state["variables"]) == CONFIGURED_VARIABLES - (set() if has_huge_pages else {"THP_MEM_ALLOC_ENABLE"})
    assert state["handler_count"] == 1
    assert not state["has_torch"]
    assert not state["uses_mallopt"]


def test_cli_keeps_user_environment_variables():
    assert inspect_process("run_help()", **dict.fromkeys(CONFIGURED_VARIABLES, "0"))["variables"] == []


def test_cli_silences_transformers_and_tunes_allocator_on_model_load(load_model_statement):
    state = inspect_process("run_help()", load_model_statement)
    assert state["verbosity"] == "ERROR"
    assert not state["has_progress_bars"]
    assert state["uses_mallopt"] == (platform.libc_ver()[0] == "glibc")
