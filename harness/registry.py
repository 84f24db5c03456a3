"""Typed lookup of tasks and systems by entry-point name."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.errors import InputError, format_unknown_name
from harness.util.entry_points import FILE_TASK, get_entry_points, load_entry_point

if TYPE_CHECKING:
    from harness.data.sources import DataDirectory
    from harness.file_tasks.task import FileTask
    from harness.system import System
    from harness.task import Task

_PREVIEW_ROWS = 50
_SOURCE_OPTIONS = ("column", "unsafe_label", "label_threshold", "skip_label", "constant_label")


def get_task_class(name: str) -> "type[Task[Any]]":
    """Return the class of a stored result's `task_type` or task name. Reads no data, so a path is a safety task."""
    is_file = name not in get_entry_points("task") and bool(Path(name).suffix)
    target = load_entry_point("task", FILE_TASK if is_file else name)
    task_class: type[Task[Any]] = _derive_registered_class(name) if isinstance(target, Path) else target
    return task_class


def _derive_registered_class(name: str) -> "type[Task[Any]]":
    """Return the class of a registered task file, whose columns and labels no option may redefine."""
    base = _find_file_task_class(name, {})
    option_names = tuple(option for option in base.option_names if option not in _SOURCE_OPTIONS)
    return type(base.__name__, (base,), {"option_names": option_names, "__module__": base.__module__})


def resolve_task_class(
    name: str | Path, options: Mapping[str, Any] | None = None, data: "DataDirectory | None" = None
) -> "type[Task[Any]]":
    """Return the class of the task that a user named. The content of a table or a task file decides its family.

    Args:
        name: An entry-point name, or the path of a table or of a task file.
        options: The task options, of which `column` and `encoding` affect how a table is read.
        data: The directory of a task file's downloads. By default, HARNESS_DATA_DIR or the user's cache.

    Raises:
        InputError: If `name` is unknown, or its file cannot be read.
    """
    if str(name) in get_entry_points("task") or not Path(name).suffix:
        return get_task_class(str(name))
    return _find_file_task_class(str(name), options or {}, data)


def _find_file_task_class(
    name: str, options: Mapping[str, Any], data: "DataDirectory | None" = None
) -> "type[Task[Any]]":
    """Return the file task that a task file's `family` names, or the first that recognises the start of the data."""
    from harness.data.sources import DataDirectory
    from harness.file_tasks.definition import TaskFiles

    files = TaskFiles(name)
    task_classes: dict[str, type[FileTask[Any]]] = {
        task_type: load_entry_point("task", task_type) for task_type in list_file_task_types()
    }
    if family := files.definition.family:
        classes_by_family = {task_class.family: task_class for task_class in task_classes.values()}
        if family not in classes_by_family:
            raise InputError(f"{name}: {format_unknown_name('family', family, classes_by_family)}")
        return classes_by_family[family]
    mapping = files.get_mapping(options.get("column"))
    expected_columns = [column for task_class in task_classes.values() for column in task_class.expected_columns]
    # A test source may be unlabelled, so it is the last choice.
    split = min(files.definition.sources, key=lambda source_split: source_split == "test")
    table = files.read_source(
        split, data or DataDirectory(), (*expected_columns, *mapping.names), options.get("encoding"), _PREVIEW_ROWS
    )
    matches = (task_class for task_class in task_classes.values() if task_class.recognizes_table(table, mapping))
    return next(matches, task_classes[FILE_TASK])


def list_file_task_types() -> list[str]:
    """Return the entry-point names of the tasks that read a user's file."""
    return [name for name in get_entry_points("task") if name == FILE_TASK or name.endswith(f"_{FILE_TASK}")]


def open_task(name: str | Path, data: "DataDirectory", options: Mapping[str, object]) -> "Task[Any]":
    """Instantiate the task `name` with the `options` that are set, as JSON values, over those of its task file."""
    from harness.file_tasks.definition import TaskFiles, find_task_file

    name = str(name)
    json_options = json.loads(json.dumps(dict(options), default=_convert_to_json))
    json_options = {key: value for key, value in json_options.items() if value not in (None, [], {})}
    if name in list_file_task_types():
        raise InputError(f"'{name}' is a type of task. Specify the path of your table or task file instead.")
    file_options = TaskFiles(name).get_options() if find_task_file(name) else {}
    return resolve_task_class(name, json_options, data)(name, data, file_options | json_options)


def _convert_to_json(value: object) -> object:
    return sorted(value, key=str) if isinstance(value, set | frozenset) else str(value)


def get_system_classes(name: str) -> "tuple[type[System[Any, Any]], ...]":
    """Return the classes of the system `name`. Its entry point is a class, or a tuple with one per task family."""
    target = load_entry_point("system", name)
    return target if isinstance(target, tuple) else (target,)


def get_system_class(name: str, family: str) -> "type[System[Any, Any]]":
    """Return the class of the system `name` for the task family `family`."""
    system_classes = get_system_classes(name)
    for system_class in system_classes:
        if system_class.family == family:
            return system_class
    supported_families = " and ".join(system_class.family for system_class in system_classes)
    raise InputError(f"{name} runs on {supported_families} tasks, not on {family} tasks.")
