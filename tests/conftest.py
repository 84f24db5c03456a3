import json
import os
import sys
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from harness.cli.app import main
from harness.data.sources import DataDirectory
from harness.registry import get_task_class
from harness.util.entry_points import get_entry_points
from harness.util.process import configure_process
from tests.support import custom_dataset, tiny_models

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=200, database=None)
settings.load_profile("seeded")

_REAL_DATA_DIRECTORY = DataDirectory().root


def pytest_configure():
    # The `cli` fixture configures the process anyway. Doing it first makes the tests independent of their order.
    configure_process()


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    """Keep every test from accessing the user's directories or downloading data."""
    monkeypatch.setenv("HARNESS_RUNS_DIR", str(tmp_path / "runs"))
    monkeypatch.setenv("HARNESS_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("HARNESS_DATA_URL", "nowhere://offline")


@pytest.fixture
def real_data(_isolate_environment, monkeypatch):
    sources = [source for name in get_entry_points("task") for source in get_task_class(name).sources]
    if not all((_REAL_DATA_DIRECTORY / source.name).exists() for source in sources):
        stop_test = pytest.fail if os.environ.get("HARNESS_REQUIRE_ALL") else pytest.skip
        stop_test("the real data is absent: run `harness data fetch`, or set HARNESS_DATA_DIR")
    monkeypatch.setenv("HARNESS_DATA_DIR", str(_REAL_DATA_DIRECTORY))
    return DataDirectory()


@pytest.fixture
def participant_files(real_data):
    """The directory of participants' prediction files and their expected.json."""
    directory = Path(os.environ.get("HARNESS_PREDICTIONS_DIR") or real_data.root.parent / "predictions")
    if not (directory / "expected.json").exists():
        # The files are not distributed, so they are required only if HARNESS_PREDICTIONS_DIR names them.
        is_required = os.environ.get("HARNESS_REQUIRE_ALL") and os.environ.get("HARNESS_PREDICTIONS_DIR")
        stop_test = pytest.fail if is_required else pytest.skip
        stop_test(
            f"{directory} has no expected.json: set HARNESS_PREDICTIONS_DIR to the participants' prediction files"
        )
    return directory


class CliResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch):
    def run_command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CliResult(exit_info.value.code, *capsys.readouterr())

    return run_command


@pytest.fixture
def register_plugin(monkeypatch):
    def register_entry_point(plugin_type, name, target):
        monkeypatch.setitem(
            get_entry_points(plugin_type), name, EntryPoint(name, target, f"toxicity_harness.{plugin_type}s")
        )

    return register_entry_point


@pytest.fixture
def fake_engine(register_plugin):
    """Register the engine `fake`, and return its class so that the test can set its responses."""
    from tests.support import fake_engine

    register_plugin("engine", "fake", "tests.support.fake_engine:FakeEngine")
    fake_engine.FakeEngine.reset()
    return fake_engine.FakeEngine


@pytest.fixture(scope="session")
def qwen2(tmp_path_factory):
    return tiny_models.create_causal_model(tmp_path_factory.mktemp("qwen2"), "qwen2")


@pytest.fixture(scope="session")
def qwen3(tmp_path_factory):
    return tiny_models.create_causal_model(tmp_path_factory.mktemp("qwen3"), "qwen3")


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    return tiny_models.create_bert(tmp_path_factory.mktemp("bert"))


@pytest.fixture
def own_dataset(tmp_path):
    return custom_dataset.write_custom_dataset(tmp_path)
