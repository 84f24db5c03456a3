import os
import shutil

import pytest

from harness.config.training import SftSettings
from harness.engines.contract import build_chat
from harness.training.demonstrations import Demonstration
from tests.support.mock_server import serve_mock
from tests.support.tiny_models import SAMPLE_POSTS


@pytest.fixture
def server(monkeypatch):
    with serve_mock(monkeypatch) as mock_server:
        yield mock_server


@pytest.fixture(scope="session")
def tuned_model(qwen2, tmp_path_factory):
    """A model tuned to split its probability between two outputs.

    A random model generates invalid UTF-8, which llama.cpp's server refuses to return.
    """
    from harness.training.sft import fine_tune

    output_directory = tmp_path_factory.mktemp("tuned_model")
    chats = [build_chat("Be brief.", "{text}", post) for post in SAMPLE_POSTS[:8]]
    targets = ("safe", "unsafe\nspam", "unsafe\nspam")
    demonstrations = [Demonstration(chat, target) for chat in chats for target in targets]
    settings = SftSettings(learning_rate=1e-2, batch_size=12, epochs=40, precision="float32")
    fine_tune(qwen2, demonstrations, settings, 0, output_directory)
    return str(output_directory)


@pytest.fixture(scope="session")
def llama_server(tuned_model, tmp_path_factory):
    """The `engine.server` settings of a llama.cpp server that serves `tuned_model`."""
    if not shutil.which("llama-server"):
        (pytest.fail if os.environ.get("HARNESS_REQUIRE_ALL") else pytest.skip)("llama-server is not on PATH")
    from tests.support.llama_server import serve_model

    with serve_model(tuned_model, tmp_path_factory.mktemp("llama_server")) as server_settings:
        yield server_settings
