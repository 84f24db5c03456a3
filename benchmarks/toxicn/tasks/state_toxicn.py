"""STATE-ToxiCN."""

import json
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import Any

from benchmarks.toxicn.records import Answer, Quad, build_example
from benchmarks.toxicn.sources import STATE_TEST, STATE_TRAIN
from benchmarks.toxicn.task import QuadrupleTask
from harness.data.sources import DataDirectory, Source
from harness.data.splits import select_train_or_dev
from harness.records import Example, Input

DEV_SIZE = 800
_QUAD_FIELD_NAMES = ("Target", "Argument", "Group", "hateful")


@cache
def _parse_quad_numbers(keys: tuple[str, ...]) -> list[int]:
    """Return the sorted N of every `QN Target` key. The numbering can have gaps."""
    return sorted(int(key[1:].split()[0]) for key in keys if key.endswith(" Target"))


def _parse_example(row: Mapping[str, Any]) -> Example[Answer]:
    """Convert a published row. Each gold field is cast to `str` and stripped, and is otherwise unchanged."""
    quads = [
        Quad(*[str(row.get(f"Q{quad_number} {name}", "")).strip() for name in _QUAD_FIELD_NAMES])
        for quad_number in _parse_quad_numbers(tuple(row))
    ]
    post = Input(str(row["id"]), row["content"])
    return build_example(post, Answer(tuple(quads)), topic=row["topic"], platform=row["platform"])


def read_examples(data: DataDirectory, source: Source, post_ids: Container[str] | None = None) -> list[Example[Answer]]:
    """Read the examples of `source`, restricted to `post_ids` unless it is None."""
    return [
        _parse_example(row) for row in json.loads(data.read(source)) if post_ids is None or str(row["id"]) in post_ids
    ]


class StateToxicn(QuadrupleTask):
    description = "STATE-ToxiCN: Chinese hate-speech quadruples"
    sources = (STATE_TRAIN, STATE_TEST)
    default_protocol = "state"

    def load(self, split: str) -> Sequence[Example[Answer]]:
        if split == "test":
            return read_examples(self.data, STATE_TEST)
        return select_train_or_dev(read_examples(self.data, STATE_TRAIN), DEV_SIZE, split)

    def count_label_anomalies(self) -> Mapping[str, int]:
        anomaly_counts = Counter(super().count_label_anomalies())
        for row in (row for source in self.sources for row in json.loads(self.data.read(source))):
            values = [value for key, value in row.items() if key.startswith("Q")]
            anomaly_counts["spans stored as numbers"] += sum(not isinstance(value, str) for value in values)
            anomaly_counts["fields with spaces round them"] += sum(str(value) != str(value).strip() for value in values)
            quad_numbers = _parse_quad_numbers(tuple(row))
            anomaly_counts["posts that skip a quadruple's number"] += quad_numbers[-1] != len(quad_numbers)
        return +anomaly_counts
