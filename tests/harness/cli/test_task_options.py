import sys
from types import SimpleNamespace

import pytest

from benchmarks.toxicn.tasks.sample import Sample
from harness.cli.options import merge_task_options

TASK = "toxicn_sample"


@pytest.fixture
def received_options(register_plugin, monkeypatch, tmp_path):
    """Register the task `plugin`, which declares the option `dialect`. Return the options of each instance."""
    options_by_instance = []

    class PluginTask(Sample):
        option_names = ("protocol", "dialect")

        def __init__(self, name, data, options):
            super().__init__(name, data, options)
            options_by_instance.append(dict(options))

    monkeypatch.setitem(sys.modules, "plugin_task", SimpleNamespace(PluginTask=PluginTask))
    register_plugin("task", "plugin", "plugin_task:PluginTask")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("面馆 | 很好吃 | non-hate | non-hate [END]\n" * 12, "utf-8")
    return options_by_instance


@pytest.mark.parametrize(
    "command",
    [
        "run --system tfidf --task plugin",
        "run --system tfidf --task plugin --dry-run",
        "train --system tfidf --task plugin",
        "train --system tfidf --task plugin --dry-run",
        "score a.txt --task plugin",
        "compare a.txt a.txt --task plugin",
        "data export plugin",
        "data check plugin",
    ],
)
def test_task_option_reaches_task(cli, received_options, command):
    result = cli(*command.split(), "--task-option", "dialect=no=007", "--task-option", "protocol=ccl")
    assert result.status == 0, result.err
    assert received_options[0] == {"dialect": "no=007", "protocol": "ccl"}


def test_merge_task_options_combines_assignments_and_flags(received_options):
    merged = merge_task_options("plugin", ["dialect=wu"], protocol="ccl", taxonomy=None)
    assert merged == {"protocol": "ccl", "dialect": "wu"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--task-option protocol", "expected KEY=VALUE"),
        ("--task-option protocl=ccl", "unknown task option 'protocl'. Did you mean 'protocol'"),
        ("--task-option seed=1", "unknown task option 'seed'"),
        ("--attacks all", "unknown task option 'attacks'"),
        ("--task-option protocol=ccl --protocol state", "'protocol' is set twice"),
        ("--task-option protocol=ccl --task-option protocol=state", "'protocol' is set twice"),
    ],
)
def test_invalid_task_option_exits_2(cli, arguments, message):
    result = cli("run", "--system", "tfidf", "--task", TASK, *arguments.split())
    assert result.status == 2
    assert message in result.err


@pytest.mark.parametrize("command", ["data check", "compare a b"])
def test_task_option_requires_task(cli, command):
    result = cli(*command.split(), "--task-option", "protocol=ccl")
    assert result.status == 2
    assert "requires a task" in result.err


def test_run_and_train_pass_same_dry_run_arguments(cli, monkeypatch):
    calls = []

    def record_dry_run(*arguments, **keywords):
        calls.append({"arguments": arguments, **keywords})
        return SimpleNamespace(model_dump=dict)

    monkeypatch.setattr("harness.pipeline.runner.dry_run", record_dry_run)
    arguments = "--recipe cpu --train-limit 8 --seed 3 --set strength=2 --train-on ccl25 --refit --hardware ddp"
    for command in ("run", "train"):
        assert cli(command, "--system", "tfidf", "--task", TASK, "--dry-run", "--json", *arguments.split()).status == 0
    expected = {
        "arguments": ("tfidf", TASK),
        "recipe": "cpu",
        "train_limit": 8,
        "seed": 3,
        "overrides": {"strength": 2},
        "train_on": "ccl25",
        "refit": True,
        "hardware": "ddp",
        "data_dir": None,
    }
    assert calls == [expected | {"split": None, "limit": None, "folds": None}, expected]
