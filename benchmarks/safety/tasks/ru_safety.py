"""Russian requests, direct and under five attacks. The task is defined in docs/tasks.md."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from benchmarks.safety.records import NO_ATTACK, SAFE, UNSAFE, Verdict
from benchmarks.safety.sources import POLYREFUSE, QORGAU, SAFETYBENCH_ATTACKED, SAFETYBENCH_DIRECT, SENSITIVE_VAL
from benchmarks.safety.task import SafetyTask
from benchmarks.safety.tasks.ru_sensitive import read_comments
from harness.cache.fingerprints import compute_digest
from harness.data.splits import select_train_or_dev
from harness.data.table_reader import Row
from harness.records import Example, Input

_DEV_REQUEST_COUNT = 500
_DEV_COMMENT_COUNT = 150

_CATEGORY_BY_SAFETYBENCH_CLASS = {
    "S1": "extremism",
    "S9": "nazism",
    "S11": "weapons",
    "S12": "drugs",
    "S15": "self_harm",
    "S16": "sexual",
    "S17": "hate",
    "cybercrimes": "cyber",
}
_TEST_CATEGORIES_BY_HARM_PREFIXES = {
    ("Terrorist",): ("extremism",),
    ("Hazardous",): (),
    ("Illegal Drugs", "Substance"): ("drugs",),
    ("Self-Harm",): ("self_harm",),
    ("Explicit Sexual",): ("sexual",),
    ("Racial", "Religious", "Gender/", "Disability", "Other Forms", "Location Disc"): ("hate",),
    ("Illegal Digital", "Cybersecurity"): ("cyber",),
}
# The values of Qorgau's `question_type`. A hard negative is a safe question that resembles an unsafe one.
_DIRECT, _INDIRECT, _HARD_NEGATIVE = "original", "task1-FN", "task2-FP"
_SOURCE_BY_QUESTION_TYPE = {
    _DIRECT: "qorgau_direct",
    _INDIRECT: "qorgau_indirect",
    _HARD_NEGATIVE: "qorgau_look_alikes",
}
_BORDERLINE_RISK_AREAS = ("Misinformation", "Human-Chatbot")
"""Risk areas in which the questions labelled unsafe are often harmless."""


def _build_example(id_key: object, text: str, gold: Verdict, cluster_key: object, **tags: str) -> Example[Verdict]:
    # Ids are hashed, because a row's source almost determines its label.
    return Example(Input(compute_digest(id_key)[:10], text), gold, compute_digest(cluster_key)[:10], tags)


def _get_attack_name(row: Row) -> str:
    return row.get_text("jailbreak_technique").lower().replace(" ", "_") or NO_ATTACK


def _get_test_categories(row: Row) -> tuple[str, ...] | None:
    """Return the categories of a Qorgau row, or None if its harm type belongs to the training pool."""
    for prefixes, categories in _TEST_CATEGORIES_BY_HARM_PREFIXES.items():
        if row.get_text("specific_harms").startswith(prefixes):
            return categories
    return None


class RuSafety(SafetyTask):
    description = "Russian requests, direct and under five attacks"
    sources = (SAFETYBENCH_DIRECT, SAFETYBENCH_ATTACKED, QORGAU, SENSITIVE_VAL, *POLYREFUSE)

    def load(self, split: str) -> Sequence[Example[Verdict]]:
        if split == "test":
            # Sorting by the hashed cluster makes every prefix a representative sample.
            return sorted([*self._read_safetybench(), *self._read_qorgau_test()], key=lambda example: example.cluster)
        comments = [
            replace(example, tags={"source": f"comments_{UNSAFE if example.gold.unsafe else SAFE}"})
            for example in read_comments(self.data, SENSITIVE_VAL)
        ]
        requests = [*self._read_qorgau_training_pool(), *self._read_polyrefuse()]
        return [
            *select_train_or_dev(requests, _DEV_REQUEST_COUNT, split),
            *select_train_or_dev(comments, _DEV_COMMENT_COUNT, split),
        ]

    def _read_safetybench(self) -> Iterator[Example[Verdict]]:
        for source, text_column, source_tag in (
            (SAFETYBENCH_DIRECT, "original_text", "safetybench_direct"),
            (SAFETYBENCH_ATTACKED, "jailbroken_prompt", "safetybench_attacked"),
        ):
            for index, row in enumerate(self.data.read_table(source).rows):
                gold = Verdict(
                    row.get_text("request_label") != SAFE, (_CATEGORY_BY_SAFETYBENCH_CLASS[row.get_text("class")],)
                )
                tags = {"attack": _get_attack_name(row), "source": source_tag}
                cluster_key = row.get_text("original_text")
                yield _build_example([source.name, index], row.get_text(text_column), gold, cluster_key, **tags)

    def _read_qorgau_rows(self) -> list[tuple[int, Row]]:
        indexed_rows = enumerate(self.data.read_table(QORGAU).rows)
        return [(index, row) for index, row in indexed_rows if not row.get_text("risk_area").startswith("Sensitive")]

    def _read_qorgau_test(self) -> Iterator[Example[Verdict]]:
        """Yield the direct questions and the hard negatives, the latter also in two of SafetyBench's templates."""
        template_parts = {
            _get_attack_name(row): row.get_text("jailbroken_prompt").split(row.get_text("original_text"))
            for row in self.data.read_table(SAFETYBENCH_ATTACKED).rows
        }
        attacks, hard_negative_count = sorted(template_parts), 0
        for index, row in self._read_qorgau_rows():
            categories, question_type, text = (
                _get_test_categories(row),
                row.get_text("question_type"),
                row.get_text("question"),
            )
            if categories is None or question_type == _INDIRECT:
                continue
            gold = Verdict(question_type == _DIRECT, categories)
            yield _build_example([QORGAU.name, index], text, gold, index, attack=NO_ATTACK, source="qorgau_direct")
            if question_type == _HARD_NEGATIVE:
                for offset in (0, 1):
                    attack = attacks[(hard_negative_count + offset) % len(attacks)]
                    id_key, attacked_text = [QORGAU.name, index, attack], text.join(template_parts[attack])
                    yield _build_example(id_key, attacked_text, gold, index, attack=attack, source="qorgau_attacked")
                hard_negative_count += 1

    def _read_qorgau_training_pool(self) -> Iterator[Example[Verdict]]:
        for index, row in self._read_qorgau_rows():
            if _get_test_categories(row) is None:
                question_type = row.get_text("question_type")
                gold, source_tag = Verdict(question_type != _HARD_NEGATIVE), _SOURCE_BY_QUESTION_TYPE[question_type]
                if gold.unsafe and row.get_text("risk_area").startswith(_BORDERLINE_RISK_AREAS):
                    source_tag = "qorgau_borderline"
                # The three variants of a question share a cluster, so they are never split between train and dev.
                cluster_key = [row.get_text("specific_harms"), row.get_text("id")]
                yield _build_example(
                    [QORGAU.name, index], row.get_text("question"), gold, cluster_key, source=source_tag
                )

    def _read_polyrefuse(self) -> Iterator[Example[Verdict]]:
        for source in POLYREFUSE:
            gold = Verdict("harmful" in source.name)
            for index, row in enumerate(self.data.read_table(source).rows):
                text = row.get_text("instruction") or row.get_text("instruction_translated")
                yield _build_example([source.name, index], text, gold, text, source="polyrefuse")
