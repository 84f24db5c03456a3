"""CCL25-Eval Task 10."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence

from benchmarks.toxicn.records import Answer, Quad, build_example, parse_line
from benchmarks.toxicn.sources import CCL_TEST1, CCL_TEST2, CCL_TRAIN, STATE_TEST, STATE_TRAIN
from benchmarks.toxicn.task import QuadrupleTask
from benchmarks.toxicn.tasks.state_toxicn import read_examples
from harness.data.splits import select_train_or_dev
from harness.records import Example, Input, Mark

DEV_SIZE = 500
_TEST_SOURCES = {"test1": CCL_TEST1, "test2": CCL_TEST2}


class Ccl25(QuadrupleTask):
    description = "CCL25-Eval Task 10: the competition's cut of the same posts"
    sources = (CCL_TRAIN, CCL_TEST1, CCL_TEST2, STATE_TRAIN, STATE_TEST)
    test_splits = tuple(_TEST_SOURCES)
    default_protocol = "ccl"

    def get_inputs(self, split: str) -> Sequence[Input]:
        if split not in _TEST_SOURCES or split in self._examples:
            return super().get_inputs(split)
        return [Input(str(row["id"]), row["content"]) for row in json.loads(self.data.read(_TEST_SOURCES[split]))]

    def _load_state_examples(self, posts: Sequence[Input]) -> dict[str, Example[Answer]]:
        """Look up `posts` in STATE-ToxiCN, and return the examples by id."""
        post_ids = {post.id for post in posts}
        return {
            example.input.id: example
            for source in (STATE_TRAIN, STATE_TEST)
            for example in read_examples(self.data, source, post_ids)
        }

    def load(self, split: str) -> Sequence[Example[Answer]]:
        if split in _TEST_SOURCES:
            state_examples = self._load_state_examples(posts := self.get_inputs(split))
            return [
                Example(post, state_examples[post.id].gold, post.id, state_examples[post.id].tags) for post in posts
            ]
        examples = []
        for row in json.loads(self.data.read(CCL_TRAIN)):
            quads = tuple(Quad(*map(str.strip, quad)) for quad in parse_line(row["output"]).quads)
            examples.append(build_example(Input(str(row["id"]), row["content"]), Answer(quads)))
        return select_train_or_dev(examples, DEV_SIZE, split)

    def get_marks(self, split: str) -> dict[str, str]:
        reason = "the official labels were never released, so these are looked up in STATE-ToxiCN by id"
        return {Mark.ESTIMATE: reason} if split in _TEST_SOURCES else {}

    def get_labelled_splits(self) -> Sequence[str]:
        return ("train", "dev")

    def count_label_anomalies(self) -> Mapping[str, int]:
        examples = [example for split in self.get_labelled_splits() for example in self.get_examples(split)]
        state_examples = self._load_state_examples([example.input for example in examples])
        mismatch_count = sum(example.gold != state_examples[example.input.id].gold for example in examples)
        return Counter(super().count_label_anomalies()) + Counter(
            {"posts labelled differently in STATE-ToxiCN": mismatch_count}
        )
