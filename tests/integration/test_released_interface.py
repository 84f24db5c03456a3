"""The interface of version 0.1.0, recorded in released_interface.json, is a subset of the current one.

This module uses only released names and defines its own fixtures, so that no refactoring needs to edit it.
"""

import inspect
import json
import os
import shutil
import sys
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer
from platformdirs import user_cache_path

import harness
from benchmarks.safety.guard import Assessment, Guard, GuardRecipe
from harness.system import System
from harness.task import Task

STORED_DIRECTORY = Path(__file__).parent / "stored" / "format_1"
RELEASED = json.loads(Path(__file__).with_name("released_interface.json").read_text("utf-8"))
# Read at import, before a fixture redirects HARNESS_DATA_DIR.
REAL_DATA_DIRECTORY = Path(os.environ.get("HARNESS_DATA_DIR") or user_cache_path("toxicity-harness") / "data")
QUADRUPLE_LINE = "面馆 | 很好吃 | non-hate | non-hate [END]\n"
# The keys of these objects are messages or depend on the environment, so `list_key_paths` writes them as `*`.
VARIABLE_KEY_OBJECTS = {
    "changes",
    "chosen",
    "fingerprints",
    "mistakes",
    "oddities",
    "references",
    "repairs",
    "versions",
}


@pytest.fixture
def stored_copy(tmp_path, monkeypatch):
    """Changes to a copy of the stored files, and adds a defective submission for the 12 sample test posts."""
    monkeypatch.chdir(shutil.copytree(STORED_DIRECTORY, tmp_path / "stored"))
    monkeypatch.setenv("HARNESS_RUNS_DIR", str(tmp_path / "runs"))
    Path("defective.txt").write_text(QUADRUPLE_LINE.replace(" [END]", "") * 12, "utf-8")


