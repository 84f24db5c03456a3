"""harness list"""

from enum import StrEnum
from typing import Annotated

import typer

from harness.cli import options
from harness.registry import get_system_classes, get_task_class, list_file_task_types
from harness.util.entry_points import get_entry_points


class Category(StrEnum):
    TASKS = "tasks"
    SYSTEMS = "systems"
    RECIPES = "recipes"
    SWEEPS = "sweeps"
    HARDWARE = "hardware"


def _build_rows(category: Category) -> list[dict[str, str]]:
    from harness.config.hardware import PRESET_DIRECTORY, load_hardware
    from harness.config.loading import list_settings_names
    from harness.config.sweep import SWEEPS_DIRECTORY, load_sweep
    from harness.file_tasks.definition import TaskFiles, find_task_file
    from harness.pipeline.recipe_selection import load_recipe

    if category is Category.HARDWARE:
        return [
            {"hardware": name, "description": load_hardware(name).description}
            for name in list_settings_names(PRESET_DIRECTORY)
        ]
    if category is Category.TASKS:
        return [
            {
                "task": "PATH" if name in list_file_task_types() else name,
                "family": get_task_class(name).family,
                "description": (
                    TaskFiles(name).definition if find_task_file(name) else get_task_class(name)
                ).description,
            }
            for name in get_entry_points("task")
        ]
    classes_by_system = {name: get_system_classes(name) for name in get_entry_points("system")}
    if category is Category.SYSTEMS:
        return [
            {
                "system": name,
                "family": system_class.family,
                "description": (system_class.__doc__ or "").strip().partition("\n")[0],
            }
            for name, system_classes in classes_by_system.items()
            for system_class in system_classes
        ]
    if category is Category.SWEEPS:
        return [
            {"system": name, "sweep": sweep, "description": load_sweep(directory, sweep).description}
            for name, system_classes in classes_by_system.items()
            for directory in [system_classes[0].get_package_directory() / SWEEPS_DIRECTORY]
            for sweep in list_settings_names(directory)
        ]
    return [
        {"system": name, "recipe": recipe, "description": load_recipe(system_classes[0], recipe, {}).description}
        for name, system_classes in classes_by_system.items()
        for recipe in list_settings_names(system_classes[0].get_package_directory() / "recipes")
    ]


def list_names(category: Annotated[Category | None, typer.Argument()] = None, as_json: options.Json = False) -> None:
    """List the tasks, systems, recipes, sweeps and hardware files."""
    from harness.util.console import print_table

    rows_by_category = {member.value: _build_rows(member) for member in ([category] if category else Category)}
    if as_json:
        return options.print_json(rows_by_category)
    for rows in filter(None, rows_by_category.values()):
        print_table(list(rows[0]), [list(row.values()) for row in rows], numeric=False)
    return None
