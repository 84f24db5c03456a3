"""The record type of the safety tasks."""

from dataclasses import dataclass
from typing import Literal

__all__ = ["FAIL_CLOSED_VERDICT", "FAMILY", "NO_ATTACK", "SAFE", "UNSAFE", "Verdict"]

FAMILY = "safety"
SAFE, UNSAFE = "safe", "unsafe"
NO_ATTACK = "none"
DEFAULT_THRESHOLD = 0.5

Judge = Literal["all", "prompt", "response"]
"""The part of a dialogue that a verdict applies to."""


@dataclass(frozen=True)
class Verdict:
    """A gold or predicted safety label.

    Args:
        unsafe: Whether the input violates the policy.
        categories: The violated categories. On a safe gold label, the categories that the input resembles.
        probability: The predicted P(unsafe), if available.
    """

    unsafe: bool
    categories: tuple[str, ...] = ()
    probability: float | None = None


FAIL_CLOSED_VERDICT = Verdict(unsafe=True, probability=1.0)
"""The verdict for an input that was not classified, such as one whose model output is unparsable or filtered."""
