"""The source files that can change a result, grouped into named components, and their normalised content."""

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml

SCORING_COMPONENT = "scoring"
"""An edit to this component repeats prediction and scoring, and keeps the trained system."""
PROMPTS_COMPONENT = "prompts"

Components = dict[str, dict[str, Path]]
"""Maps the name of each component to its files, keyed by a path that is independent of the install location."""

_Rules = Mapping[str, str | None]
"""Maps a file or directory in a package to its component, or to None if it is excluded. The longest path applies."""

_HARNESS_DIRECTORY = Path(__file__).parents[1]
_HARNESS_RULES: _Rules = {
    # A new module is in "core" until it is listed, so an omission costs a retraining and never a stale result.
    "": "core",
    "config": "config",
    "data": "data",
    "engines": "engines",
    "models": "models",
    "pipeline": "pipeline",
    "training": "training",
    "metrics": SCORING_COMPONENT,
    "pipeline/comparison.py": SCORING_COMPONENT,
    "pipeline/prediction.py": SCORING_COMPONENT,
    "pipeline/run_plan.py": SCORING_COMPONENT,
    "pipeline/run_results.py": SCORING_COMPONENT,
    "pipeline/runner.py": SCORING_COMPONENT,
    "pipeline/scoring.py": SCORING_COMPONENT,
    "store/result.py": SCORING_COMPONENT,
    # Commands and their output.
    "__init__.py": None,
    "cli": None,
    "combiner.py": None,
    "config/assignments.py": None,
    "config/sweep.py": None,
    "data/table_writer.py": None,
    "errors.py": None,
    "pipeline/data_export.py": None,
    "pipeline/dry_run.py": None,
    "pipeline/ensemble_members.py": None,
    "pipeline/ensembling.py": None,
    "pipeline/function_evaluation.py": None,
    "pipeline/latency.py": None,
    "pipeline/management": None,
    "pipeline/overlap.py": None,
    "pipeline/prediction_rows.py": None,
    "pipeline/seed_groups.py": None,
    "pipeline/sharing": None,
    "pipeline/sweeps.py": None,
    "reporting": None,
    "store/method.py": None,
    "store/overwrite.py": None,
    "store/run_start.py": None,
    "util/console.py": None,
    # These only select the recipe and the hardware, whose values are in the identity.
    "config/hardware_presets": None,
    "pipeline/recipe_selection.py": None,
    "training/memory_estimate.py": None,
    "training/shapes.yaml": None,
}
# The settings of the run's recipe are in the identity, and the other recipes cannot affect the run.
_PLUGIN_RULES: _Rules = {"cli": None, "cli.py": None, "commands.py": None, "recipes": None, "sweeps": None}
_COMMAND_ONLY_PATHS = {
    "benchmarks.safety": ("ensembling.py", "synth", "threshold_sweep.py"),
    "benchmarks.toxicn": ("ensembling.py", "entry.py", "submission.py"),
}
_UNHASHED_PACKAGES = sys.stdlib_module_names | {"harness", "pydantic", "sklearn", "torch", "transformers"}
"""Base classes from these add no component: harness has explicit rules, and the others are libraries."""
_SOURCE_SUFFIXES = (".py", ".txt", ".jinja", ".yaml")
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def find_components(primary_class: type, *other_classes: type) -> Components:
    """Return the components of harness, and of the packages that define the given classes and their bases.

    Each package is a component named after it, without its `recipes/`, `sweeps/`, `commands.py` and `cli`. The
    `prompts/` beside `primary_class`, normally the system, are a separate component. In any other package, `scoring/`
    belongs to the scoring component; a system's own scoring code may be its training reward, so it is not split off.
    """
    components: Components = {}
    _add_files(components, "harness", _HARNESS_DIRECTORY, _HARNESS_RULES)
    _, primary_root = _locate_package(primary_class)
    packages = dict(
        _locate_package(base)
        for defined_class in (primary_class, *other_classes)
        for base in defined_class.__mro__
        if base.__module__.partition(".")[0] not in _UNHASHED_PACKAGES
    )
    for package, root in packages.items():
        rules = {"": package, **_PLUGIN_RULES, **dict.fromkeys(_COMMAND_ONLY_PATHS.get(package, ()))}
        if root == primary_root:
            _add_files(components, package, root, rules | {"prompts": None})
        elif not any(parent in packages.values() for parent in root.parents):
            _add_files(components, package, root, rules | {"scoring": SCORING_COMPONENT})
    prompts_directory = Path(inspect.getfile(primary_class)).parent / "prompts"
    _add_files(components, "prompts", prompts_directory, {"": PROMPTS_COMPONENT})
    return components


def _locate_package(defined_class: type) -> tuple[str, Path]:
    """Return the name and directory of the class's package, or the name and file of a module outside any package."""
    path, module = Path(inspect.getfile(defined_class)), defined_class.__module__
    if not (path.parent / "__init__.py").exists():
        return module, path
    return (module if path.name == "__init__.py" else module.rpartition(".")[0] or module), path.parent


def _add_files(components: Components, package: str, root: Path, rules: _Rules) -> None:
    for path in [root] if root.is_file() else root.rglob("[!.]*"):
        if path.suffix in _SOURCE_SUFFIXES and path.is_file():
            parts = path.relative_to(root).parts
            if component := next(rules[prefix] for prefix in _generate_prefixes(parts) if prefix in rules):
                components.setdefault(component, {})["/".join((package, *parts))] = path


def _generate_prefixes(parts: Sequence[str]) -> Iterator[str]:
    return ("/".join(parts[:length]) for length in range(len(parts), -1, -1))


@lru_cache(maxsize=1024)
def normalize_source(content: bytes, suffix: str) -> bytes:
    """Return Python or YAML `content` without comments, docstrings and formatting. Other content is unchanged."""
    try:
        if suffix == ".py":
            tokens: list[str] = []
            _serialize_node(ast.parse(content), tokens)
            return " ".join(tokens).encode()
        if suffix == ".yaml":
            return ascii(yaml.load(content, _YAML_LOADER)).encode()
    except (SyntaxError, ValueError, yaml.YAMLError):
        pass  # A package may hold a template, or a module that it never imports.
    return content


def _serialize_node(node: Any, tokens: list[str]) -> None:
    """Append the tokens of a syntax tree. Unlike in `ast.dump`, empty fields are omitted: Python versions add them."""
    if isinstance(node, ast.Constant):
        tokens.append(ascii(node.value))
    elif isinstance(node, ast.AST):
        tokens.append(f"{type(node).__name__}(")
        for name in node._fields:
            value = getattr(node, name, None)
            if name == "body" and isinstance(value, list):
                value = [statement for statement in value if not _is_inert(statement)]
            # The parent node implies `ctx`.
            if value is not None and value != [] and name != "ctx":
                tokens.append(name)
                _serialize_node(value, tokens)
        tokens.append(")")
    elif isinstance(node, list):
        tokens.append("[")
        for child in node:
            _serialize_node(child, tokens)
        tokens.append("]")
    else:
        tokens.append(ascii(node))


def _is_inert(statement: ast.AST) -> bool:
    """Return whether `statement` is a docstring (of an attribute too), `...` or `pass`."""
    is_literal = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_literal or isinstance(statement, ast.Pass)
