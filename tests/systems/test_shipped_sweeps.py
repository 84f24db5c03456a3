from pathlib import Path

import pytest

import systems
from harness.config.sweep import SWEEPS_DIRECTORY, load_sweep
from harness.errors import InputError
from harness.pipeline.recipe_selection import load_recipe
from harness.registry import get_system_classes

# The number of rows in the paper's table, and the recipes that docs/comparing.md lists for the sweep.
SWEEPS = {
    ("srag_mav", "table5"): (4, ["paper", "small", "cpu"]),
    ("srag_mav", "table6"): (4, ["api", "prompt_only"]),
    ("srag_mav", "table7"): (9, ["paper", "small", "cpu"]),
    ("srag_mav", "figure2"): (14, ["paper", "small", "cpu"]),
    ("dca_sft_rl", "table1"): (6, ["paper", "small"]),
    ("dca_sft_rl", "table2"): (4, ["paper"]),
    ("qwen3guard_sft", "table4"): (6, ["paper"]),
    ("qwen3guard_sft", "table6"): (12, ["small"]),
}


def load_variant_settings(system, sweep_name, recipe_name):
    (system_class,) = get_system_classes(system)
    cells = load_sweep(system_class.get_package_directory() / SWEEPS_DIRECTORY, sweep_name).list_cells({})
    return [load_recipe(system_class, recipe_name, cell.overrides).dump_settings() for cell in cells]


def test_every_shipped_sweep_is_listed():
    paths = Path(systems.__file__).parent.rglob(f"{SWEEPS_DIRECTORY}/*.yaml")
    assert {(path.parents[1].name, path.stem) for path in paths} == SWEEPS.keys()


@pytest.mark.parametrize(("system", "sweep_name"), SWEEPS)
def test_variants_are_valid_and_distinct_recipes(system, sweep_name):
    expected_count, recipe_names = SWEEPS[system, sweep_name]
    for recipe_name in recipe_names:
        settings = load_variant_settings(system, sweep_name, recipe_name)
        assert len(set(map(repr, settings))) == len(settings) == expected_count, recipe_name


def test_reasoning_variants_refuse_recipe_without_teacher():
    with pytest.raises(InputError, match=r"teacher\.model"):
        load_variant_settings("dca_sft_rl", "table2", "cpu")


def test_untuned_variant_has_settings_of_untuned_recipe():
    (system_class,) = get_system_classes("qwen3guard_sft")
    expected = load_recipe(system_class, "untuned", {}).dump_settings()
    settings = load_variant_settings("qwen3guard_sft", "table4", "paper")[0]
    assert {key for key in expected if settings[key] != expected[key]} == {"mix", "attack_share"}
