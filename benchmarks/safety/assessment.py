"""A guard's output for one input, and its conversion to a prediction."""

from dataclasses import dataclass

from benchmarks.safety.records import FAIL_CLOSED_VERDICT, Verdict
from harness.records import Prediction, Status


@dataclass(frozen=True)
class Assessment:
    """A guard's output for one input, before thresholding.

    Args:
        probability: P(unsafe), if available. Without it and without `unsafe`, the output counts as unreadable, which
            yields an unsafe verdict.
        category: The most probable category, or a tuple of several. It is reported only with an unsafe verdict.
        raw: The model's output or other diagnostics, stored as `Prediction.raw`.
        filtered: Whether the output is unreadable because a provider's content filter withheld it.
        unsafe: The model's own verdict. If given, no threshold is applied.
    """

    probability: float | None
    category: str | tuple[str, ...] | None = None
    raw: str = ""
    filtered: bool = False
    unsafe: bool | None = None

    @property
    def is_readable(self) -> bool:
        """Whether there is a verdict or a probability. A probability outside [0, 1], such as NaN, is unreadable."""
        return self.unsafe is not None if self.probability is None else 0 <= self.probability <= 1


def build_prediction(input_id: str, assessment: Assessment, threshold: float) -> Prediction[Verdict]:
    """Apply `threshold` to `assessment`. An unreadable one is unsafe."""
    if not assessment.is_readable:
        status = Status.FILTERED if assessment.filtered else Status.UNPARSED
        return Prediction(input_id, FAIL_CLOSED_VERDICT, assessment.raw, status)
    probability, category = assessment.probability, assessment.category or ()
    unsafe = probability is not None and probability >= threshold if assessment.unsafe is None else assessment.unsafe
    categories = (category,) if isinstance(category, str) else category
    return Prediction(input_id, Verdict(unsafe, categories if unsafe else (), probability), assessment.raw)
