"""Train, score and compare toxicity detectors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness import errors

if TYPE_CHECKING:
    from harness.pipeline.comparison import compare
    from harness.pipeline.data_export import export_data
    from harness.pipeline.ensembling import ensemble
    from harness.pipeline.function_evaluation import evaluate
    from harness.pipeline.management.deletion import delete_runs, prune_runs
    from harness.pipeline.management.details import show_run
    from harness.pipeline.management.inventory import list_runs
    from harness.pipeline.prediction import load_system, predict
    from harness.pipeline.runner import dry_run, run, train
    from harness.pipeline.scoring import score
    from harness.pipeline.sharing.system_export import export
    from harness.pipeline.sweeps import sweep
    from harness.store.result import load_run

__all__ = [
    "compare",
    "delete_runs",
    "dry_run",
    "ensemble",
    "errors",
    "evaluate",
    "export",
    "export_data",
    "list_runs",
    "load_run",
    "load_system",
    "predict",
    "prune_runs",
    "run",
    "score",
    "show_run",
    "sweep",
    "train",
]

_MODULE_BY_FUNCTION = {
    "compare": "pipeline.comparison",
    "delete_runs": "pipeline.management.deletion",
    "dry_run": "pipeline.runner",
    "ensemble": "pipeline.ensembling",
    "evaluate": "pipeline.function_evaluation",
    "export": "pipeline.sharing.system_export",
    "export_data": "pipeline.data_export",
    "list_runs": "pipeline.management.inventory",
    "load_run": "store.result",
    "load_system": "pipeline.prediction",
    "predict": "pipeline.prediction",
    "prune_runs": "pipeline.management.deletion",
    "run": "pipeline.runner",
    "score": "pipeline.scoring",
    "show_run": "pipeline.management.details",
    "sweep": "pipeline.sweeps",
    "train": "pipeline.runner",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `harness --help` does not import numpy.
    if name not in _MODULE_BY_FUNCTION:
        raise AttributeError(f"module 'harness' has no attribute {name!r}")
    return getattr(import_module(f"harness.{_MODULE_BY_FUNCTION[name]}"), name)
