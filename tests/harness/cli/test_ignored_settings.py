"""Every setting is either honoured or refused."""

import pytest
import typer

from harness.cli.app import build_app
from tests.support.spy_system.system import SpyRecipe, install_spy_system

RUN_COMMAND = ["run", "--system", "spy", "--task", "toxicn_sample"]


@pytest.fixture(autouse=True)
def spy(register_plugin, monkeypatch):
    return install_spy_system(register_plugin, monkeypatch)


def test_every_command_refuses_repeated_single_valued_option(cli):
    root = typer.main.get_command(build_app())
    commands = {(name,): command for name, command in root.commands.items() if name != "data"}
    commands |= {("data", name): command for name, command in root.commands["data"].commands.items()}
    errors = {}
    for names, command in commands.items():
        options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
        if flags := [option.opts for option in options if not (option.multiple or option.is_flag)]:
            errors[names] = cli(*names, flags[0][0], "1", f"{flags[0][-1]}=2").err
    assert {("run",), ("check",), ("data", "export")} <= errors.keys()
    assert {names: error for names, error in errors.items() if "is given 2 times" not in error} == {}


def test_run_with_repeated_seed_runs_each(cli, spy):
    result = cli(*RUN_COMMAND, "--seed", 0, "--seed", 1, "--json")
    assert [run["seed"] for run in result.json["runs"]] == [0, 1]
    assert len(spy.trainings) == 2
    assert cli(*RUN_COMMAND, "--seed", 1, "--json").json["run"] == result.json["runs"][1]["run"]
    assert cli(*RUN_COMMAND, "--seed", 0, "--seed", 1).out.count("Run directory") == 2


def test_dry_run_honours_split_and_limit(cli):
    report = cli(*RUN_COMMAND, "--dry-run", "--split", "dev", "--limit", 3, "--json").json
    assert (report["split"], report["scored_examples"]) == ("dev", 3)


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("--seed 1 --seed 1", "--seed 1 is given twice"),
        ("--set depth=2 --set depth=3", "--set depth is given twice"),
        ("--set teacher.dtype=float32 --set teacher=null", "the later --set teacher replaces it"),
        ("--set gpu_memory_gb=3", "--set gpu_memory_gb has no effect"),
        ("--hardware zero2", "--hardware has no effect"),
        ("--judge prompt", "no recipe key 'judge'"),
        ("--judge prompt --set judge=all", "contradicts"),
        ("--latency 0", "--latency must be at least 1"),
        ("--dry-run --latency 5", "excludes --from and --latency"),
        ("--dry-run --split tset", "Did you mean 'test'"),
        ("--dry-run --limit 0", "--limit must be at least 1"),
        ("--dry-run --refit --split dev", "dev cannot be scored"),
    ],
)
def test_run_refuses_setting_without_effect(cli, arguments, expected_message):
    result = cli(*RUN_COMMAND, *arguments.split())
    assert result.status == 2
    assert expected_message in result.err


def test_unused_recipe_key_is_refused_in_override_from_run_and_recipe_file(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(SpyRecipe, "list_unused_keys", lambda _: {"engine.vllm": "the spy opens no engine"})
    (recipe_path := tmp_path / "mine.yaml").write_text("engine:\n  vllm: {tensor_parallel: 2}\n")
    run_directory = cli(*RUN_COMMAND, "--set", "engine.dtype=float32", "--json").json["run"]
    for arguments in (
        ["--set", "engine={vllm: {tensor_parallel: 2}}"],
        ["--from", run_directory, "--set", "engine.vllm.tensor_parallel=2"],
        ["--recipe", recipe_path],
    ):
        assert (
            "engine.vllm.tensor_parallel has no effect: the spy opens no engine." in cli(*RUN_COMMAND, *arguments).err
        )
