import json
from pathlib import Path

import pytest

from harness.store.result import is_run

STORED_RESULT = Path(__file__).parents[2] / "integration" / "stored" / "format_1" / "result.json"


@pytest.mark.parametrize("dump_options", [{}, {"sort_keys": True, "indent": 2}])
def test_is_run_accepts_result_in_any_key_order(tmp_path, dump_options):
    (path := tmp_path / "copy.json").write_text(json.dumps(json.loads(STORED_RESULT.read_bytes()), **dump_options))
    assert is_run(path)


@pytest.mark.parametrize(
    "content",
    [
        "",
        '{"n": "safe"}',
        '[{"format": 1, "identity": "a"}]',
        '{"1": {"format": 1, "identity": "a"}}',
        '{"format": "safe", "identity": "unsafe"}',
        '{"format": 1, "identity": "a"}\n{"format": 1, "identity": "b"}\n',
    ],
)
def test_is_run_rejects_prediction_file(tmp_path, content):
    (path := tmp_path / "predictions.json").write_text(content)
    assert not is_run(path)


def test_is_run_does_not_parse_file_without_result_keys(tmp_path, monkeypatch):
    (path := tmp_path / "predictions.json").write_text(json.dumps(dict.fromkeys(range(1000), "safe")))
    parsed_contents = []
    monkeypatch.setattr(json, "loads", parsed_contents.append)
    assert not is_run(path)
    assert parsed_contents == []


def test_is_run_accepts_directory_and_rejects_missing_path(tmp_path):
    assert is_run(tmp_path)
    assert not is_run(tmp_path / "missing.json")
