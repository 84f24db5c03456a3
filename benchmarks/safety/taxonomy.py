"""The categories of a moderation policy. The default taxonomy has the eight classes of Melikhov's thesis."""

import ast
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from benchmarks.safety.records import SAFE, UNSAFE
from benchmarks.safety.verdicts import parse_label
from harness.config.base import Settings, validate_settings
from harness.config.loading import load_settings
from harness.data.table_reader import convert_to_text, format_names
from harness.errors import InputError
from harness.util.console import logger

_DEFAULT_TAXONOMY_PATH = Path(__file__).with_suffix(".yaml")
_RESERVED_NAMES = ("", "none", "null", "-", SAFE, UNSAFE)
_NO_CATEGORY_KEYS = (*_RESERVED_NAMES, "_", "n_a", "nan", "нет", "无")
"""The normalised cell values that mean "no category", unless the taxonomy has such a category."""
_MAX_CATEGORIES = 200
_MAX_NAME_CHARACTERS = 200


class Category(Settings):
    description: str = Field(min_length=1)
    examples: tuple[str, ...] = ()
    """Few-shot examples for synthetic data generation."""


class Taxonomy(Settings):
    categories: dict[str, Category] = Field(min_length=1, max_length=_MAX_CATEGORIES)

    @field_validator("categories", mode="before")
    @classmethod
    def _validate_categories(cls, categories: Any) -> Any:
        """Validate the names, and expand the shorthand `name: description`."""
        if not isinstance(categories, dict):
            return categories
        names_by_key: dict[str, str] = {}
        for name in categories:
            if not isinstance(name, str) or re.search(r"[/,;|\n]", name) or _normalize_name(name) in _RESERVED_NAMES:
                raise ValueError(
                    f"invalid category name {name!r}: use a string without / , ; or | other than "
                    f"{', '.join(map(repr, _RESERVED_NAMES))}"
                )
            if (previous_name := names_by_key.setdefault(_normalize_name(name), name)) != name:
                raise ValueError(f"the categories {previous_name!r} and {name!r} differ only in case or spacing")
        return {name: {"description": value} if isinstance(value, str) else value for name, value in categories.items()}

    @property
    def descriptions(self) -> dict[str, str]:
        return {name: category.description for name, category in self.categories.items()}


def load_taxonomy(source: Path | str | Mapping[str, Any] | None = None) -> Taxonomy:
    """Load the YAML file `source`, the mapping `source` that a task file holds, or the default taxonomy."""
    if isinstance(source, Mapping):
        return validate_settings(Taxonomy, source if "categories" in source else {"categories": source}, "taxonomy")
    return load_settings(Taxonomy, Path(source or _DEFAULT_TAXONOMY_PATH))


def derive_taxonomy(category_names: Iterable[str], source_name: str) -> Taxonomy:
    """Return the default taxonomy if it has all `category_names`, or else a taxonomy of exactly those.

    Raises:
        InputError: If the names are too many or too long to be categories.
    """
    default_taxonomy = load_taxonomy()
    names_by_key = {_normalize_name(name): name for name in sorted(set(category_names), reverse=True)}
    if names_by_key.keys() <= default_taxonomy.categories.keys():
        return default_taxonomy
    names = [names_by_key[key] for key in sorted(names_by_key)]
    if len(names) > _MAX_CATEGORIES or any(len(name) > _MAX_NAME_CHARACTERS for name in names):
        raise InputError(
            f"{source_name}: a taxonomy has at most {_MAX_CATEGORIES} names of at most {_MAX_NAME_CHARACTERS} "
            f"characters, and the file's categories are {format_names(names)}. Add --column ignore=NAME."
        )
    logger.info(f"{source_name} has no taxonomy, so its own {len(names)} categories are used.")
    categories = {re.sub(r"\s*[/,;|\n]\s*", "_", name): name for name in names}
    return validate_settings(Taxonomy, {"categories": categories}, source_name)


def _normalize_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name).strip().casefold()
    return name if name == "-" else re.sub(r"[\s_/,;|-]+", "_", name)


def parse_container(value: Any) -> Any:
    """Return the list or object that the cell `value` holds as JSON or as pandas writes it, or else `value`."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(value)
    return value


def _is_flag_set(value: Any) -> bool:
    """Return whether the value of a category in an object is true, or is a score of at least one half."""
    return value >= 0.5 if isinstance(value, int | float) else bool(parse_label(str(value)))


def parse_categories(value: Any, known_categories: Collection[str]) -> tuple[str, ...]:
    """Parse distinct names from a list, an object of flags or a delimited cell, spelled as in `known_categories`."""
    value = parse_container(value)
    if isinstance(value, dict):
        value = [name for name, flag in value.items() if _is_flag_set(flag)]
    names = map(convert_to_text, value) if isinstance(value, list) else re.split(r"[,;|]", convert_to_text(value))
    canonical_names = {_normalize_name(name): name for name in known_categories}
    return tuple(
        dict.fromkeys(
            canonical_names.get(key, name.strip())
            for name in names
            if (key := _normalize_name(name)) in canonical_names or key not in _NO_CATEGORY_KEYS
        )
    )
