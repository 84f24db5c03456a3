"""Means over training seeds, and the noise that the seeds add to a difference between two means."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

import numpy as np

from harness.metrics.resampling import SIGNIFICANCE_LEVEL
from harness.util.arrays import Floats

_MIN_RANGE = 1e-12  # A smaller range of values is rounding error.


@dataclass(frozen=True)
class SeedNoise:
    """A scaled Student's t distribution, which is added to each bootstrap replicate of the difference."""

    scale: float
    degrees_of_freedom: int

    def compute_cdf(self, replicates: Floats, value: float) -> float:
        """Return the probability that a random one of `replicates`, plus the noise, is at most `value`."""
        from scipy.special import stdtr

        return float(np.mean(stdtr(self.degrees_of_freedom, (value - replicates) / self.scale)))

    def compute_interval(self, replicates: Floats) -> tuple[float, float]:
        """Return the central 95% interval of `replicates` plus the noise."""
        from scipy.optimize import brentq
        from scipy.special import stdtrit

        margin = self.scale * stdtrit(self.degrees_of_freedom, 1 - SIGNIFICANCE_LEVEL / 4)
        bracket = (replicates.min() - margin, replicates.max() + margin)

        def find_quantile(level: float) -> float:
            return float(brentq(lambda value: self.compute_cdf(replicates, value) - level, *bracket))

        return find_quantile(SIGNIFICANCE_LEVEL / 2), find_quantile(1 - SIGNIFICANCE_LEVEL / 2)


def compute_seed_mean(values: Sequence[float | None]) -> float | None:
    """Return the mean of one value per seed, or None if any is undefined."""
    defined_values = [value for value in values if value is not None]
    return mean(defined_values) if len(defined_values) == len(values) else None


def estimate_seed_noise(a_values: Sequence[float], b_values: Sequence[float]) -> SeedNoise | None:
    """Estimate the noise in the mean of `a_values` minus that of `b_values`, or return None if no side varies.

    The scale is Welch's standard error. The degrees of freedom are those of the smaller sample, because Welch's own
    reject too often with two or three seeds. A side with one value is assumed to vary as much as the other.
    """
    samples = [values for values in (a_values, b_values) if len(values) > 1]
    varying_counts = [len(values) for values in samples if np.ptp(values) > _MIN_RANGE]
    if not varying_counts:
        return None
    variance = sum(
        np.var(values if len(values) > 1 else samples[0], ddof=1) / len(values) for values in (a_values, b_values)
    )
    return SeedNoise(float(np.sqrt(variance)), min(varying_counts) - 1)
