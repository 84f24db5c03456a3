import pytest

from harness.config.loading import list_settings_names
from harness.errors import InputError
from harness.pipeline.recipe_selection import choose_recipe, load_recipe
from harness.registry import get_system_classes
from harness.util import machine
from harness.util.entry_points import get_entry_points
from systems.srag_mav.system import SragMav

SHIPPED_RECIPES = [
    (system_class, name)
    for system in get_entry_points("system")
    for system_class in get_system_classes(system)
    for name in list_settings_names(system_class.get_package_directory() / "recipes")
]


@pytest.mark.parametrize(("system_class", "name"), SHIPPED_RECIPES)
def test_shipped_recipe_round_trips_through_dump_settings(system_class, name):
    recipe = load_recipe(system_class, name, {})
    assert recipe.description
    assert system_class.recipe_type.model_validate(recipe.dump_settings()).dump_settings() == recipe.dump_settings()


@pytest.mark.parametrize(("gpu_memory_gb", "expected"), [(0, "cpu"), (24, "small"), (140, "paper")])
def test_choose_recipe_selects_largest_that_fits(monkeypatch, gpu_memory_gb, expected):
    monkeypatch.setattr(machine, "list_gpu_memory_gb", lambda: [gpu_memory_gb] if gpu_memory_gb else [])
    assert choose_recipe(SragMav, None, {})[0] == expected


def test_load_recipe_applies_extends_and_overrides(tmp_path):
    (path := tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfextends: paper\r\nsft:\r\n  learning_rate: 2e-5\r\n")
    recipe = load_recipe(SragMav, str(path), {"voting.threshold": 30})
    assert recipe.sft.learning_rate == 2e-5
    assert recipe.sft.epochs == 2
    assert recipe.voting.threshold == 30


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("extends: cpu\nsft:\n  epoch: 2\n", "line 3: sft: unknown key 'epoch'. Did you mean 'epochs'"),
        ("extends: cpu\nsft:\n  epochs: many\n", "line 3: sft.epochs"),
        ("model: a\nmodel: b\n", "line 2: not valid YAML: duplicate key 'model'"),
        ("model: !!python/object/apply:os.getcwd []\n", "not valid YAML"),
        ("extends: mine.yaml\n", "extends itself"),
        ("- cpu\n", "expected a mapping of keys to values, got list"),
        ("a: &a [1]\nb: [" + "*a, " * 31 + "]\n", "over the limit of 30 aliases"),
    ],
)
def test_load_recipe_reports_cause_of_invalid_file(tmp_path, text, message):
    (path := tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_recipe(SragMav, str(path), {})
