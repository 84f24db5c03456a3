"""Which files of a trained system reveal dataset text. A file that nothing declares is assumed to."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from harness.cache.stages import MANIFEST_FILE
from harness.models.linear import VOCABULARY_FILE, WEIGHTS_FILE
from harness.store.trained_system import METADATA_FILE, TRAINING_TRIGRAMS_FILE, TrainedSystem
from harness.system import DataFile
from harness.training.launcher import TRAINING_LOG_FILE

MODEL_CONFIG_FILE = "config.json"
_MODEL_PATTERNS = (
    *(MODEL_CONFIG_FILE, "generation_config.json", "*.safetensors", "*.safetensors.index.json", "*.jinja"),
    *("heads.json", TRAINING_LOG_FILE),
)
_TOKENIZER_PATTERNS = (
    *("tokenizer*.json", "added_tokens.json", "special_tokens_map.json"),
    *("vocab.json", "vocab.txt", "merges.txt", "*.model"),
)
_HARNESS_FILES = {
    TRAINING_TRIGRAMS_FILE: DataFile("hashes of the training texts' trigrams, for the leak check", is_required=False),
    VOCABULARY_FILE: DataFile("the character n-grams of the training texts"),
    WEIGHTS_FILE: None,
}
_UNDECLARED_FILE = DataFile("content that the system does not declare free of dataset text")
_EXTENDED_TOKENIZER = DataFile("a tokenizer with words and stems from the training texts (`new_token_length`)")


def _has_learned_words(settings: Mapping[str, Any]) -> bool:
    """Return whether a stage added tokens of more than one character from the training texts."""
    if settings.get("new_tokens") and settings.get("new_token_length", 1) > 1:
        return True
    return any(_has_learned_words(value) for value in settings.values() if isinstance(value, Mapping))


def list_model_directories(system_directory: Path) -> list[str]:
    """Return the relative path of each directory that holds a model in the transformers format."""
    directories = sorted({path.parent for path in system_directory.rglob("*.safetensors")})
    return [
        path.relative_to(system_directory).as_posix() for path in directories if (path / MODEL_CONFIG_FILE).exists()
    ]


def classify_system_files(trained_system: TrainedSystem) -> dict[str, DataFile | None]:
    """Map the relative path of each file to what it reveals, or to None. Metadata and manifests are not listed."""
    directory = trained_system.directory
    rules = _HARNESS_FILES | trained_system.load_uncached_system().classify_files()
    tokenizer_rule = _EXTENDED_TOKENIZER if _has_learned_words(trained_system.metadata.settings) else None
    model_rules = dict.fromkeys(_MODEL_PATTERNS) | dict.fromkeys(_TOKENIZER_PATTERNS, tokenizer_rule)
    model_directories = {directory / name for name in list_model_directories(directory)}

    def classify_file(path: Path, name: str) -> DataFile | None:
        matches = [rule for pattern, rule in rules.items() if fnmatchcase(name, pattern)]
        if path.parent in model_directories:
            matches += [rule for pattern, rule in model_rules.items() if fnmatchcase(path.name, pattern)]
        if path.name == TRAINING_LOG_FILE and path.with_name(MANIFEST_FILE).exists():
            matches.append(None)
        return matches[0] if matches else _UNDECLARED_FILE

    paths = (path for path in sorted(directory.rglob("[!.]*")) if path.is_file() and path.name != MANIFEST_FILE)
    names = {path: path.relative_to(directory).as_posix() for path in paths if path != directory / METADATA_FILE}
    return {name: classify_file(path, name) for path, name in names.items()}
