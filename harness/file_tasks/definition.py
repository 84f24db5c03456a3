"""The task file: a YAML definition of a task's sources, column mapping, options and terms of use."""

from collections.abc import Collection
from pathlib import Path, PurePosixPath
from typing import Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator, model_validator

from harness.cache.fingerprints import compute_digest
from harness.config.base import Settings, validate_settings
from harness.data.columns import ColumnMapping, convert_to_list
from harness.data.sources import DataDirectory, Extract, Publisher, Source
from harness.data.table_formats import convert_arrow_rows
from harness.data.table_reader import Table, build_object_table, read_table, validate_table
from harness.errors import DataUnavailableError, InputError, format_unknown_name
from harness.util.entry_points import get_entry_points, load_entry_point
from harness.util.files import parse_yaml, read_text

ALL_ROWS_SPLIT = "all"
_SOURCE_SPLITS = ("train", "dev", "test", ALL_ROWS_SPLIT)
_TASK_FILE_SUFFIXES = (".yaml", ".yml")
_KEYS_BY_SOURCE_TYPE = {
    "path": {"path"},
    "url": {"url", "sha256", "stored_as", "extract"},
    "dataset": {"dataset", "revision", "config", "split"},
}


class ExtractDefinition(Settings):
    """The part of a downloaded table that is stored, as `harness.data.sources.Extract` describes it."""

    columns: tuple[str, ...] = Field(min_length=1)
    rows: int = Field(gt=0)
    excluded_rows: tuple[int, ...] = ()
    sheet: str | None = None


class SourceDefinition(Settings):
    """The location of one split: a local file, a URL or a Hub dataset."""

    path: Path | None = None
    url: str | None = Field(None, pattern=r"^https?://")
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    stored_as: PurePosixPath | None = None
    """The path of the download in the data directory. By default, one derived from its digest."""
    extract: ExtractDefinition | None = None
    dataset: str | None = None
    """The name of a Hub dataset, or the path of a directory in the same layout."""
    revision: str | None = None
    config: str | None = None
    split: str | None = None
    """The dataset's name for the split. By default, `train`, `validation` or `test`."""

    @model_validator(mode="after")
    def _check_keys(self) -> Self:
        source_types = [key for key in _KEYS_BY_SOURCE_TYPE if getattr(self, key)]
        if len(source_types) != 1:
            raise ValueError("a source needs exactly one of path, url and dataset")
        if other_keys := self.model_fields_set - _KEYS_BY_SOURCE_TYPE[source_types[0]]:
            raise ValueError(f"{min(other_keys)} does not apply to a source with {source_types[0]}")
        if self.url and not self.sha256:
            raise ValueError("a source with url needs sha256, the SHA-256 of the file")
        if self.stored_as and (self.stored_as.is_absolute() or ".." in self.stored_as.parts):
            raise ValueError("stored_as must be a path inside the data directory")
        if self.stored_as and self.extract and self.stored_as.suffix != ".jsonl":
            raise ValueError("stored_as must end in .jsonl, the format in which an extract is stored")
        return self


class SliceDefinition(Settings):
    column: str
    values: dict[str | int, str] = Field(default_factory=dict)
    """The name of the slice for each value of `column`. By default, the value itself."""


class TaskDefinition(Settings):
    """The content of a task file. Its keys are described in docs/own-data.md."""

    description: str = ""
    family: str | None = None
    """The task family. By default, the content of the first source decides."""
    terms: str = "none stated"
    citation: str = ""
    sources: dict[str, SourceDefinition] = Field(min_length=1)
    slices: dict[str, SliceDefinition] = Field(default_factory=dict)

    # These describe the sources, so they do not apply to another file, such as that of --train-on.
    column: Any = None
    unsafe_label: list[str | bool | int | float] | None = None
    skip_label: list[str | bool | int | float] | None = None
    constant_label: str | None = None
    label_threshold: float | None = None
    encoding: str | None = None

    # These become task options.
    taxonomy: str | dict[str, Any] | None = None
    judge: Literal["all", "prompt", "response"] | None = None
    groups: list[str] | str | None = None
    protocol: str | None = None

    @field_validator("column")
    @classmethod
    def _check_column(cls, column: Any) -> Any:
        try:
            ColumnMapping.parse(column)
        except InputError as error:
            raise ValueError(str(error).removeprefix("--column ")) from error
        return column

    @field_validator("unsafe_label", "skip_label", mode="before")
    @classmethod
    def _expand_labels(cls, labels: Any) -> list[Any]:
        return convert_to_list(labels)

    @field_validator("sources", mode="before")
    @classmethod
    def _expand_paths(cls, sources: Any) -> Any:
        if not isinstance(sources, dict):
            return sources
        for split in sources:
            if split not in _SOURCE_SPLITS:
                raise ValueError(format_unknown_name("split", str(split), _SOURCE_SPLITS))
        if ALL_ROWS_SPLIT in sources and len(sources) > 1:
            raise ValueError(f"'{ALL_ROWS_SPLIT}' holds every split, so it must be the only source")
        return {split: {"path": source} if isinstance(source, str) else source for split, source in sources.items()}

    @field_validator("slices", mode="before")
    @classmethod
    def _expand_slice_columns(cls, slices: Any) -> Any:
        if isinstance(slices, list):
            slices = {str(column): column for column in slices}
        if not isinstance(slices, dict):
            return slices
        return {name: {"column": value} if isinstance(value, str) else value for name, value in slices.items()}


