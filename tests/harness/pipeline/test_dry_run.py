import subprocess
import sys

import pytest
from transformers import Trainer, TrainingArguments

from harness.config.hardware import SINGLE_DEVICE, Hardware, load_hardware
from harness.config.loading import list_settings_names
from harness.config.training import RlSettings, SftSettings
from harness.errors import InputError
from harness.pipeline import recipe_selection
from harness.pipeline.recipe_selection import choose_recipe, load_recipe
from harness.registry import get_system_classes
from harness.training.loop import build_trainer_arguments
from harness.training.memory_estimate import estimate_state_memory_gb, get_model_dimensions
from harness.training.rl import build_grpo_config
from harness.training.sft import build_sft_config
from harness.util import machine
from harness.util.entry_points import get_entry_points
from systems.srag_mav.system import SragMav

# These need the user's own model or prompt, or a configuration file from the Hub.
_EXTERNAL_NAMES = {"text_classifier", "granite_guardian", "llama_guard_3", "shieldgemma", "wildguard"}
RECIPES_WITH_STAGES = [
    pytest.param(system_class, recipe_name, id=f"{system_name}-{recipe_name}")
    for system_name in get_entry_points("system")
    for system_class in get_system_classes(system_name)
    for recipe_name in list_settings_names(system_class.get_package_directory() / "recipes")
    if _EXTERNAL_NAMES.isdisjoint((system_name, recipe_name)) and load_recipe(system_class, recipe_name, {}).stages()
]


@pytest.fixture(autouse=True)
def _forbid_model_downloads(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda name, _: pytest.fail(f"downloaded {name}"))


@pytest.fixture
def mock_machine(monkeypatch):
    def set_memory(gpu_memory_gb, main_memory_gb):
        monkeypatch.setattr(machine, "list_gpu_memory_gb", lambda: gpu_memory_gb)
        monkeypatch.setattr(recipe_selection, "get_main_memory_gb", lambda: main_memory_gb)

    return set_memory


@pytest.mark.parametrize(("system_class", "recipe_name"), RECIPES_WITH_STAGES)
def test_shipped_recipe_fits_declared_memory_and_builds_trainer_arguments(tmp_path, system_class, recipe_name):
    recipe = load_recipe(system_class, recipe_name, {})
    for stage in recipe.stages():
        device_gb, _ = estimate_state_memory_gb(stage, get_model_dimensions(stage), SINGLE_DEVICE)
        assert device_gb < (recipe.gpu_memory_gb or 4)
        if isinstance(settings := stage.settings, RlSettings):
            arguments = build_grpo_config(settings, 1, [1.0], tmp_path, 0, SINGLE_DEVICE)
        elif isinstance(settings, SftSettings):
            arguments = build_sft_config(settings, tmp_path, 0, SINGLE_DEVICE)
        elif settings:
            arguments = TrainingArguments(**build_trainer_arguments(settings, tmp_path, 0, SINGLE_DEVICE))
        else:
            continue
        assert arguments.per_device_train_batch_size * arguments.gradient_accumulation_steps == settings.batch_size


@pytest.mark.parametrize("device_count", [1, 2, 4, 8, 16, 64])
def test_batch_partition_preserves_batch_size(device_count):
    settings = SftSettings(learning_rate=1, batch_size=64, micro_batch_size=8)
    micro_batch_size, accumulation_steps = Hardware(processes=device_count).get_batch_partition(settings)
    assert micro_batch_size * accumulation_steps * device_count == 64
    assert micro_batch_size == min(8, 64 // device_count)


def test_batch_partition_rejects_indivisible_batch_size():
    with pytest.raises(InputError, match=r"batch.*\b8\b.*divi.*\b3\b"):
        Hardware(processes=3).get_batch_partition(SftSettings(learning_rate=1, batch_size=8))


@pytest.mark.parametrize(
    ("gpu_memory_gb", "main_memory_gb", "expected_fragments"),
    [
        ([], 16, ["at least 113 GB of main memory", "has 16 GB", "Use --recipe cpu."]),
        ([24], 32, ["at least 113 GB on each GPU", "has 24 GB", "Use --recipe small."]),
        ([80] * 4, 512, ["Use --hardware zero2 or --recipe small."]),
    ],
)
def test_run_rejects_oversized_recipe_and_suggests_alternative(
    cli, mock_machine, gpu_memory_gb, main_memory_gb, expected_fragments
):
    mock_machine(gpu_memory_gb, main_memory_gb)
    result = cli("run", "--system", "srag_mav", "--task", "toxicn_sample", "--recipe", "paper")
    assert result.status == 2
    for fragment in expected_fragments:
        assert fragment in result.err


@pytest.mark.parametrize(("preset", "expected_recipe"), [("ddp", "small"), ("zero3", "paper")])
def test_choose_recipe_accounts_for_sharding(mock_machine, preset, expected_recipe):
    mock_machine([80] * 4, 512)
    assert choose_recipe(SragMav, None, {}, load_hardware(preset))[0] == expected_recipe


@pytest.mark.parametrize("system", ["srag_mav", "dca_sft_rl", "span_encoder", "qwen3guard_sft", "guard_encoder"])
def test_dry_run_needs_no_model_and_writes_no_run(cli, real_data, tmp_path, system):
    task = "ru_safety" if "guard" in system else "state_toxicn"
    options = ["--recipe", "small", "--train-limit", 200, "--hardware", "zero2", "--dry-run", "--json"]
    report = cli("run", "--system", system, "--task", task, *options).json
    assert "torch.distributed.run" in report["launch"]
    assert report["stages"]
    for stage in report["stages"]:
        assert stage["tokens"] > stage["examples"] > 0
        assert stage["memory_gb"] > 0
    assert not (tmp_path / "runs").exists()


def test_dry_run_of_shipped_recipe_does_not_import_torch():
    program = (
        "import sys, harness\n"
        "harness.dry_run('srag_mav', 'toxicn_sample', recipe='cpu', overrides={'sft.pack': True})\n"
        "print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"


def test_dry_run_step_count_matches_training(cli, qwen2, tmp_path, monkeypatch):
    step_counts, train = [], Trainer.train

    def record_step_count(self, **options):
        step_counts.append(train(self, **options).global_step)

    monkeypatch.setattr(Trainer, "train", record_step_count)
    recipe_file = tmp_path / "tiny.yaml"
    recipe_file.write_text(f"model: {qwen2}\nsft: {{learning_rate: 0.01, batch_size: 8, epochs: 1.5}}\n")
    arguments = ["train", "--system", "srag_mav", "--task", "toxicn_sample", "--recipe", recipe_file]
    (stage,) = cli(*arguments, "--dry-run", "--json").json["stages"]
    assert f"tokens: {stage['steps']} steps" in cli(*arguments).err
    assert step_counts == [stage["steps"]]
