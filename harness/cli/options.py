"""Options and helpers that several commands share."""

import inspect
import json
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from harness.errors import InputError
from harness.registry import resolve_task_class

Values = dict[str, Any]
"""The options of one group that the user set, as keyword arguments for the Python API."""
_Command = Callable[..., None]

_TASK_HELP = "A task's name, a task file, or your own dataset."

System = Annotated[str, Option("--system", help="See `harness list systems`.")]
Task = Annotated[str, Option("--task", help=_TASK_HELP)]
OptionalTask = Annotated[str | None, Option("--task", help=_TASK_HELP)]
Split = Annotated[str | None, Option("--split", help="By default, the task's first test split.")]
Column = Annotated[
    list[str] | None, Option("--column", metavar="ROLE=NAME", help="The column for a role, such as text or label.")
]
Encoding = Annotated[str | None, Option("--encoding", help="The encoding of your text files. By default, UTF-8.")]
Judge = Annotated[str | None, Option("--judge", help="What a guard judges in a dialogue: all, prompt or response.")]
Recipe = Annotated[str | None, Option("--recipe", help="A name or a YAML file. By default, the largest that fits.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override one key of the recipe.")]
Seed = Annotated[int | None, Option("--seed", min=0, max=2**32 - 1, help="By default, 0.")]
Seeds = Annotated[
    list[int] | None,
    Option("--seed", metavar="N", min=0, max=2**32 - 1, help="By default, 0. Repeat it for several runs."),
]
Folds = Annotated[int | None, Option("--folds", metavar="K", help="Cross-validate over train plus dev, in K folds.")]
Limit = Annotated[int | None, Option("--limit", help="Score only the first N examples.")]
TrainLimit = Annotated[int | None, Option("--train-limit", help="Train on a seeded sample of this size.")]
TrainOn = Annotated[str | None, Option("--train-on", help="Train on another task's data.")]
Refit = Annotated[bool, Option("--refit", help="Train on train plus dev, for a final entry.")]
Hardware = Annotated[str | None, Option("--hardware", help="A name or a YAML file. By default, one device.")]
DryRun = Annotated[bool, Option("--dry-run", help="Estimate the cost of training without loading a model.")]
DataDir = Annotated[Path | None, Option("--data-dir", help="By default, HARNESS_DATA_DIR or the user's cache.")]
RunsDir = Annotated[Path | None, Option("--runs-dir", help="By default, HARNESS_RUNS_DIR or ./runs.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
OptionalOutput = Annotated[Path | None, Option("-o", "--output", help="The file to write.")]

_TASK_OPTIONS = {
    "protocol": Annotated[str | None, Option("--protocol", help="How spans match softly: state or ccl.")],
    "taxonomy": Annotated[Path | None, Option("--taxonomy", help="A YAML file of categories, for your own file.")],
    "attacks": Annotated[str | None, Option("--attacks", help="Attacks on your test set: 'all', or NAME,NAME,...")],
    "column": Column,
    "unsafe_label": Annotated[
        list[str] | None, Option("--unsafe-label", metavar="VALUE", help="A label value that means unsafe.")
    ],
    "label_threshold": Annotated[
        float | None, Option("--label-threshold", help="A numeric label is unsafe at this value or above.")
    ],
    "groups": Annotated[str | None, Option("--groups", help="The target groups of your quadruples: NAME,NAME,...")],
    "encoding": Encoding,
    "judge": Judge,
    "task_assignments": Annotated[
        list[str] | None, Option("--task-option", metavar="KEY=VALUE", help="Set an option that the task declares.")
    ],
}
_PREDICTION_FILE_OPTIONS = {
    "field": Annotated[str | None, Option("--field", help="The field or dotted path that holds the prediction.")],
    "id_field": Annotated[
        str | None, Option("--id-field", help="The field or dotted path that holds the id; 'none' joins by position.")
    ],
    "probability_field": Annotated[str | None, Option("--probability-field", help="The field that holds P(unsafe).")],
    "unsafe_verdict": Annotated[
        list[str] | None, Option("--unsafe-verdict", metavar="VALUE", help="A verdict that means unsafe.")
    ],
}


def _expand_parameter(
    command: _Command, name: str, annotations: Mapping[str, Any], collect: Callable[[Values, Values], Values]
) -> _Command:
    """Replace the parameter `name` of `command` with one option per item of `annotations`.

    `collect` receives the options that are set and the command's other arguments, and returns the value of `name`.
    """

    @wraps(command)
    def invoke_command(**arguments: Any) -> None:
        values = {key: value for key in annotations if (value := arguments.pop(key)) is not None}
        command(**arguments, **{name: collect(values, arguments)})

    keyword_only = inspect.Parameter.KEYWORD_ONLY
    parameters = [parameter.replace(kind=keyword_only) for parameter in inspect.signature(command).parameters.values()]
    index = [parameter.name for parameter in parameters].index(name)
    parameters[index : index + 1] = [
        inspect.Parameter(key, keyword_only, default=None, annotation=annotation)
        for key, annotation in annotations.items()
    ]
    invoke_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return invoke_command


def add_task_options(*excluded_names: str) -> Callable[[_Command], _Command]:
    """Return a decorator that adds the dataset and task options, except `excluded_names`, to a command.

    The command declares the parameters `task` and `task_options: Values`, and receives the options in the latter.
    """
    annotations = {name: annotation for name, annotation in _TASK_OPTIONS.items() if name not in excluded_names}

    def collect(values: Values, arguments: Values) -> Values:
        assignments = values.pop("task_assignments", None)
        return merge_task_options(arguments["task"], assignments, arguments.get("train_on"), **values)

    return lambda command: _expand_parameter(command, "task_options", annotations, collect)


def add_prediction_file_options(*excluded_names: str) -> Callable[[_Command], _Command]:
    """Return a decorator that adds the options for a prediction file, except `excluded_names`, to a command.

    The command declares the parameter `file_options: Values`, and receives the options in it.
    """
    annotations = {name: value for name, value in _PREDICTION_FILE_OPTIONS.items() if name not in excluded_names}
    return lambda command: _expand_parameter(command, "file_options", annotations, lambda values, _: values)


def _split_assignment(flag: str, assignment: str) -> tuple[str, str]:
    key, separator, value = assignment.partition("=")
    if not separator:
        raise InputError(f"{flag} {assignment}: expected KEY=VALUE.")
    return key.strip(), value


def _parse_assignments(flag: str, assignments: list[str] | None, yaml_template: str) -> dict[str, Any]:
    from harness.util.files import parse_yaml

    values = {}
    for assignment in assignments or ():
        key, value = _split_assignment(flag, assignment)
        if key in values:
            raise InputError(f"{flag} {key} is given twice. Remove one.")
        values[key] = parse_yaml(yaml_template.format(value), f"{flag} {key}")
    return values


def parse_overrides(assignments: list[str] | None) -> dict[str, Any]:
    """Parse the `--set` assignments, whose values are YAML."""
    return _parse_assignments("--set", assignments, "{}")


def parse_grid(assignments: list[str] | None) -> dict[str, list[Any]]:
    """Parse the `--grid` assignments, whose values are the items of a YAML flow sequence."""
    return _parse_assignments("--grid", assignments, "[{}]")


def merge_task_options(
    task: str | None, assignments: list[str] | None, train_on: str | None = None, **flag_values: object
) -> dict[str, Any]:
    """Merge the `--task-option` assignments with the values of dedicated flags, such as `--protocol`.

    Args:
        task: The name or path of the task, if the command received one.
        assignments: The KEY=VALUE strings. The values remain strings.
        train_on: The task to train on, if it is another. Its options are accepted too.
        **flag_values: The values of the dedicated flags, by option name. None means unset.

    Returns:
        The options that are set, by name.

    Raises:
        InputError: If an assignment is malformed, sets an option twice or names an option that the task does not
            accept, or if there are assignments and `task` is None.
    """
    task_options = {key: value for key, value in flag_values.items() if value is not None}
    assigned_keys = []
    for assignment in assignments or ():
        key, value = _split_assignment("--task-option", assignment)
        if key in task_options:
            raise InputError(f"task option '{key}' is set twice, to '{task_options[key]}' and '{value}'. Remove one.")
        task_options[key] = value
        assigned_keys.append(key)
    if assigned_keys:
        if task is None:
            raise InputError(f"--task-option {assigned_keys[0]} requires a task. Specify the task that it applies to.")
        # The options become keyword arguments, so an unchecked key such as `seed` would set another parameter.
        accepted_keys = resolve_task_class(train_on, task_options).option_names if train_on else ()
        resolve_task_class(task, task_options).check_option_names(
            task, [key for key in assigned_keys if key not in accepted_keys]
        )
    return task_options


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, allow_nan=False))
