"""Sweeps: named variants of a recipe, and a grid of values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from harness.config.assignments import flatten_settings, format_assignment, format_assignments
from harness.config.base import Settings
from harness.config.loading import find_settings_file, load_settings
from harness.errors import InputError

SWEEPS_DIRECTORY = "sweeps"
"""The directory of a system's shipped sweep files, beside `recipes/`."""
MAX_CELL_COUNT = 1000


@dataclass(frozen=True)
class Cell:
    """One combination of settings.

    Attributes:
        label: The name of the variant, followed by the values from the grid.
        overrides: The values that replace the recipe's, by dotted key.
    """

    label: str
    overrides: dict[str, Any]


class Sweep(Settings):
    """The content of a sweep file. Each of `variants` is combined with each point of `grid`."""

    description: str = ""
    variants: dict[str, dict[str, Any] | None] = Field(default_factory=dict)
    grid: dict[str, list[Any]] = Field(default_factory=dict)

    @field_validator("variants", mode="before")
    @classmethod
    def _check_variant_names(cls, variants: Any) -> Any:
        for number, name in enumerate(variants if isinstance(variants, dict) else (), 1):
            if not isinstance(name, str):
                raise ValueError(f"YAML reads the name of variant {number} as the value {name}. Put the name in quotes")
        return variants

    @field_validator("grid")
    @classmethod
    def _check_grid_values(cls, grid: dict[str, list[Any]]) -> dict[str, list[Any]]:
        for key, values in grid.items():
            if not 0 < len(values) <= MAX_CELL_COUNT:
                raise ValueError(f"{key} has {len(values):,} values, and needs 1 to {MAX_CELL_COUNT:,}")
            for index, value in enumerate(values):
                if value in values[:index]:
                    raise ValueError(f"{format_assignment(key, value)} is given twice")
        return grid

    def list_cells(self, shared_overrides: Mapping[str, Any]) -> list[Cell]:
        """Return the cells. Each has the `shared_overrides` that its variant does not replace.

        Raises:
            InputError: If there are no cells or too many, if the grid and a variant set the same key, or if every
                cell replaces one of `shared_overrides`.
        """
        if not self.variants and not self.grid:
            raise InputError("a sweep needs --grid KEY=V1,V2 or --variants with at least one variant or grid key.")
        variants = self.variants or {"": None}
        if (cell_count := len(variants) * math.prod(map(len, self.grid.values()))) > MAX_CELL_COUNT:
            raise InputError(f"the sweep has {cell_count:,} cells, over the limit of {MAX_CELL_COUNT:,}.")
        shared_values, cells = flatten_settings(shared_overrides), []
        unused_keys = set(shared_values)
        for (name, variant), values in product(variants.items(), product(*self.grid.values())):
            variant_values, point = flatten_settings(variant or {}), dict(zip(self.grid, values, strict=True))
            if conflicting_key := next((key for key in point if _is_replaced(key, variant_values)), None):
                raise InputError(f"the variant '{name}' and the grid both set {conflicting_key}. Remove one.")
            cell_values = variant_values | flatten_settings(point)
            kept_values = {key: value for key, value in shared_values.items() if not _is_replaced(key, cell_values)}
            unused_keys -= kept_values.keys()
            cells.append(Cell(" ".join([name, *format_assignments(point)]).strip(), kept_values | cell_values))
        if unused_keys:
            raise InputError(f"--set {min(unused_keys)} has no effect: every cell of the sweep replaces it.")
        return cells


def _is_replaced(key: str, values: Mapping[str, Any]) -> bool:
    """Return whether `values` sets `key`, or a section that contains it."""
    return any(f"{key}.".startswith(f"{other_key}.") for other_key in values)


def load_sweep(directory: Path, name: str) -> Sweep:
    """Load the YAML file `name`, or the shipped sweep of that name in `directory`."""
    return load_settings(Sweep, find_settings_file(directory, name, "sweep"), presets=directory)