def find_task_file(name: str) -> Path | None:
    """Return the task file that `name` is the path or the entry-point name of, or None."""
    if name in get_entry_points("task"):
        target = load_entry_point("task", name)
        return target if isinstance(target, Path) else None
    return Path(name) if Path(name).suffix.lower() in _TASK_FILE_SUFFIXES else None


class TaskFiles:
    """The definition of the task `name` and its sources. A user's table is a definition with one source.

    Attributes:
        task_file: The path of the task file, or None if `name` is the path of a table.
        definition: The validated content of the task file.
    """

    def __init__(self, name: str) -> None:
        self._name, self.task_file = name, find_task_file(name)
        self._directory = self.task_file.parent if self.task_file else Path()
        if self.task_file:
            text = read_text(self.task_file)
            values = parse_yaml(text, self.task_file) or {}
            self.definition = validate_settings(TaskDefinition, values, self.task_file, text)
        else:
            self.definition = TaskDefinition.model_validate({"sources": {ALL_ROWS_SPLIT: name}})

    def get_options(self) -> dict[str, Any]:
        """Return the task options that the definition sets."""
        options = self.definition.model_dump(include={"taxonomy", "judge", "groups", "protocol"}, exclude_none=True)
        if isinstance(self.definition.taxonomy, str):
            options["taxonomy"] = str(self._directory / self.definition.taxonomy)
        return options

    def get_mapping(self, column_option: Any) -> ColumnMapping:
        """Return the definition's column mapping, with the roles that `column_option` assigns replaced."""
        return ColumnMapping.parse(self.definition.column).merge(ColumnMapping.parse(column_option))

    def get_local_paths(self) -> dict[str, Path]:
        """Return the path of each source that is a local file, by split."""
        sources = self.definition.sources.items()
        return {split: self._directory / source.path for split, source in sources if source.path}

    def get_downloads(self) -> dict[str, Source]:
        """Return each source that is a URL, by split."""
        title = self.definition.citation.strip() or Path(self._name).name
        publisher = Publisher(title.partition("\n")[0].rstrip("."), "", "", self.definition.terms.strip().rstrip("."))
        downloads: dict[str, Source] = {}
        for split, source in self.definition.sources.items():
            if source.url and source.sha256:
                extract = Extract(**dict(source.extract), encoding=self.definition.encoding) if source.extract else None
                file_name = PurePosixPath(unquote(urlsplit(source.url).path)).name
                directory = f"downloads/{compute_digest([source.sha256, extract])}"
                name = source.stored_as or f"{directory}/{file_name}{'.jsonl' if extract else ''}"
                downloads[split] = Source(str(name), publisher, file_name, source.sha256.lower(), extract, source.url)
        return downloads

    def read_source(
        self,
        split: str,
        data: DataDirectory,
        expected_columns: Collection[str],
        encoding: str | None,
        max_rows: int | None = None,
    ) -> Table:
        """Read the source of `split`. `max_rows` lets the reader of a local file stop early."""
        encoding = self.definition.encoding or encoding
        if path := self.get_local_paths().get(split):
            return read_table(path, expected_columns, encoding, max_rows)
        if download := self.get_downloads().get(split):
            return validate_table(data.read_table(download, expected_columns, encoding))
        dataset, name = self._load_hub_dataset(split), f"{self.task_file}, {split} source"
        batches = dataset.with_format("arrow")[:max_rows].to_batches()
        return validate_table(
            build_object_table(convert_arrow_rows(batches, dataset.features.arrow_schema, name), name)
        )

    def fetch_hub_datasets(self) -> None:
        """Download the sources that are Hub datasets into the cache of `datasets`."""
        for split, source in self.definition.sources.items():
            if source.dataset:
                self._load_hub_dataset(split)

    def _load_hub_dataset(self, split: str) -> Any:
        source = self.definition.sources[split]
        split = source.split or {"dev": "validation", ALL_ROWS_SPLIT: "train"}.get(split, split)
        name, local_directory = f"{source.dataset} ({split})", self._directory / str(source.dataset)
        if not source.revision and not local_directory.is_dir():
            raise InputError(
                f"{self.task_file}: {local_directory} is not a directory, and a Hub dataset needs a revision. "
                "Add `revision: COMMIT`."
            )
        try:
            import datasets
        except ImportError as error:
            raise InputError(f"{self.task_file}: a Hub dataset needs the package datasets. Install it.") from error
        location = str(local_directory) if local_directory.is_dir() else source.dataset
        try:
            return datasets.load_dataset(location, source.config, split=split, revision=source.revision)
        except Exception as error:  # The library and its HTTP client raise unrelated exception types.
            cause = str(error).strip().partition("\n")[0].rstrip(".")
            raise DataUnavailableError(f"{self.task_file}: could not load the dataset {name}: {cause}.") from error
