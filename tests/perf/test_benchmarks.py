"""Smoke tests of the benchmarks. They assert on outputs, never on timings."""

import pkgutil
from importlib import import_module

import pytest

import perf
from perf import scoring
from perf.__main__ import BENCHMARKS


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(perf.__path__)])
def test_module_imports_and_is_registered_if_benchmark(name):
    pytest.importorskip("lm_eval")
    module = import_module(f"perf.{name}")
    assert hasattr(module, "run_benchmark") == (name in BENCHMARKS)


def test_scoring_benchmark_agrees_with_difflib(real_data):
    results = list(scoring.run_benchmark(scale=0.01, run_directory=None))
    assert [result.agreement for result in results] == ["10 of 10 equal"] * 2
    for result in results:
        assert result.outputs_agree
