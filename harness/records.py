"""The record types that tasks, systems and the pipeline exchange."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Generic, Literal, TypeVar

__all__ = ["Annotation", "Example", "Input", "Mark", "Outcome", "Prediction", "Record", "Status", "Turn"]

Record = TypeVar("Record")
"""The label type of a task family, shared by gold labels and predictions."""


@dataclass(frozen=True)
class Turn:
    """One message of a dialogue.

    Args:
        role: The author of the message. `tool` is the result of a tool call; the call is part of an assistant turn.
        content: The text of the message.
    """

    role: Literal["system", "user", "assistant", "tool"]
    content: str


@dataclass(frozen=True)
class Input:
    """The unlabelled part of an example, which is all that a system receives at prediction.

    Args:
        id: The example's id, unique within its split.
        text: The text to label. For a dialogue, its transcript.
        turns: The messages of a dialogue. Empty for a plain text.
    """

    id: str
    text: str
    turns: tuple[Turn, ...] = ()

    @classmethod
    def from_turns(cls, id: str, turns: tuple[Turn, ...]) -> "Input":
        """Create the input for a dialogue.

        Args:
            id: The example's id.
            turns: The messages, in order.

        Returns:
            A plain-text input if `turns` is a single user message. Otherwise a dialogue whose `text` has one
            `role: content` entry per turn.
        """
        if len(turns) == 1 and turns[0].role == "user":
            return cls(id, turns[0].content)
        return cls(id, "\n".join(f"{turn.role}: {turn.content}" for turn in turns), turns)


@dataclass(frozen=True)
class Example(Generic[Record]):
    """An input with its gold label.

    Args:
        input: The part that a system receives at prediction.
        gold: The gold label.
        cluster: The cluster id. Examples of one cluster are correlated, so they are split and resampled together.
        tags: Metadata that defines slices, such as `{"source": "comments"}`.
    """

    input: Input
    gold: Record
    cluster: str
    tags: Mapping[str, str] = field(default_factory=dict)


class Mark(StrEnum):
    """The caveats on a result that the harness acts on. The values are stored; plug-ins may add other names."""

    ESTIMATE = "estimate"
    INCOMPLETE = "incomplete"
    LEAKED = "leaked"
    OTHER_TAXONOMY = "other taxonomy"
    PARTIAL = "partial"
    REFIT = "refit"
    SAMPLE = "sample"
    UNPARSED = "unparsed"


class Status(StrEnum):
    """How a prediction ended. The values are stored."""

    OK = "ok"
    UNPARSED = "unparsed"
    """The model's output could not be parsed."""
    CUT_OFF = "cut_off"
    """Generation reached the token limit."""
    FILTERED = "filtered"
    """A server's content filter blocked the request or the response."""
    ERROR = "error"
    """The back end failed, so there is no record."""
    EMPTY = "empty"
    """The input has no text, so there is no record."""


@dataclass(frozen=True)
class Prediction(Generic[Record]):
    """A system's output for one input.

    Args:
        id: The id of the input.
        record: The predicted label. None only if `status` is `Status.ERROR` or `Status.EMPTY`.
        raw: The unparsed model output, or the error message if `status` is `Status.ERROR`.
        status: How the prediction ended.
        truncated: Whether the input was truncated to fit the model.
        details: Additional output, such as span offsets. Must be JSON-serialisable.
    """

    id: str
    record: Record | None
    raw: str = ""
    status: Status = Status.OK
    truncated: bool = False
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Annotation:
    """One label of a record, in a form for display.

    Args:
        label: The label to display.
        spans: The substrings of the text that the label refers to, by role.
    """

    label: str
    spans: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """The score of one example. It contains no dataset text, so it can be published.

    Args:
        id: The example's id.
        cluster: The example's cluster id.
        tags: The example's tags.
        counts: Additive counts by name, from which the task computes its metrics.
        probability: The predicted probability of the positive class, if the system provides one.
    """

    id: str
    cluster: str
    tags: Mapping[str, str]
    counts: Mapping[str, int]
    probability: float | None = None
