"""The trained system in a run directory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from harness.cache.stages import MANIFEST_FILE, is_intact
from harness.config.recipe import Recipe, override_recipe
from harness.data.leakage import TrigramSets, find_near_duplicates
from harness.errors import InputError
from harness.models.hub import compute_weights_digest
from harness.registry import get_system_class, get_task_class
from harness.store.result import (
    FOLDS_DIRECTORY,
    RESPONSE_CACHE_FILE,
    RUN_METADATA_FILE,
    SYSTEM_DIRECTORY,
    Provenance,
    read_stored_model,
)
from harness.system import System
from harness.task import Task
from harness.util.files import read_json, write_atomically

METADATA_FILE = "trained.json"
TRAINING_TRIGRAMS_FILE = "seen.npz"


class SystemMetadata(Provenance):
    """The inputs and the report of a training."""

    task_schema: dict[str, Any]
    removed: dict[str, int] = Field(default_factory=dict)
    """The number of texts that the leakage filter removed, by source."""
    report: dict[str, Any] = Field(default_factory=dict)
    components: dict[str, str] = Field(default_factory=dict)
    """The digest of each named input of the training identity. Version 0.1.0 stored none."""
    task_type: str | None = None
    """The entry-point name of the class of the task `trained_on`. Version 0.1.0 stored none."""
    is_export: bool = False
    """Whether `harness export` wrote the system. An export is not a run."""
    missing_files: list[str] = Field(default_factory=list)
    """In an export, the omitted files without which the system cannot predict."""

    @property
    def task_class(self) -> type[Task[Any]]:
        """The class of the task `trained_on`. It needs no data."""
        return get_task_class(self.task_type or self.trained_on)


@dataclass(frozen=True)
class TrainedSystem:
    """The files of a trained system, and the metadata with which one run uses them."""

    directory: Path
    metadata: SystemMetadata

    @classmethod
    def verify_files(cls, run: Path) -> "TrainedSystem":
        """Verify the files of the system in the directory `run`, without checking that it can predict here."""
        directory = run / SYSTEM_DIRECTORY
        if (run / FOLDS_DIRECTORY).is_dir() and not directory.exists():
            raise InputError(
                f"{run} is a cross-validation, with one system per fold. Train one on all the data with "
                f"`harness train`, or pass {run / FOLDS_DIRECTORY / '1'}."
            )
        if not (directory / METADATA_FILE).exists():
            raise InputError(
                f"{run} holds no trained system. Pass a directory created by `harness run` or `harness train`."
            )
        read_stored_model(SystemMetadata, directory / METADATA_FILE)  # A newer format is not reported as damage.
        if not is_intact(directory) or not (run / RUN_METADATA_FILE).exists():
            raise InputError(f"{run} is damaged: a file is missing or modified. Repeat the command that created it.")
        return cls(directory, read_stored_model(SystemMetadata, run / RUN_METADATA_FILE))

    @classmethod
    def open(cls, run: Path | str, overrides: Mapping[str, Any] | None = None) -> "TrainedSystem":
        """Verify and open the system in the directory `run`, with that run's inference settings plus `overrides`."""
        stored = cls.verify_files(Path(run))
        metadata, recipe_type = stored.metadata, stored.system_class.recipe_type
        if metadata.missing_files:
            raise InputError(
                f"{run} cannot predict: it was exported without {', '.join(metadata.missing_files)}. "
                "Export it with --include-data, or train it with the command in its README.md."
            )
        overrides = dict(overrides or {})
        for key in overrides:
            top_level_key = key.split(".")[0]
            if top_level_key in recipe_type.model_fields and top_level_key not in recipe_type.inference_keys:
                allowed_keys = ", ".join(recipe_type.inference_keys) or "none"
                raise InputError(f"--set {key} cannot change a trained system. These keys can: {allowed_keys}.")
        recipe = override_recipe(recipe_type, metadata.settings, overrides)
        for model in recipe.list_inference_models():
            if compute_weights_digest(model) not in metadata.fingerprints.values():
                raise InputError(f"the weights of {model} have changed since {run} was trained. Train it again.")
        updates = {"settings": recipe.dump_settings(), "overrides": metadata.overrides | overrides}
        return cls(stored.directory, metadata.model_copy(update=updates))

    def save_settings(self) -> None:
        """Write this run's metadata beside the system directory, whose files other runs may share."""
        write_atomically(self.directory.parent / RUN_METADATA_FILE, self.metadata.model_dump_json(indent=1))

    @property
    def system_class(self) -> type[System[Any, Any]]:
        return get_system_class(self.metadata.system, self.metadata.task_class.family)

    @property
    def recipe(self) -> Recipe:
        return self.system_class.recipe_type.model_validate(self.metadata.settings)

    @property
    def manifest(self) -> dict[str, Any]:
        return dict(read_json(self.directory / MANIFEST_FILE))

    def load_system(self, cache_directory: Path | None = None) -> System[Any, Any]:
        """Instantiate the system. It caches server responses in `cache_directory`, by default the run directory."""
        cache_path = (cache_directory or self.directory.parent) / RESPONSE_CACHE_FILE
        return self.system_class(self.recipe, self.directory, self.metadata.seed, self.metadata.task_schema, cache_path)

    def load_uncached_system(self) -> System[Any, Any]:
        """Instantiate the system without a response cache."""
        return self.system_class(self.recipe, self.directory, self.metadata.seed, self.metadata.task_schema)

    def check_training_trigrams(self) -> None:
        """Raise `InputError` if the system is an export without the hashes that the leak check needs."""
        if not (self.directory / TRAINING_TRIGRAMS_FILE).exists():
            raise InputError(
                f"{self.directory.parent} was exported without {TRAINING_TRIGRAMS_FILE}, so the leak check cannot run. "
                "Export it with --include-data, or use `harness predict -o FILE` and `harness score`."
            )

    def count_overlap(self, texts: Sequence[str]) -> int:
        """Return how many of `texts` are near-duplicates of a training text."""
        self.check_training_trigrams()
        training_trigrams = TrigramSets.load(self.directory / TRAINING_TRIGRAMS_FILE)
        _, is_duplicate = find_near_duplicates(training_trigrams, TrigramSets.from_texts(texts))
        return int(is_duplicate.sum())
