import subprocess
import sys
from importlib import import_module

import pytest

RELEASED_NAMES = {
    "harness": {"compare", "dry_run", "errors", "load_run", "load_system", "predict", "run", "score", "train"},
    "harness.errors": {"HarnessError"},
    "harness.records": {"Example", "Input", "Prediction"},
    "harness.task": {"Task"},
    "harness.system": {"System", "Training"},
    "harness.engines.contract": {"Engine"},
    "benchmarks.safety.guard": {"Assessment", "Guard", "GuardRecipe"},
    "benchmarks.safety.records": {"Verdict"},
}


@pytest.mark.parametrize("module_name", RELEASED_NAMES)
def test_all_lists_released_names_and_only_defined_names(module_name):
    module = import_module(module_name)
    assert RELEASED_NAMES[module_name] - set(module.__all__) == set()
    assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_new_functions_are_exported_and_imported_lazily():
    program = (
        "import sys, harness; assert 'numpy' not in sys.modules;"
        "print(harness.evaluate.__name__, harness.export_data.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["evaluate", "export_data"]


def test_errors_resolves_after_bare_import():
    program = "import harness; harness.errors.HarnessError"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, encoding="utf-8")
    assert process.returncode == 0, process.stderr
