"""The `harness` command."""

import atexit
import errno
import gc
import inspect
import io
import sys
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from harness.cli import compare, data, ensemble, export, listing, predict, run, runs, score, sweep, train
from harness.errors import EXIT_BAD_INPUT, EXIT_INCOMPLETE, HarnessError, InputError
from harness.util.console import logger
from harness.util.entry_points import get_entry_points
from harness.util.process import configure_process

_EXTRA_BY_MODULE = {
    **dict.fromkeys(("accelerate", "ahocorasick", "datasets", "faiss", "huggingface_hub", "llguidance"), "models"),
    **dict.fromkeys(("peft", "psutil", "sentence_transformers", "tokenizers", "torch", "transformers"), "models"),
    **{"safetensors": "models", "trl": "models", "deepspeed": "gpu", "vllm": "gpu"},
}


class _Command(TyperCommand):
    """The command for `function`. It builds its options on first use, so that `harness --help` builds none."""

    def __init__(self, name: str, function: Callable[..., None]) -> None:
        super().__init__(name, help=inspect.getdoc(function), rich_markup_mode=None)
        self._function = function
        del self.params, self.callback

    def __getattr__(self, name: str) -> Any:
        if name not in ("params", "callback"):
            raise AttributeError(name)
        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command()(self._function)
        command = typer.main.get_command(app)
        self.params, self.callback = command.params, command.callback
        return getattr(self, name)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # Typer would keep only the last value of a repeated single-valued option.
        _, _, given_parameters = self.make_parser(ctx).parse_args(list(args))
        for parameter, count in Counter(given_parameters).items():
            if count > 1 and isinstance(parameter, TyperOption) and not (parameter.multiple or parameter.is_flag):
                raise InputError(f"{max(parameter.opts, key=len)} is given {count} times, and takes one value.")
        return super().parse_args(ctx, args)


def build_app() -> typer.Typer:
    commands = {
        "list": listing.list_names,
        "run": run.run_system,
        "train": train.train_system,
        "sweep": sweep.run_sweep,
        "predict": predict.predict_texts,
        "score": score.score_file,
        "compare": compare.compare_sources,
        "ensemble": ensemble.combine_members,
        "export": export.export_system,
        **{name: entry_point.load() for name, entry_point in get_entry_points("command").items()},
    }
    data_commands = {"fetch": data.fetch_data, "check": data.check_data, "export": data.export_inputs}
    runs_commands: dict[str, Callable[..., None]] = {
        "list": runs.list_runs,
        "show": runs.show_run,
        "delete": runs.delete_runs,
        "prune": runs.prune_runs,
    }
    app = _build_group("Train, score, compare and submit toxicity detectors.", commands)
    app.add_typer(_build_group("Fetch, check and export the data.", data_commands), name="data")
    app.add_typer(_build_group("List, show, delete and prune the stored runs.", runs_commands), name="runs")
    return app


def _build_group(description: str, functions: Mapping[str, Callable[..., None]]) -> typer.Typer:
    class Group(TyperGroup):
        def __init__(self, **attributes: Any) -> None:
            super().__init__(**attributes)
            self.commands = {**{name: _Command(name, functions[name]) for name in functions}, **self.commands}

    return typer.Typer(
        cls=Group,
        help=description,
        add_completion=False,
        pretty_exceptions_enable=False,
        no_args_is_help=True,
        rich_markup_mode=None,
    )


def main() -> None:
    # Commands allocate many acyclic records. At the default threshold, garbage collection takes 10% of a short one.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    configure_process()
    try:
        build_app()(prog_name="harness")
    except HarnessError as error:
        logger.error(f"Error: {error}")
        sys.exit(error.exit_status)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA_BY_MODULE:
            raise
        extra = _EXTRA_BY_MODULE[error.name]
        logger.error(f"Error: this command needs {error.name}. Run: pip install 'toxicity-harness[{extra}]'")
        sys.exit(EXIT_BAD_INPUT)
    except OSError as error:
        logger.error(f"Error: {error}")
        sys.exit(EXIT_INCOMPLETE if error.errno == errno.ENOSPC else EXIT_BAD_INPUT)
