"""The contract by which a task family combines the predictions of an ensemble's members."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from harness.records import Record
from harness.util.arrays import Floats

__all__ = ["Combiner", "Member"]

_CombinedRecord = TypeVar("_CombinedRecord", covariant=True)


@dataclass(frozen=True)
class Member(Generic[Record]):
    """One run or prediction file of an ensemble.

    Args:
        name: The path of the run or file, for messages.
        records: One prediction per input, in the order of the inputs.
        details: The `Prediction.details` of each record. Empty for a file.
    """

    name: str
    records: Sequence[Record]
    details: Sequence[Mapping[str, Any]] = ()


class Combiner(Protocol[_CombinedRecord]):
    """Combines a fixed list of members under any weights. It never receives the gold labels of their inputs."""

    def compute_similarity(self) -> Floats:
        """Return the matrix of shape (members, members) that is 1 for exact copies and 0 for independent members."""

    def combine(self, weights: Floats) -> Sequence[_CombinedRecord]:
        """Return one record per input. `weights` has one non-negative value per member, and a positive sum."""
