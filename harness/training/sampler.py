"""Length-grouped batching, which reduces padding."""

import random
from collections.abc import Sequence

from harness.config.training import TrainingSettings

_BATCHES_PER_POOL = 40


def build_batch_order(lengths: Sequence[int], settings: TrainingSettings, seed: int) -> list[int]:
    """Return the example indices of all epochs, in shuffled batches of similar length.

    The order is fixed before training, so a resumed run repeats it. The trainer's
    `train_sampling_strategy="group_by_length"` would also group by length, but it forms different batches, so the
    published scores would no longer be reproduced.
    """
    rng, batch_size = random.Random(seed), settings.batch_size
    total_count = max(1, round(len(lengths) * settings.epochs))
    shuffled_indices: list[int] = []
    while len(shuffled_indices) < total_count:
        shuffled_indices += rng.sample(range(len(lengths)), len(lengths))
    full_batches_end = total_count - total_count % batch_size
    pool_size = batch_size * max(1, min(_BATCHES_PER_POOL, len(lengths) // batch_size))
    order = []
    for pool_start in range(0, full_batches_end, pool_size):
        sorted_indices = sorted(
            shuffled_indices[pool_start : min(pool_start + pool_size, full_batches_end)], key=lengths.__getitem__
        )
        batches = [
            sorted_indices[batch_start : batch_start + batch_size]
            for batch_start in range(0, len(sorted_indices), batch_size)
        ]
        order += [index for batch in rng.sample(batches, len(batches)) for index in batch]
    return order + shuffled_indices[full_batches_end:total_count]
