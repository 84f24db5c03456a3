"""The contract of a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic

from harness.combiner import Combiner, Member
from harness.data.prediction_files import ColumnSelection
from harness.data.sources import DataDirectory, Source
from harness.data.splits import FOLDS_SPLIT, pool_train_and_dev
from harness.data.table_reader import check_suffix
from harness.data.table_writer import write_table
from harness.errors import InputError, format_unknown_name
from harness.metrics.outcomes import OutcomeMatrix, Stratum
from harness.records import Annotation, Example, Input, Outcome, Prediction, Record
from harness.util.arrays import Floats

__all__ = ["Breakdown", "FilePredictions", "Task"]

Breakdown = dict[str, dict[str, dict[str, int | float | None]]]
"""Tables of error analysis: `breakdown[table][row][column]`. The rows of one table have the same columns."""


@dataclass(frozen=True)
class FilePredictions(Generic[Record]):
    """The records of a prediction file, in the order of the split.

    Args:
        as_written: The records before repair. None if the file can be scored only after repair.
        repaired: The records after repair.
        repairs: The number of repairs, by repair type.
        notes: Messages for the user about how the file was parsed.
    """

    as_written: Sequence[Record] | None
    repaired: Sequence[Record]
    repairs: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()


class Task(ABC, Generic[Record]):
    """A labelled dataset with its splits, its prediction file format and its metrics.

    Args:
        name: The task's entry-point name, or the path of the user's file.
        data: The directory from which `sources` are read.
        options: The values of the task options, by name. They are JSON values.

    Raises:
        InputError: If a key of `options` is not in `option_names`.
    """

    family: ClassVar[str]
    """The task family. A system runs on the tasks whose `family` equals its own."""
    record_type: ClassVar[type[Any]]
    """The class of gold labels and predictions."""
    description: ClassVar[str]
    """The line that `harness list tasks` prints."""
    sources: ClassVar[tuple[Source, ...]] = ()
    """The published files that the task reads."""
    option_names: ClassVar[tuple[str, ...]] = ()
    """The keys that `--task-option` accepts, in addition to `encoding`.

    They are also keyword arguments of `harness.run`, `score` and `compare`, so they must differ from the
    parameter names of those functions.
    """
    test_splits: ClassVar[tuple[str, ...]] = ("test",)
    """The names of the test splits. The first is the default split."""
    table_metrics: ClassVar[tuple[str, ...]] = ()
    """The metrics that a leaderboard shows in addition to `score`."""
    plotted_slices: ClassVar[Mapping[str, str]] = {}
    """The metric that the site plots for each slice table, by table name."""
    lower_is_better: ClassVar[frozenset[str]] = frozenset()
    """The names of the metrics for which a lower value is better."""
    unparsed_is_wrong: ClassVar[bool] = True
    """Whether an unparsed answer is scored as wrong.

    If not, it gets a fallback record, so a run in which most answers are unparsed has no score.
    """
    has_dialogues: ClassVar[bool] = True
    """Whether an input may be a dialogue. If not, only the text column of a table of inputs is read."""
    protocol: str | None = None
    """The name of the scoring protocol, if the task has several."""

    def __init__(self, name: str, data: DataDirectory, options: Mapping[str, Any]) -> None:
        self.check_option_names(name, options)
        self.name, self.data, self.options = name, data, options
        self._examples: dict[str, Sequence[Example[Record]]] = {}

    @classmethod
    def check_option_names(cls, task_name: str, option_names: Iterable[str]) -> None:
        """Check that the task accepts every option in `option_names`.

        Raises:
            InputError: For the first option that the task does not accept. The message starts with `task_name`.
        """
        known_names = (*cls.option_names, "encoding")
        for option_name in option_names:
            if option_name not in known_names:
                raise InputError(f"{task_name}: {format_unknown_name('task option', option_name, known_names)}")

    @property
    def task_type(self) -> str:
        """The entry-point name of the task's class, by which a stored result finds that class without any data."""
        return self.name

    @property
    def encoding(self) -> str | None:
        """The encoding of the user's text files. None means UTF-8."""
        return self.options.get("encoding")

    def list_sources(self) -> Sequence[Source]:
        """Return the published files that the task reads."""
        return self.sources

    def list_files(self) -> list[Path]:
        """Return the files that the task reads, which no command may overwrite."""
        return [self.data.root / source.name for source in self.list_sources()]

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of all splits."""
        return ("train", "dev", *self.test_splits)

    def resolve_split(self, split: str | None) -> str:
        """Return `split`, or the first test split if `split` is None.

        Raises:
            InputError: If `split` is neither in `splits` nor `folds`, which pools train and dev.
        """
        if split not in (None, FOLDS_SPLIT, *self.splits):
            raise InputError(f"{self.name}: {format_unknown_name('split', str(split), self.splits)}")
        return split or self.test_splits[0]

    def get_examples(self, split: str) -> Sequence[Example[Record]]:
        """Return the examples of `split`, calling `load` on first use.

        Raises:
            InputError: If `split` is unknown, or its data is invalid or unavailable.
        """
        if split not in self._examples:
            self._examples[split] = (
                pool_train_and_dev(self.get_examples("train"), self.get_examples("dev"))
                if split == FOLDS_SPLIT
                else self.load(self.resolve_split(split))
            )
        return self._examples[split]

    def has_gold(self, split: str) -> bool:
        """Return whether `split` can be scored. Otherwise only `get_inputs` accepts it."""
        return True

    def get_inputs(self, split: str) -> Sequence[Input]:
        """Return the inputs of `split`, without labels."""
        return [example.input for example in self.get_examples(split)]

    def get_held_out_texts(self, split: str) -> list[str]:
        """Return the texts that must be excluded from the training data of a system that is scored on `split`."""
        return [item.text for item in self.get_inputs(split)]

    def get_schema(self) -> dict[str, Any]:
        """Return the JSON-serialisable task description that a system receives, such as a taxonomy."""
        return {}

    def get_marks(self, split: str) -> dict[str, str]:
        """Return the caveats that apply to every score on `split`, by mark name."""
        return {}

    def get_baseline_predictions(self, examples: Sequence[Example[Record]]) -> dict[str, Sequence[Record]]:
        """Return trivial predictions for `examples`, by baseline name. Every result includes their scores."""
        return {}

    def load_related_corpora(self) -> dict[str, list[str]]:
        """Return the texts of other corpora that systems train on, by corpus name, for `harness data check`."""
        return {}

    def count_label_anomalies(self) -> Mapping[str, int]:
        """Count the irregularities in the published gold labels, by description."""
        return {}

    @staticmethod
    def compute_curves(rows: OutcomeMatrix) -> dict[str, list[tuple[float, float]]]:
        """Return (threshold, value) points by metric name, if the outcomes in `rows` have probabilities."""
        return {}

    @classmethod
    def format_record(cls, record: Record) -> list[Annotation]:
        """Convert `record` to annotations for display."""
        return [Annotation(" ".join(str(value) for value in cls.columns(record).values()))]

    @staticmethod
    def list_strata(count_names: Sequence[str]) -> Sequence[Stratum]:
        """Return the denominators of the metrics, given the names of the outcomes' counts.

        They make intervals and paired tests valid for few clusters and for rates near 0 or 1. A task without strata
        gets plain bootstrap intervals, and none for fewer than 50 clusters.
        """
        return ()

    @staticmethod
    def is_biased(metric: str) -> bool:
        """Return whether sampling noise biases `metric`, such as a calibration error. It then has no interval."""
        return False

    def compute_breakdown(self, examples: Sequence[Example[Record]], records: Sequence[Record]) -> Breakdown:
        """Return tables that show where `records` lose score. Results store them, so they must hold no dataset text."""
        return {}

    def parse_output(self, item: Input, value: object) -> Prediction[Record]:
        """Convert the `value` that the function given to `harness.evaluate` returned for `item`.

        Raises:
            InputError: If `value` is not a `record_type`.
        """
        if not isinstance(value, self.record_type):
            raise InputError(
                f"the function returned a {type(value).__name__} for id {item.id}; "
                f"{self.name} needs a {self.record_type.__name__}."
            )
        return Prediction(item.id, value)

    def serialize_gold(self, gold: Record) -> dict[str, Any]:
        """Return the label columns of a labelled export, by name."""
        return self.columns(gold)

    def get_instruction(self) -> str:
        """Return the instruction that precedes each input in an export for fine-tuning."""
        return f"Label the text for this task: {self.description}"

    def format_answer(self, gold: Record) -> str:
        """Return the target text of an export for fine-tuning, in a form that `read_predictions` can parse."""
        return "\n".join(str(value) for value in self.serialize_gold(gold).values() if value not in (None, ""))

    def read_member(self, path: Path, split: str, fields: ColumnSelection) -> FilePredictions[Record]:
        """Parse a file of an ensemble as `read_predictions` does. Raise `CheckFailedError` if it is misaligned."""
        return self.read_predictions(path, split, fields)

    def create_combiner(self, inputs: Sequence[Input], members: Sequence[Member[Record]]) -> Combiner[Record]:
        """Prepare to combine the predictions that `members` made for `inputs`.

        Raises:
            InputError: If the task does not support ensembles, or a member is unusable.
        """
        raise InputError(f"{self.name} does not support ensembles: its class does not implement create_combiner.")

    def check_entry_name(self, path: Path) -> None:
        """Raise `InputError` if the suffix of `path` is not that of a format that `write_entry` writes."""
        check_suffix(path)

    def write_entry(self, path: Path, split: str, records: Sequence[Record]) -> None:
        """Write one record per input of `split`, in a form that `read_predictions` can parse. By default, a table."""
        pairs = zip(self.get_inputs(split), records, strict=True)
        write_table(path, [{"id": item.id, **self.columns(record)} for item, record in pairs])

    @abstractmethod
    def load(self, split: str) -> Sequence[Example[Record]]:
        """Load a split. Callers use `get_examples`, which caches the result.

        Args:
            split: A name in `splits`.

        Returns:
            The examples, in a deterministic order and with unique ids.

        Raises:
            InputError: If the data is invalid or unavailable.
        """

    @abstractmethod
    def read_predictions(self, path: Path, split: str, fields: ColumnSelection) -> FilePredictions[Record]:
        """Parse an external prediction file.

        Args:
            path: The prediction file.
            split: The split that the file contains predictions for.
            fields: The columns that the user selected with `--field` and `--id-field`.

        Returns:
            One record per example of `split`, in the order of the split.

        Raises:
            InputError: If the file cannot be parsed, or its rows cannot be aligned with the examples.
        """

    @abstractmethod
    def outcomes(self, examples: Sequence[Example[Record]], records: Sequence[Record]) -> list[Outcome]:
        """Score each prediction against its gold label.

        Args:
            examples: The examples to score.
            records: One prediction per example, in the same order.

        Returns:
            One outcome per example, in the same order, with the counts that `metrics` reads.
        """

    @abstractmethod
    def explain(self, gold: Record, predicted: Record) -> list[str]:
        """Classify the mistakes in a prediction.

        Args:
            gold: The gold label.
            predicted: The prediction for the same example.

        Returns:
            The names of the mistake types. Empty if the prediction is correct.
        """

    @staticmethod
    @abstractmethod
    def columns(record: Record) -> dict[str, Any]:
        """Serialise a record as a table row.

        Args:
            record: A gold label or a prediction.

        Returns:
            The values by column name, in a form that `read_predictions` can parse.
        """

    @staticmethod
    @abstractmethod
    def metrics(rows: OutcomeMatrix, weights: Floats) -> dict[str, Floats]:
        """Compute all metrics for each weighting of the outcomes.

        Args:
            rows: The outcomes, one row per example.
            weights: An array of shape (weightings, examples), such as one row per bootstrap resample.

        Returns:
            An array with one value per weighting, by metric name. Must include `score`. An undefined value is NaN.
        """

    @staticmethod
    @abstractmethod
    def slice_metrics(rows: OutcomeMatrix, weights: Floats) -> dict[str, Floats]:
        """Compute the metrics that are reported for every slice, from counts only.

        Args:
            rows: The outcomes, one row per example.
            weights: An array of shape (weightings, examples).

        Returns:
            An array with one value per weighting, by metric name. Must include `score`.
        """
