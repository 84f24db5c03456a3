"""How a row describes its method."""

from collections.abc import Sequence

from harness.cache.fingerprints import compute_digest
from harness.config.assignments import flatten_settings, format_assignment
from harness.records import Mark
from harness.store.method import format_task_options, list_operational_keys
from harness.store.result import Result

_DIGEST_LENGTH = 6


def list_models(result: Result) -> list[str]:
    """Return the backbone model of `result`: the recipe's `model`, or else that of each section that predicts."""
    settings = flatten_settings(result.settings)
    if model := settings.get("engine.server.model") or settings.get("model"):
        return [str(model)]
    # A section with its own engine, such as a teacher, only produces training data.
    sections = [value for value in result.settings.values() if isinstance(value, dict) and "engine" not in value]
    return list(dict.fromkeys(str(section["model"]) for section in sections if section.get("model")))


def _format_recipe(result: Result, shared_options: set[str]) -> str:
    """Return the recipe's name, its overrides as `--set` reads them, and the other qualifiers of the run."""
    omitted_keys = {"model", *list_operational_keys(result.settings)}
    qualifiers = [
        format_assignment(key, value)
        for key, value in result.overrides.items()
        if not flatten_settings({key: value}).keys() <= omitted_keys
    ]
    if result.folds:
        qualifiers.append(f"{result.folds} folds")
    if result.trained_on != result.task:
        qualifiers.append(f"trained on {result.trained_on}")
    if Mark.REFIT in result.marks:
        qualifiers.append(Mark.REFIT)
    qualifiers += [option for option in format_task_options(result) if option not in shared_options]
    return ", ".join([result.recipe, *qualifiers])


def format_recipes(results: Sequence[Result]) -> list[str]:
    """Return the recipe column for `results`, which are the distinct methods of one ranking.

    A label has the overrides, and the task options in which the results differ. Rows that would still look the same
    get the digest of their schema, if that differs.
    """
    options_by_result = [set(format_task_options(result)) for result in results]
    shared_options = set.intersection(*options_by_result) if results else set()
    labels = [_format_recipe(result, shared_options) for result in results]
    indices_by_appearance: dict[tuple[object, ...], list[int]] = {}
    for index, result in enumerate(results):
        appearance = (result.system, labels[index], *list_models(result), *result.marks.items())
        indices_by_appearance.setdefault(appearance, []).append(index)
    for indices in indices_by_appearance.values():
        schema_digests = [compute_digest(results[index].task_schema) for index in indices]
        if len(set(schema_digests)) > 1 and all(results[index].task_schema for index in indices):
            for index, schema_digest in zip(indices, schema_digests, strict=True):
                labels[index] += f", taxonomy {schema_digest[:_DIGEST_LENGTH]}"
    return labels
