import torch
from safetensors.torch import save_file

from harness.models.hub import count_parameters


def test_count_parameters_sums_nested_safetensors_files(tmp_path):
    assert count_parameters(tmp_path) == 0
    (tmp_path / "member").mkdir()
    save_file({"matrix": torch.zeros(3, 4, dtype=torch.bfloat16)}, tmp_path / "model.safetensors", {"format": "pt"})
    save_file({"vector": torch.zeros(5), "scalar": torch.zeros(())}, tmp_path / "member" / "heads.safetensors")
    assert count_parameters(tmp_path) == 18
