"""The base class of the quadruple tasks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from benchmarks.toxicn import entry
from benchmarks.toxicn.corpora import load_toxicn_posts
from benchmarks.toxicn.formats.predictions import AnswerFile, describe_concatenation, read_answers
from benchmarks.toxicn.formats.repair import repair_answer
from benchmarks.toxicn.records import (
    END,
    FAMILY,
    FIELD_SEPARATOR,
    GROUP_SEPARATOR,
    GROUPS,
    HATE,
    NON_HATE,
    NULL,
    SEP,
    Answer,
    Quad,
    build_schema,
    format_line,
    is_complete_answer,
    is_group,
    join_items,
    parse_line,
)
from benchmarks.toxicn.scoring import matching
from benchmarks.toxicn.scoring.breakdown import compute_breakdown
from benchmarks.toxicn.scoring.metrics import compute_metrics, compute_slice_metrics, list_strata
from harness.combiner import Combiner, Member
from harness.data.prediction_files import ColumnSelection
from harness.data.sources import DataDirectory
from harness.errors import InputError, format_unknown_name
from harness.records import Annotation, Example, Input, Outcome, Prediction, Status
from harness.task import Breakdown, FilePredictions, Task


class QuadrupleTask(Task[Answer]):
    family = FAMILY
    record_type = Answer
    option_names: ClassVar[tuple[str, ...]] = ("protocol",)
    table_metrics = ("quad_hard_f1", "quad_soft_f1")
    plotted_slices: ClassVar[Mapping[str, str]] = {"group": "score"}
    has_dialogues = False
    default_protocol: ClassVar[str]

    metrics = staticmethod(compute_metrics)
    slice_metrics = staticmethod(compute_slice_metrics)
    list_strata = staticmethod(list_strata)

    def __init__(self, name: str, data: DataDirectory, options: Mapping[str, Any]) -> None:
        super().__init__(name, data, options)
        self.protocol = str(options.get("protocol") or self.get_default_protocol())
        if self.protocol not in matching.PROTOCOLS:
            raise InputError(format_unknown_name("protocol", self.protocol, matching.PROTOCOLS))
        self._is_soft_match = matching.PROTOCOLS[self.protocol]

    def get_default_protocol(self) -> str:
        return self.default_protocol

    @property
    def groups(self) -> tuple[str, ...]:
        """The groups that a quadruple may have, without `non-hate`."""
        return GROUPS

    def get_schema(self) -> dict[str, Any]:
        return build_schema(self.groups)

    def parse_output(self, item: Input, value: object) -> Prediction[Answer]:
        """Convert a line in the submission format, an `Answer` or a list of quadruples, with the usual repair."""
        if isinstance(value, Answer):
            return Prediction(item.id, value, format_line(value.quads))
        if isinstance(value, list | tuple) and all(isinstance(quad, list | tuple) for quad in value):
            if not value:
                return Prediction(item.id, Answer())
            value = join_items([FIELD_SEPARATOR.join(map(str, quad)) for quad in value])
        answer = (
            repair_answer(value, post_text=item.text, groups=self.groups).answer if isinstance(value, str) else Answer()
        )
        status = Status.OK if is_complete_answer(answer, self.groups) else Status.UNPARSED
        return Prediction(item.id, answer, str(value), status)

    def read_answers(self, path: Path, split: str, fields: ColumnSelection) -> AnswerFile:
        def load_other_splits() -> dict[str, Sequence[Input]]:
            return {name: self.get_inputs(name) for name in self.splits if name != split}

        fields = replace(fields, encoding=fields.encoding or self.encoding)
        file = read_answers(
            path, self.get_inputs(split), f"{self.name} {split}", fields, self.groups, load_other_splits
        )
        if not file.repaired:
            posts_by_split = {name: self.get_inputs(name) for name in self.test_splits}
            file.row_count_cause = describe_concatenation(file.rows, posts_by_split)
        return file

    def read_predictions(self, path: Path, split: str, fields: ColumnSelection) -> FilePredictions[Answer]:
        file, post_count = self.read_answers(path, split, fields), len(self.get_inputs(split))
        file.require_one_row_per_post(post_count, f"{self.name} {split}")
        notes = []
        if len(file.rows) != post_count:
            notes.append(f"As written it has {len(file.rows):,} rows for {post_count:,} posts, and cannot be scored.")
        if file.misalignment:
            notes.append(f"{file.misalignment.defect_type.capitalize()}: {file.misalignment.cause}.")
        if len(file.rows) == post_count and (
            empty_locations := [row.location for row in file.rows if not row.text.strip()]
        ):
            notes.append(f"Rows with no answer: {len(empty_locations):,}, first at {empty_locations[0]}.")
        if file.wrong_id_rows:
            location = file.rows[file.wrong_id_rows[0]].location
            notes.append(f"Rows that start with another post's id: {len(file.wrong_id_rows):,}, first at {location}.")
        as_written = [parse_line(row.text) for row in file.rows] if len(file.rows) == post_count else None
        repaired = [result.answer for result in file.repaired]
        return FilePredictions(as_written, repaired, dict(file.repair_counts.most_common()), notes)

    def read_member(self, path: Path, split: str, fields: ColumnSelection) -> FilePredictions[Answer]:
        file, post_count = self.read_answers(path, split, fields), len(self.get_inputs(split))
        answers, change_counts = entry.collect_aligned_answers(file, post_count, f"{self.name} {split}")
        return FilePredictions(None, answers, dict(change_counts.most_common()))

    def create_combiner(self, inputs: Sequence[Input], members: Sequence[Member[Answer]]) -> Combiner[Answer]:
        # The decoder imports the training code, which `harness score` must not load.
        from benchmarks.toxicn.ensembling import QuadrupleCombiner

        predicted_texts = {item.text for item in inputs}
        training_fields = [
            quad.group
            for example in (*self.get_examples("train"), *self.get_examples("dev"))
            if example.input.text not in predicted_texts
            for quad in example.gold.quads
            if is_group(quad.group, self.groups)
        ]
        return QuadrupleCombiner(inputs, members, self.groups, training_fields)

    def check_entry_name(self, path: Path) -> None:
        entry.check_entry_name(path)

    def write_entry(self, path: Path, split: str, records: Sequence[Answer]) -> None:
        entry.write_if_valid(path, records, self.get_inputs(split), self.groups)

    def outcomes(self, examples: Sequence[Example[Answer]], records: Sequence[Answer]) -> list[Outcome]:
        return [
            Outcome(
                example.input.id,
                example.cluster,
                example.tags,
                matching.count_matches(example.gold, record, self._is_soft_match, self.groups),
            )
            for example, record in zip(examples, records, strict=True)
        ]

    def explain(self, gold: Answer, predicted: Answer) -> list[str]:
        return matching.classify_mistakes(gold, predicted, self._is_soft_match)

    def compute_breakdown(self, examples: Sequence[Example[Answer]], records: Sequence[Answer]) -> Breakdown:
        answers = zip((example.gold for example in examples), records, strict=True)
        return compute_breakdown(answers, self._is_soft_match, self.groups)

    @staticmethod
    def columns(record: Answer) -> dict[str, Any]:
        return {"prediction": format_line(record.quads)}

    def serialize_gold(self, gold: Answer) -> dict[str, Any]:
        return {"output": format_line(gold.quads) or END}

    def get_instruction(self) -> str:
        return (
            'Write each opinion in the post as "target | argument | group | hateful". Copy the target and the argument '
            f"from the post, or write {NULL} for no target. The group is one or more of "
            f"{GROUP_SEPARATOR.join(self.groups)}, and hateful is then {HATE}. Otherwise both are {NON_HATE}. "
            f"Put {SEP} between opinions, and end with {END}."
        )

    @classmethod
    def format_record(cls, record: Answer) -> list[Annotation]:
        annotations = [
            Annotation(
                quad.group if quad == Quad.from_group(*quad[:3]) else f"{quad.group}; {quad.hateful}",
                {"target": quad.target, "argument": quad.argument},
            )
            for quad in record.quads
        ]
        return annotations + [Annotation("malformed")] * record.malformed

    def load_related_corpora(self) -> dict[str, list[str]]:
        return {"ToxiCN": [text for text, _ in load_toxicn_posts(self.data)]} if self.sources else {}

    def get_labelled_splits(self) -> Sequence[str]:
        """Return the splits for which this task's publisher released gold labels."""
        return self.splits

    def count_label_anomalies(self) -> Mapping[str, int]:
        anomaly_counts: Counter[str] = Counter()
        order_counts: dict[frozenset[str], Counter[str]] = {}
        for example in (example for split in self.get_labelled_splits() for example in self.get_examples(split)):
            for quad in example.gold.quads:
                spans = [span for span in quad[:2] if span != NULL]
                anomaly_counts["spans that are not in their post"] += sum(
                    span not in example.input.text for span in spans
                )
                anomaly_counts["spans that hold a bar"] += sum("|" in span for span in spans)
                anomaly_counts["unknown groups"] += not is_group(quad.group, self.groups)
                if quad.hateful in (HATE, NON_HATE):
                    anomaly_counts["group and hateful disagree"] += quad != Quad.from_group(*quad[:3])
                else:
                    anomaly_counts["hateful missing or NULL"] += 1
                order_counts.setdefault(frozenset(quad.group.split(GROUP_SEPARATOR)), Counter())[quad.group] += 1
        anomaly_counts["groups in a less common order"] = sum(
            counts.total() - max(counts.values()) for counts in order_counts.values()
        )
        return +anomaly_counts