@pytest.fixture
def run_command(capsys, monkeypatch):
    """Runs the `harness` console script, checks its exit status and returns its standard output."""

    def run_script(*arguments, expected_status=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["harness", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            load_console_script()()
        stdout, stderr = capsys.readouterr()
        assert exit_info.value.code == expected_status, stdout + stderr
        return stdout

    return run_script


@pytest.fixture
def real_data_directory():
    if not all((REAL_DATA_DIRECTORY / name).exists() for name in RELEASED["data_files"]):
        stop_test = pytest.fail if os.environ.get("HARNESS_REQUIRE_ALL") else pytest.skip
        stop_test("the real data is absent: run `harness data fetch`, or set HARNESS_DATA_DIR")
    return REAL_DATA_DIRECTORY


@pytest.fixture
def commands(monkeypatch):
    """The click commands that the console script builds, by their full names, such as `data fetch`."""
    apps = []
    monkeypatch.setattr(sys, "argv", ["harness", "--help"])
    monkeypatch.setattr(typer.Typer, "__call__", lambda app, *_, **__: apps.append(app))
    load_console_script()()
    return collect_commands(typer.main.get_command(apps[0]))


def load_console_script():
    (script,) = entry_points(group="console_scripts", name="harness")
    return script.load()


def collect_commands(group, prefix=""):
    commands_by_name = {}
    for name, command in group.commands.items():
        is_group = hasattr(command, "commands")
        commands_by_name |= collect_commands(command, f"{prefix}{name} ") if is_group else {prefix + name: command}
    return commands_by_name


def describe_command(command):
    arguments = [parameter for parameter in command.params if parameter.param_type_name == "argument"]
    options = [parameter for parameter in command.params if parameter.param_type_name == "option"]
    return {
        "arguments": ["variadic" if argument.nargs == -1 else "single" for argument in arguments],
        "required_argument_count": sum(argument.required for argument in arguments),
        "options": {
            flag: "flag" if option.is_flag else "repeatable" if option.multiple else "value"
            for option in options
            for flag in option.opts + option.secondary_opts
        },
        "required_options": sorted(flag for option in options if option.required for flag in option.opts),
    }


def list_key_paths(value, path=""):
    """The path of every leaf in a JSON value, such as `.checks[].passed`, and of every object and list above it."""
    paths = {path} if path else set()
    if isinstance(value, list):
        for item in value:
            paths |= list_key_paths(item, f"{path}[]")
    elif isinstance(value, dict):
        has_variable_keys = path.rpartition(".")[2] in VARIABLE_KEY_OBJECTS
        for key, child in value.items():
            paths |= list_key_paths(child, f"{path}.{'*' if has_variable_keys else key}")
    return paths


def list_parameter_names(function, kind):
    return [name for name, parameter in inspect.signature(function).parameters.items() if parameter.kind is kind]


@pytest.mark.parametrize(
    ("task", "split", "expected_fingerprint"),
    [
        ("ru_safety", "test", "9e63eda2d24fccb0"),
        ("ru_sensitive", "test", "8f54a83b0d935f18"),
        ("state_toxicn", "test", "f0cfc9f4a6207c22"),
        ("ccl25", "test1", "ad6e0e4459ab7a8d"),
        ("ccl25", "test2", "ce02846d95c4ceef"),
    ],
)
def test_the_data_fingerprint_is_unchanged(
    run_command, real_data_directory, tmp_path, task, split, expected_fingerprint
):
    exported = run_command("data", "export", task, "--split", split, "--data-dir", real_data_directory)
    example_ids = [json.loads(line)["id"] for line in exported.split("\n") if line]
    prediction = "safe" if task.startswith("ru_") else QUADRUPLE_LINE.strip()
    path = tmp_path / "predictions.json"
    path.write_text(json.dumps([{"id": example_id, "prediction": prediction} for example_id in example_ids]))
    assert harness.score(path, task, split, data_dir=real_data_directory).data_fingerprint == expected_fingerprint


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_a_command_accepts_its_released_arguments_and_options(commands, name):
    expected, actual = RELEASED["commands"][name], describe_command(commands[name])
    assert actual["arguments"][: len(expected["arguments"])] == expected["arguments"]
    assert actual["required_argument_count"] <= expected["required_argument_count"]
    assert {flag: actual["options"].get(flag) for flag in expected["options"]} == expected["options"]
    assert set(actual["required_options"]) <= set(expected["required_options"])


@pytest.mark.parametrize("kind", ["tasks", "systems", "recipes", "hardware"])
def test_list_shows_the_released_names(run_command, kind):
    rows = json.loads(run_command("list", kind, "--json"))[kind]
    names = {" ".join(row[column] for column in RELEASED["listed"][kind]["columns"]) for row in rows}
    assert set(RELEASED["listed"][kind]["names"]) - names == set()


@pytest.mark.parametrize("case_name", RELEASED["json_outputs"])
def test_a_json_output_has_its_released_keys(run_command, stored_copy, case_name):
    case = RELEASED["json_outputs"][case_name]
    arguments = case["command"].split()
    output = json.loads(run_command(*arguments, "--json", expected_status=case["exit_status"]))
    assert set(case["keys"]) - list_key_paths(output) == set()


def test_every_released_json_option_has_a_recorded_output():
    command_lines = [case["command"] + " " for case in RELEASED["json_outputs"].values()]
    names = [name for name, command in RELEASED["commands"].items() if "--json" in command["options"]]
    assert [name for name in names if not any(line.startswith(f"{name} ") for line in command_lines)] == []


@pytest.mark.parametrize("group", RELEASED["entry_points"])
def test_the_released_entry_points_exist(group):
    entries = {entry.name: entry for entry in entry_points(group=group)}
    assert set(RELEASED["entry_points"][group]) - entries.keys() == set()
    for name in RELEASED["entry_points"][group]:
        # Not `load()`: the vllm engine imports an optional dependency.
        assert find_spec(entries[name].module) is not None, entries[name].value


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_callable_accepts_its_released_parameters(name):
    expected, function = RELEASED["signatures"][name], resolve_name(name)
    positional_names = list_parameter_names(function, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    keyword_names = positional_names + list_parameter_names(function, inspect.Parameter.KEYWORD_ONLY)
    assert positional_names[: len(expected["positional"])] == expected["positional"]
    assert set(expected["keyword_only"]) - set(keyword_names) == set()


@pytest.mark.parametrize("name", RELEASED["attributes"])
def test_a_class_has_its_released_attributes(name):
    assert set(RELEASED["attributes"][name]) - set(dir(resolve_name(name))) == set()


@pytest.mark.parametrize("contract", [Task, System, Guard], ids=lambda contract: contract.__name__)
def test_a_contract_has_no_new_abstract_method(contract):
    assert contract.__abstractmethods__ <= set(RELEASED["abstract_methods"][contract.__name__])


def test_bad_input_raises_harness_error(tmp_path):
    with pytest.raises(resolve_name("harness.errors:HarnessError")):
        harness.load_run(tmp_path)


def test_a_guard_sees_the_released_attributes_during_training(stored_copy, monkeypatch):
    guard_type = next(
        system_type
        for system_type in entry_points(group="toxicity_harness.systems")["tfidf"].load()
        if issubclass(system_type, Guard)
    )
    observed = {}

    def fit(guard, training, examples):
        observed["recipe"] = guard.recipe
        observed["admitted"] = training.leaks.admit("extra", ["Кот уснул на окне"], str)
        observed["stage"] = training.stage("extra", "key", lambda path: (path / "built.txt").touch())
        observed["expected_stage"] = guard.folder / "extra"

    monkeypatch.setattr(guard_type, "fit", fit)
    monkeypatch.setattr(guard_type, "assess", lambda _, inputs: [Assessment(0.5) for _ in inputs])
    run_directory = harness.train("tfidf", "own.csv", taxonomy="policy.yaml")
    assert isinstance(observed["recipe"], GuardRecipe)
    assert observed["admitted"] == ["Кот уснул на окне"]
    assert observed["stage"] == observed["expected_stage"]
    assert [path.parent.name for path in run_directory.rglob("built.txt")] == ["extra"]
