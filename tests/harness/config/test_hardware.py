import pytest

from harness.config.hardware import load_hardware
from harness.errors import InputError
from harness.util import machine


@pytest.mark.parametrize(("gpu_count", "expected_processes"), [(0, 1), (4, 4)])
def test_load_hardware_resolves_all_processes(monkeypatch, gpu_count, expected_processes):
    monkeypatch.setattr(machine, "list_gpu_memory_gb", lambda: [80] * gpu_count)
    assert load_hardware("ddp").processes == expected_processes


def test_load_hardware_extends_preset(tmp_path):
    (path := tmp_path / "custom.yaml").write_text("extends: zero3\nprocesses: 2\n")
    hardware = load_hardware(path)
    assert hardware.zero == 3
    assert hardware.processes == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [("nodes: 1\nprocesses: many\n", "line 2: processes"), ("offload: true\n", "requires zero=2 or zero=3")],
)
def test_load_hardware_reports_cause_of_invalid_file(tmp_path, text, message):
    (path := tmp_path / "custom.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_hardware(path)
