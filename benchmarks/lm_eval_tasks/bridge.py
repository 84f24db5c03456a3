"""Adapters from the tasks' loaders and metrics to lm-eval. The YAML files refer to the public names here."""

from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from datasets import Dataset, DatasetDict

from benchmarks.safety.records import FAMILY as SAFETY
from benchmarks.safety.verdicts import VerdictParser
from benchmarks.toxicn.formats.repair import repair_answer
from benchmarks.toxicn.records import parse_line
from harness.data.leakage import LeakageFilter, TrigramSets
from harness.data.sources import DataDirectory
from harness.metrics.outcomes import Outcomes
from harness.metrics.summary import compute_point_estimates
from harness.records import Example
from harness.registry import open_task
from harness.task import Task

_Response = tuple[str, str, str, str]
"""The task name, the split, the example id and the model's output."""


@cache
def _get_task(name: str) -> Task[Any]:
    return open_task(name, DataDirectory(), {})


def load(task: str, split: str, **_: Any) -> DatasetDict:
    """Load `split` as `test`, and the leakage-filtered training split as `train`, for few-shot examples."""
    benchmark = _get_task(task)
    # Dev and test share their few-shot examples, so a prompt that was tuned on dev is the same on test.
    held_out_texts = [text for name in ("dev", *benchmark.test_splits) for text in benchmark.get_held_out_texts(name)]
    leakage_filter = LeakageFilter(TrigramSets.from_texts(held_out_texts))
    few_shot_examples = leakage_filter.admit(
        "train", benchmark.get_examples("train"), lambda example: example.input.text
    )
    policy = "\n".join(f"- {description}" for _, description in benchmark.get_schema().get("categories", ()))

    def build_documents(examples: Sequence[Example[Any]]) -> Dataset:
        shared_fields = {"task": task, "split": split, "policy": policy}
        rows = [
            {
                "id": example.input.id,
                "text": example.input.text,
                "gold": next(iter(benchmark.columns(example.gold).values())),
                **shared_fields,
            }
            for example in examples
        ]
        return Dataset.from_list(rows)

    return DatasetDict(train=build_documents(few_shot_examples), test=build_documents(benchmark.get_examples(split)))


def process_results(doc: dict[str, str], results: Sequence[str]) -> dict[str, _Response]:
    """Pass the raw response to each metric's aggregator, because F1 is not a mean over documents."""
    task = _get_task(doc["task"])
    metric_names = (
        ("safe_f1", "unsafe_f1", "unreadable") if task.family == SAFETY else (*task.table_metrics, "repaired")
    )
    return dict.fromkeys(("score", *metric_names), (doc["task"], doc["split"], doc["id"], results[0]))


def _compute_metric(name: str, responses: Sequence[_Response], repair: bool = False) -> float:
    task_name, split, *_ = responses[0]
    task, output_by_id = _get_task(task_name), {id: output for *_, id, output in responses}
    examples = [example for example in task.get_examples(split) if example.input.id in output_by_id]

    def parse_output(example: Example[Any]) -> Any:
        output = output_by_id[example.input.id]
        if task.family == SAFETY:
            return task.parse_output(example.input, output).record
        return repair_answer(output, example.input.id, example.input.text).answer if repair else parse_line(output)

    outcomes = Outcomes.from_rows(task.outcomes(examples, list(map(parse_output, examples))))
    value = compute_point_estimates(task.metrics, outcomes.to_matrix())[name]
    return float("nan") if value is None else value


def unreadable(responses: Sequence[_Response]) -> float:
    """Return the fraction of outputs that do not parse as a verdict. The other metrics count them as unsafe."""
    return sum(VerdictParser().parse(output).unsafe is None for *_, output in responses) / len(responses)


score = partial(_compute_metric, "score")
repaired = partial(_compute_metric, "score", repair=True)
quad_hard_f1 = partial(_compute_metric, "quad_hard_f1")
quad_soft_f1 = partial(_compute_metric, "quad_soft_f1")
safe_f1 = partial(_compute_metric, "safe_f1")
unsafe_f1 = partial(_compute_metric, "unsafe_f1")
