import numpy as np
import pytest
from scipy.stats import t

from harness.metrics.seed_noise import estimate_seed_noise


def test_noise_without_example_noise_gives_student_interval():
    noise = estimate_seed_noise([0.4, 0.5, 0.6], [0.1, 0.1, 0.3, 0.3, 0.2])
    assert noise.compute_interval(np.array([0.3])) == pytest.approx(
        t.interval(0.95, 2, 0.3, 0.1 * (1 / 3 + 1 / 5) ** 0.5)
    )


def test_single_run_is_assumed_to_vary_like_other_side():
    noise = estimate_seed_noise([0.9], [0.4, 0.5, 0.6])
    assert (noise.scale, noise.degrees_of_freedom) == pytest.approx((0.1 * (1 + 1 / 3) ** 0.5, 2))


@pytest.mark.parametrize("values", [[0.1], [0.1, 0.1, 0.1], [0.1, np.nan]])
def test_constant_or_undefined_values_have_no_noise(values):
    assert estimate_seed_noise(values, [0.5]) is None
