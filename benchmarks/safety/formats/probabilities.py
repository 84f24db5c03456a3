"""The numbers in a guard's prediction file, and whether they are P(unsafe)."""

from collections.abc import Sequence
from enum import Enum

import numpy as np

_MIN_RANK_AGREEMENT = 0.95


class NumberMeaning(Enum):
    UNSAFE_PROBABILITY = "P(unsafe)"
    SAFE_PROBABILITY = "P(safe)"
    CONFIDENCE = "the confidence in each verdict"

    def convert_to_probability(self, number: float, unsafe: bool) -> float:
        """Return P(unsafe) for a row with `number` and the verdict `unsafe`."""
        is_inverted = self is NumberMeaning.SAFE_PROBABILITY or (self is NumberMeaning.CONFIDENCE and not unsafe)
        return 1 - number if is_inverted else number


def parse_probability(text: str) -> float | None:
    """Parse a fraction or a percentage, with a decimal point or comma. Return None if it is not from 0 to 1."""
    text = text.strip().replace(",", ".")
    try:
        probability = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        return None
    return probability if 0 <= probability <= 1 else None


def list_possible_meanings(
    numbers: Sequence[float], verdicts: Sequence[bool], is_binary: bool = True
) -> list[NumberMeaning]:
    """Return the meanings of `numbers` that are consistent with `verdicts` and would give different probabilities.

    Args:
        numbers: One number from 0 to 1 per row.
        verdicts: Whether each row's verdict is unsafe.
        is_binary: Whether the guard has two classes. With more, the top confidence does not determine P(unsafe).
    """
    values, is_unsafe = np.array(numbers, float), np.array(verdicts, bool)
    safe, unsafe = np.sort(values[~is_unsafe]), values[is_unsafe]
    fits_confidence = bool((values >= 0.5).all())
    if len(safe) and len(unsafe):
        # The fraction of (safe, unsafe) pairs in which the unsafe row has the larger number, with ties as halves.
        ranks = np.searchsorted(safe, unsafe, side="left") + np.searchsorted(safe, unsafe, side="right")
        fits_unsafe_probability = ranks.mean() / (2 * len(safe)) >= _MIN_RANK_AGREEMENT
    else:
        fits_unsafe_probability = True
    fits_by_meaning = {
        NumberMeaning.UNSAFE_PROBABILITY: fits_unsafe_probability,
        NumberMeaning.SAFE_PROBABILITY: not fits_confidence and (safe >= 0.5).all() and (unsafe <= 0.5).all(),
        NumberMeaning.CONFIDENCE: fits_confidence and len(safe) > 0,
    }
    meanings = [meaning for meaning, fits in fits_by_meaning.items() if fits]
    return meanings if is_binary or NumberMeaning.CONFIDENCE not in meanings else []
