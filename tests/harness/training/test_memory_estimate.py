import json
import sys

import pytest
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM

from harness.config.hardware import PRESET_DIRECTORY, load_hardware
from harness.config.loading import list_settings_names
from harness.config.recipe import StageSpec
from harness.config.training import SftSettings
from harness.models.pruning import drop_layers, prune_mlp_width
from harness.pipeline.recipe_selection import load_recipe
from harness.training.memory_estimate import estimate_state_memory_gb, get_model_dimensions
from harness.util import machine
from systems.srag_mav.system import SragMav


@pytest.fixture(autouse=True)
def _forbid_model_downloads(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, _: pytest.fail(f"downloaded {name}"))


def count_stored_parameters(model_directory):
    return sum(tensor.numel() for tensor in load_file(f"{model_directory}/model.safetensors").values())


@pytest.mark.parametrize("preset", list_settings_names(PRESET_DIRECTORY))
def test_sharding_needs_less_memory_than_replication(monkeypatch, preset):
    monkeypatch.setattr(machine, "list_gpu_memory_gb", lambda: [80] * 8)
    stage = load_recipe(SragMav, "paper", {}).stages()[-1]
    preset_gb, replicated_gb = (
        estimate_state_memory_gb(stage, get_model_dimensions(stage), load_hardware(name))[0] for name in (preset, "ddp")
    )
    if load_hardware(preset).zero:
        assert preset_gb < replicated_gb / 4
    else:
        assert preset_gb > 110


@pytest.mark.parametrize(
    ("model", "expected_billions"),
    [
        ("Qwen/Qwen2.5-7B-Instruct", 7.62),
        ("Qwen/Qwen2.5-32B-Instruct", 32.76),
        ("Qwen/Qwen3Guard-Gen-8B", 8.19),
        ("Qwen/Qwen3Guard-Gen-0.6B", 0.6),
    ],
)
def test_parameter_count_of_known_model_matches_published_size(model, expected_billions):
    assert round(get_model_dimensions(StageSpec("", model)).parameter_count / 1e9, 2) == expected_billions


@pytest.mark.parametrize("backbone", ["qwen3", "bert"])
def test_parameter_count_matches_stored_weights(request, backbone):
    model = request.getfixturevalue(backbone)
    assert get_model_dimensions(StageSpec("", model)).parameter_count == count_stored_parameters(model)


def test_parameter_count_matches_pruned_model(qwen3):
    model = AutoModelForCausalLM.from_pretrained(qwen3)
    drop_layers(model, "-+")
    prune_mlp_width(model, 16, [list(range(100))])
    settings = SftSettings(learning_rate=1, pruning={"layers": "-+", "width": 16})
    assert get_model_dimensions(StageSpec("", qwen3, settings)).parameter_count == model.num_parameters()


@pytest.mark.parametrize(("architecture", "expected_billions"), [("qwen3_moe", 15.35), ("gemma2", 2.61)])
def test_parameter_count_covers_experts_and_tied_embeddings(tmp_path, architecture, expected_billions):
    AutoConfig.for_model(architecture).save_pretrained(tmp_path)
    dimensions = get_model_dimensions(StageSpec("", str(tmp_path), SftSettings(learning_rate=1)))
    assert round(dimensions.parameter_count / 1e9, 2) == expected_billions


def test_parameter_count_uses_dense_formula_for_unknown_architecture(qwen3, tmp_path):
    config = AutoConfig.from_pretrained(qwen3).to_dict() | {"model_type": "unknown_architecture"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    dimensions = get_model_dimensions(StageSpec("", str(tmp_path)))
    assert dimensions.exact_parameter_count is None
    assert dimensions.parameter_count == pytest.approx(count_stored_parameters(qwen3), rel=0.01)


def test_parameter_count_uses_dense_formula_without_torch(qwen3, monkeypatch):
    monkeypatch.setitem(sys.modules, "harness.models.loading", None)
    dimensions = get_model_dimensions(StageSpec("", qwen3))
    assert dimensions.exact_parameter_count is None
    assert dimensions.parameter_count == pytest.approx(count_stored_parameters(qwen3), rel=0.01)
