import ctypes
from unittest.mock import Mock

import transformers

from harness.models.loading import load_pretrained


def test_load_pretrained_leaves_process_settings_unchanged(bert, monkeypatch):
    # The suite configures the process as the command line does. A library caller has not.
    monkeypatch.setattr("harness.util.allocator._is_retention_enabled", False)
    load_pretrained(transformers.AutoModel, bert)  # Completes the lazy imports, which may load shared libraries.
    spies = {"CDLL": Mock(), "set_verbosity_error": Mock(), "disable_progress_bar": Mock()}
    for name, spy in spies.items():
        monkeypatch.setattr(ctypes if name == "CDLL" else transformers.logging, name, spy)
    load_pretrained(transformers.AutoModel, bert)
    assert [name for name, spy in spies.items() if spy.called] == []
