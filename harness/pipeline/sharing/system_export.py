"""`harness export`: a copy of a trained system that is safe to share."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from harness.cache.stages import write_manifest
from harness.errors import InputError
from harness.pipeline.management.inventory import resolve_run
from harness.pipeline.sharing.file_selection import MODEL_CONFIG_FILE, classify_system_files, list_model_directories
from harness.pipeline.sharing.model_card import render_model_card
from harness.pipeline.sharing.redaction import redact_values
from harness.pipeline.sharing.reproduction import build_settings_files
from harness.store.overwrite import check_outputs
from harness.store.result import RESULT_FILE, SYSTEM_DIRECTORY, load_run
from harness.store.trained_system import METADATA_FILE, SystemMetadata, TrainedSystem
from harness.util.files import read_json, write_atomically, write_json

_CARD_FILE = "README.md"
_FILES_WITH_PATHS = (MODEL_CONFIG_FILE, "tokenizer_config.json")
"""In these, transformers may record where it loaded the model from."""


class Export(BaseModel):
    """A finished export. Its paths are relative to `directory`.

    Attributes:
        models: The directories that transformers' `from_pretrained` loads.
        omitted: What each omitted file holds.
        can_predict: Whether the export has every file of the system that `harness predict` reads.
    """

    directory: Path
    models: list[str]
    omitted: dict[str, str]
    can_predict: bool


def _redact_metadata(metadata: SystemMetadata, missing_files: list[str]) -> SystemMetadata:
    values = metadata.model_dump(include={"settings", "overrides", "report"})
    hardware = {key: value for key, value in metadata.hardware.items() if key != "rendezvous"}
    updates = {"hardware": hardware, "is_export": True, "missing_files": missing_files}
    return metadata.model_copy(update=redact_values(values, metadata.fingerprints) | updates)


def _copy_system(source: TrainedSystem, target: TrainedSystem, file_names: Iterable[str]) -> None:
    for name in file_names:
        path = target.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        # A hard link would let an edit of the export damage the run.
        shutil.copyfile(source.directory / name, path)
        if path.name in _FILES_WITH_PATHS:
            write_json(path, redact_values(read_json(path), source.metadata.fingerprints))
    write_atomically(target.directory / METADATA_FILE, target.metadata.model_dump_json(indent=1))
    write_manifest(target.directory, source.manifest["seconds"])
    target.save_settings()


def export(
    run: Path | str, output: Path | str, *, include_data: bool = False, runs_dir: Path | str | None = None
) -> Export:
    """Write a trained system and its model card, without local paths, server addresses or secrets.

    Args:
        run: A directory, a name, or a unique prefix of an identity.
        output: A new or empty directory.
        include_data: Whether to include the files that reveal dataset text, such as a retrieval index's posts.
        runs_dir: Where names and identities are looked up. Defaults to `$HARNESS_RUNS_DIR`, or else `runs`.

    Returns:
        What was exported and what was omitted.

    Raises:
        InputError: If `run` holds no intact trained system, or `output` is not empty or is among a run's files.
    """
    run_directory, output_directory = resolve_run(run, runs_dir).directory, Path(output).resolve()
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise InputError(f"-o {output} exists and is not an empty directory. Choose a new directory.")
    check_outputs([output_directory], [run_directory])
    source = TrainedSystem.verify_files(run_directory)
    result = load_run(run_directory).result if (run_directory / RESULT_FILE).exists() else None
    rules = classify_system_files(source)
    data_files = {name: rule for name, rule in rules.items() if rule}
    omitted_files = {} if include_data else data_files
    missing_files = [f"{SYSTEM_DIRECTORY}/{name}" for name, rule in omitted_files.items() if rule.is_required]
    descriptions = {f"{SYSTEM_DIRECTORY}/{name}": rule.content for name, rule in data_files.items()}

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=output_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "export")
        target = TrainedSystem(staging_directory / SYSTEM_DIRECTORY, _redact_metadata(source.metadata, missing_files))
        _copy_system(source, target, rules.keys() - omitted_files.keys())
        card = render_model_card(target, result, descriptions, include_data)
        for name, content in (build_settings_files(target) | {_CARD_FILE: card}).items():
            write_atomically(staging_directory / name, content)
        output_directory.mkdir(exist_ok=True)
        for path in staging_directory.iterdir():
            path.rename(output_directory / path.name)
    return Export(
        directory=Path(output),
        models=[f"{SYSTEM_DIRECTORY}/{name}" for name in list_model_directories(output_directory / SYSTEM_DIRECTORY)],
        omitted={} if include_data else descriptions,
        can_predict=not missing_files,
    )
