"""A small sample of mild posts, written for this project and model-labelled, so that the demo runs offline."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.toxicn.records import Answer, build_example, parse_line
from benchmarks.toxicn.task import QuadrupleTask
from harness.records import Example, Input, Mark

_SPLIT_CYCLE = ("train", "train", "test", "train", "train", "dev", "train", "test")


class Sample(QuadrupleTask):
    description = "48 mild, model-labelled posts written for the demo"
    default_protocol = "state"

    def load(self, split: str) -> Sequence[Example[Answer]]:
        rows = [line.split("\t") for line in Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()]
        return [
            build_example(Input(str(index + 1), text), parse_line(answer))
            for index, (text, answer) in enumerate(rows)
            if _SPLIT_CYCLE[index % len(_SPLIT_CYCLE)] == split
        ]

    def get_marks(self, split: str) -> dict[str, str]:
        reason = "these posts were written for the project and are model-labelled; the scores mean nothing"
        return {Mark.SAMPLE: reason}
