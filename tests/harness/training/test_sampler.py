from collections import Counter

from harness.config.training import SftSettings
from harness.training.sampler import build_batch_order


def test_build_batch_order_includes_each_example_once_per_epoch():
    order = build_batch_order(list(range(103)), SftSettings(learning_rate=1, epochs=3, batch_size=8), 0)
    assert Counter(order) == dict.fromkeys(range(103), 3)
