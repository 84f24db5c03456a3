"""The effect of source edits on runs, tested on plug-in packages in a temporary directory."""

import json
import logging
import sys

import pytest

import harness
from tests.support.spy_system.system import install_spy_system

PLUGIN_FILES = {
    "plugin_system/__init__.py": "",
    "plugin_system/commands.py": 'HELP = "Run the system."\n',
    "plugin_system/prompts/short/instruction.txt": "Label the post.\n",
    "plugin_system/recipes/cpu.yaml": "description: A plug-in.\n",
    "plugin_system/system.py": """
from dataclasses import replace

from tests.support.spy_system.system import SpySystem


class PluginSystem(SpySystem):
    def predict(self, inputs):
        prompt = self.load_prompt("short/instruction")
        return [replace(prediction, raw=prompt) for prediction in super().predict(inputs)]
""",
    "plugin_task/__init__.py": "from benchmarks.toxicn.tasks.sample import Sample\nclass PluginTask(Sample): ...\n",
    "plugin_task/scoring/metrics.py": "BETA = 1\n",
    "plugin_engine/__init__.py": "class PluginEngine: ...\n",
}
PROMPT_PATH = "plugin_system/prompts/short/instruction.txt"


@pytest.fixture(autouse=True)
def spy(register_plugin, monkeypatch):
    return install_spy_system(register_plugin, monkeypatch)


@pytest.fixture(autouse=True)
def append_to_plugin(tmp_path, register_plugin, monkeypatch):
    """Install a system, a task and an engine named `plugin`, and yield a function that edits their files."""

    def append_text(relative_path, text):
        (path := tmp_path / "site" / relative_path).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text)

    for relative_path, text in PLUGIN_FILES.items():
        append_text(relative_path, text)
    monkeypatch.syspath_prepend(tmp_path / "site")
    register_plugin("system", "plugin", "plugin_system.system:PluginSystem")
    register_plugin("task", "plugin", "plugin_task:PluginTask")
    register_plugin("engine", "plugin", "plugin_engine:PluginEngine")
    yield append_text
    for module in ("plugin_system", "plugin_system.system", "plugin_task", "plugin_engine"):
        sys.modules.pop(module, None)


@pytest.fixture
def get_retraining_messages(caplog):
    caplog.set_level(logging.INFO, "harness")
    return lambda: [record.message for record in caplog.records if record.funcName == "log_retraining_reason"]


def test_cosmetic_edit_keeps_run(spy, append_to_plugin):
    first_run = harness.run("plugin", "plugin")
    append_to_plugin("plugin_system/system.py", '\n# A comment.\n"""A docstring."""\n')
    append_to_plugin("plugin_system/commands.py", 'HELP = "Another help text."\n')
    append_to_plugin("plugin_system/recipes/other.yaml", "depth: 2\n")
    assert harness.run("plugin", "plugin").folder == first_run.folder
    assert len(spy.trainings) == 1


@pytest.mark.parametrize(
    ("relative_path", "expected_component"),
    [
        ("plugin_system/system.py", "plugin_system"),
        ("plugin_system/helper.py", "plugin_system"),
        ("plugin_system/phrases.yaml", "plugin_system"),
        ("plugin_system/template.txt", "plugin_system"),
        ("plugin_system/scoring/reward.py", "plugin_system"),
        ("plugin_task/__init__.py", "plugin_task"),
        (PROMPT_PATH, "prompts"),
    ],
)
def test_source_edit_retrains_and_logs_component(
    spy, append_to_plugin, get_retraining_messages, relative_path, expected_component
):
    first_run = harness.run("plugin", "plugin")
    append_to_plugin(relative_path, "x = 1\n")
    assert harness.run("plugin", "plugin").folder != first_run.folder
    assert len(spy.trainings) == 2
    assert get_retraining_messages() == [
        f"Retraining. Changed since {first_run.folder}: {expected_component} (source)."
    ]


def test_retraining_message_compares_with_most_similar_run(get_retraining_messages):
    similar_run = harness.run("plugin", "plugin")
    harness.run("plugin", "plugin", seed=1)
    harness.run("plugin", "plugin", overrides={"depth": 2})
    assert get_retraining_messages()[-1] == f"Retraining. Changed since {similar_run.folder}: recipe key depth."


def test_retraining_message_handles_run_without_components(get_retraining_messages):
    path = harness.train("plugin", "plugin") / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"components": {}}))
    harness.train("plugin", "plugin", seed=1)
    assert get_retraining_messages() == [f"Retraining: {path.parent} was trained by an older version of the harness."]


def test_scoring_edit_rescores_without_retraining(spy, append_to_plugin):
    first_run = harness.run("plugin", "plugin")
    append_to_plugin("plugin_task/scoring/metrics.py", "BETA = 2\n")
    second_run = harness.run("plugin", "plugin")
    assert second_run.folder != first_run.folder
    assert second_run.result.fingerprints["scoring"] != first_run.result.fingerprints["scoring"]
    assert len(spy.trainings) == 1


@pytest.mark.parametrize(("recipe_key", "expected_training_count"), [("engine", 1), ("teacher", 2)])
def test_plugin_engine_edit_retrains_only_if_training_uses_it(
    spy, append_to_plugin, recipe_key, expected_training_count
):
    overrides = {recipe_key: {"name": "plugin"}}
    first_run = harness.run("plugin", "plugin", overrides=overrides)
    append_to_plugin("plugin_engine/__init__.py", "x = 1\n")
    assert harness.run("plugin", "plugin", overrides=overrides).folder != first_run.folder
    assert len(spy.trainings) == expected_training_count


def test_trained_system_predicts_with_stored_prompt(append_to_plugin):
    run_directory = harness.train("plugin", "plugin")
    first_run = harness.run(task="plugin", from_run=run_directory)
    append_to_plugin(PROMPT_PATH, "Be brief.\n")
    assert harness.predict(run_directory, "你好")[0].raw == "Label the post."
    assert harness.run(task="plugin", from_run=run_directory).folder == first_run.folder
    assert harness.predict(harness.train("plugin", "plugin"), "你好")[0].raw == "Label the post.\nBe brief."


def test_system_without_stored_prompts_uses_installed_prompt(append_to_plugin, monkeypatch):
    monkeypatch.setattr("harness.system.System.save_prompts", lambda _: None)
    run_directory = harness.train("plugin", "plugin")
    first_run = harness.run(task="plugin", from_run=run_directory)
    append_to_plugin(PROMPT_PATH, "Be brief.\n")
    assert harness.predict(run_directory, "你好")[0].raw == "Label the post.\nBe brief."
    assert harness.run(task="plugin", from_run=run_directory).folder != first_run.folder
