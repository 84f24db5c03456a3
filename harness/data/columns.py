"""The mapping from roles to the columns of a user's table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.data.table_reader import Table, format_names, normalize_column_name
from harness.errors import InputError, format_unknown_name

ROLES = (
    *("id", "text", "user", "assistant", "system", "messages"),
    *("label", "category", "split", "cluster", "source", "attack", "ignore"),
)
_REPEATABLE_ROLES = ("label", "ignore")


def convert_to_list(value: Any) -> list[Any]:
    """Return the values of a repeatable option, which may be given as None, one value or a list."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class ColumnMapping:
    """The columns that the user assigned to roles. Any other role goes to the column that has one of its usual names.

    Args:
        columns_by_role: The normalised column names, by role. `user` is stored as `text`, which is the same role.
    """

    columns_by_role: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @classmethod
    def parse(cls, value: Any) -> "ColumnMapping":
        """Parse the `column` option: None, `ROLE=NAME`, a list of those, or a mapping from role to names.

        Raises:
            InputError: If an assignment is malformed, a role is unknown, or a role that takes one column has several.
        """
        if isinstance(value, Mapping):
            value = [f"{role}={name}" for role, names in value.items() for name in convert_to_list(names) or [""]]
        columns_by_role: dict[str, tuple[str, ...]] = {}
        for assignment in convert_to_list(value):
            role, _, name = map(normalize_column_name, str(assignment).partition("="))
            if not name:
                raise InputError(f"--column {assignment}: expected ROLE=NAME. Roles: {', '.join(ROLES)}.")
            if role not in ROLES:
                raise InputError(f"--column {assignment}: {format_unknown_name('role', role, ROLES)}")
            role = "text" if role == "user" else role
            columns = columns_by_role[role] = tuple(dict.fromkeys((*columns_by_role.get(role, ()), name)))
            if len(columns) > 1 and role not in _REPEATABLE_ROLES:
                raise InputError(f"--column {assignment}: '{columns[0]}' is already the {role} column. Keep one.")
        return cls(columns_by_role)

    def merge(self, other: "ColumnMapping") -> "ColumnMapping":
        """Return this mapping with the roles that `other` assigns replaced."""
        return ColumnMapping({**self.columns_by_role, **other.columns_by_role})

    @property
    def names(self) -> tuple[str, ...]:
        """All assigned column names."""
        return tuple(column for columns in self.columns_by_role.values() for column in columns)

    def get_columns(self, table: Table, role: str) -> tuple[str, ...]:
        """Return the columns assigned to `role`. Raise `InputError` if `table` lacks one."""
        columns = self.columns_by_role.get(role, ())
        for column in columns:
            if column not in table.columns:
                raise InputError(
                    f"{table.name}: --column {role}={column} names no column. Columns: {format_names(table.columns)}."
                )
        return columns

    def list_unassigned(self, table: Table, names: Collection[str]) -> list[str]:
        """Return the columns of `table` that are in `names` and are not assigned to a role."""
        candidates = set(names).difference(self.names)
        return [column for column in table.columns if column in candidates]

    def find_column(self, table: Table, role: str, *usual_names: Collection[str]) -> str | None:
        """Return the column of `role`: the assigned one, or else the one in the first of `usual_names` that has any.

        Raises:
            InputError: If the assigned column is missing, or several columns have a usual name.
        """
        if columns := self.get_columns(table, role):
            return columns[0]
        for names in usual_names:
            if column := table.find_column(self.list_unassigned(table, names), role, f"Add --column {role}=NAME."):
                return column
        return None
