"""Creation and validation of CCL submissions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.toxicn import entry
from benchmarks.toxicn.formats.groups import parse_groups_option
from benchmarks.toxicn.formats.predictions import AnswerFile, read_answers
from benchmarks.toxicn.formats.validation import Defect, find_file_defects
from benchmarks.toxicn.modeling.finalization import build_fallback_quad, finalize_quads
from benchmarks.toxicn.modeling.targets import GroupOrder
from benchmarks.toxicn.records import FAMILY, GROUP_SEPARATOR, GROUPS, Answer, get_schema_groups
from benchmarks.toxicn.task import QuadrupleTask
from harness.data.inputs import read_inputs
from harness.data.prediction_files import ColumnSelection
from harness.data.sources import DataDirectory
from harness.data.table_reader import TABLE_SUFFIXES
from harness.errors import InputError
from harness.pipeline.ensemble_members import collect_run_predictions, find_scored_run, require_records
from harness.pipeline.prediction import predict_all
from harness.records import Input
from harness.registry import open_task, resolve_task_class
from harness.store.overwrite import check_outputs
from harness.store.result import is_run
from harness.store.trained_system import TrainedSystem
from harness.util.files import get_content_suffix, read_text

_DEFAULT_TASK = "ccl25"


class SubmissionReport(NamedTuple):
    """The summary of a written submission. The field names are the keys of `harness submit --json`."""

    n: int
    posts: str
    """The name of the split or the test file."""
    fallbacks: int
    changes: dict[str, int]
    overlap: int
    """The number of posts in an unlabelled test set that overlap the system's training data."""


@dataclass(frozen=True)
class _TestSet:
    """The posts that a submission covers."""

    task: QuadrupleTask | None
    """None for a custom test file whose groups come from `groups` or from a run."""
    split: str | None
    """None for a custom test file."""
    name: str
    posts: Sequence[Input]
    groups: tuple[str, ...]

    def read_answers(self, path: Path, fields: ColumnSelection) -> AnswerFile:
        if self.task and self.split:
            return self.task.read_answers(path, self.split, fields)
        return read_answers(path, self.posts, self.name, fields, self.groups)


def _open_quadruple_task(name: Path | str, data_dir: Path | str | None, options: Mapping[str, Any]) -> QuadrupleTask:
    task = open_task(name, DataDirectory(data_dir), options)
    if not isinstance(task, QuadrupleTask):
        raise InputError(f"--task {name} has no submission format. Use a quadruple task, such as {_DEFAULT_TASK}.")
    return task


def _load_test_set(
    task_name: Path | str | None,
    split: str | None,
    test_file: Path | str | None,
    data_dir: Path | str | None,
    task_options: Mapping[str, Any],
) -> _TestSet:
    if test_file is None:
        task = _open_quadruple_task(task_name or _DEFAULT_TASK, data_dir, task_options)
        split = task.resolve_split(split)
        if not (posts := task.get_inputs(split)):
            raise InputError(f"{task.name} has no {split} posts. Choose another --split, or pass --test-file.")
        return _TestSet(task, split, f"{task.name} {split}", posts, task.groups)
    if split is not None:
        raise InputError(f"--split {split} conflicts with --test-file {test_file}. Pass only one of them.")
    options = {name: value for name, value in task_options.items() if value is not None}
    posts = read_inputs(Path(test_file), options.get("column"), options.get("encoding"), dialogues=False)
    if task_name is None and "groups" in options:
        if unused_names := sorted(options.keys() - {"groups", "column", "encoding"}):
            raise InputError(f"the option {unused_names[0]} has no effect without --task.")
        return _TestSet(None, None, str(test_file), posts, parse_groups_option(options["groups"]))
    task_name = task_name or _DEFAULT_TASK
    if "column" not in resolve_task_class(str(task_name), options).option_names:
        options.pop("column", None)
    task = _open_quadruple_task(task_name, data_dir, options)
    return _TestSet(task, None, str(test_file), posts, task.groups)


def _is_utf8(path: Path) -> bool:
    try:
        read_text(path)
    except InputError:
        return False
    return True


def validate_submission(
    file: Path | str,
    task: Path | str | None = None,
    split: str | None = None,
    *,
    test_file: Path | str | None = None,
    field: str | None = None,
    id_field: str | None = None,
    data_dir: Path | str | None = None,
    **task_options: Any,
) -> list[Defect]:
    """List the defects of a submission.

    Args:
        file: The submission, or any prediction file.
        task: The name or path of a quadruple task. Defaults to `ccl25`.
        split: The split that `file` answers. Defaults to the task's first test split.
        test_file: A file of unlabelled posts that `file` answers, in place of `split`.
        field, id_field, data_dir: As for `harness.score`.
        **task_options: Options of the task. With `test_file`, `column` and `encoding` apply to that file too, and
            `groups` needs no task.

    Returns:
        The defects. A valid file has none.

    Raises:
        InputError: If an argument is invalid, or a file cannot be read.
    """
    test_set, path = _load_test_set(task, split, test_file, data_dir, task_options), Path(file)
    # A submission is UTF-8 whatever the encoding of the dataset, so `encoding` applies only to an invalid one.
    is_table = get_content_suffix(path) in TABLE_SUFFIXES
    encoding = task_options.get("encoding") if is_table or not _is_utf8(path) else "utf-8"
    answer_file = test_set.read_answers(path, ColumnSelection(field, id_field, encoding=encoding))
    defects = find_file_defects(answer_file, test_set.posts, test_set.groups)
    if is_table or encoding != "utf-8":
        defect_type = "not plain text" if is_table else "not UTF-8"
        defects.insert(0, Defect(defect_type, len(test_set.posts), [], "`harness submit` converts it"))
    return defects


def _open_quadruple_system(source: Path) -> TrainedSystem:
    trained_system = TrainedSystem.open(source)
    if (family := trained_system.system_class.family) != FAMILY:
        raise InputError(f"{source} does not predict quadruples: its task family is '{family}'.")
    return trained_system


def _check_run_groups(source: Path, test_set: _TestSet) -> None:
    if source.is_dir():
        groups = get_schema_groups(_open_quadruple_system(source).metadata.task_schema)
        if not set(groups) <= set(test_set.groups):
            raise InputError(
                f"{source} predicts the groups {GROUP_SEPARATOR.join(groups)}, and {test_set.name} has "
                f"{GROUP_SEPARATOR.join(test_set.groups)}. Pass the run's own --task, or --test-file alone."
            )


def _collect_run_answers(source: Path, test_set: _TestSet, runs_dir: Path | str | None) -> tuple[list[Answer], int]:
    """Return the run's answers, predicting them if they are not stored, and the training overlap count."""
    task, split = test_set.task, test_set.split
    _check_run_groups(source, test_set)
    if not (task and split and task.has_gold(split)):
        trained_system = _open_quadruple_system(source)
        predictions = predict_all(trained_system.load_system(), test_set.posts, None)
        overlap_count = trained_system.count_overlap([post.text for post in test_set.posts])
    else:
        predictions, overlap_count = collect_run_predictions(source, task, split, runs_dir), 0
    return require_records(source, predictions), overlap_count


def _count_group_order(test_set: _TestSet, answers: Sequence[Answer]) -> GroupOrder:
    """Return the most common order of groups in the task's training data or, without a task, in `answers`."""
    if task := test_set.task:
        return GroupOrder.from_examples([*task.get_examples("train"), *task.get_examples("dev")], task.groups)
    return GroupOrder(quad.group for answer in answers for quad in answer.quads)


def write_submission(
    source: Path | str,
    output: Path | str,
    task: Path | str | None = None,
    split: str | None = None,
    *,
    test_file: Path | str | None = None,
    field: str | None = None,
    id_field: str | None = None,
    data_dir: Path | str | None = None,
    runs_dir: Path | str | None = None,
    **task_options: Any,
) -> SubmissionReport:
    """Convert a run or a prediction file to a submission, which is written only if it passes validation.

    Args:
        source: A run directory or a prediction file.
        output: The text file to write.
        task, split, test_file, field, id_field, data_dir, **task_options: As for `validate_submission`. With
            `test_file`, a run that was trained on a user's file supplies its own groups and needs no task.
        runs_dir: The parent of the run that is created if `source` has no predictions for `split`.

    Returns:
        The number of lines and of each change.

    Raises:
        InputError: If an argument is invalid, a file cannot be read, or `output` is one of the inputs.
        CheckFailedError: If `source` answers other posts, or was trained on the posts of a labelled split.
        EngineError: If the run's engine fails on a post.
    """
    source, output = Path(source), Path(output)
    check_outputs([output], [source, test_file, task])
    entry.check_entry_name(output)
    if is_run(source) and (field or id_field):
        raise InputError(f"--field and --id-field apply to a prediction file, and {source} is a run.")
    if source.is_dir() and test_file and not task and not task_options.get("groups"):
        metadata = _open_quadruple_system(source).metadata
        groups = get_schema_groups(metadata.task_schema)
        if groups != GROUPS or not metadata.task_class.sources:
            task_options["groups"] = list(groups)
    if source.is_dir() and not test_file and not split and (scored_run := find_scored_run(source)):
        result = scored_run.result
        is_same_task = result.task == Path(task or _DEFAULT_TASK).name
        split = result.split if is_same_task and result.split.startswith("test") else None
    test_set = _load_test_set(task, split, test_file, data_dir, task_options)
    check_outputs([output], test_set.task.list_files() if test_set.task else ())
    change_counts: Counter[str] = Counter()
    overlap_count = 0
    if is_run(source):
        answers, overlap_count = _collect_run_answers(source, test_set, runs_dir)
    else:
        fields = ColumnSelection(field, id_field, encoding=task_options.get("encoding"))
        file = test_set.read_answers(source, fields)
        answers, change_counts = entry.collect_aligned_answers(file, len(test_set.posts), test_set.name)

    group_order = _count_group_order(test_set, answers)
    final_answers, fallback_count = [], 0
    for answer, post in zip(answers, test_set.posts, strict=True):
        quads, changes = finalize_quads(answer, post, group_order, test_set.groups)
        change_counts.update(sorted(changes))
        fallback_count += not quads
        final_answers.append(Answer(quads or (build_fallback_quad(post),)))
    entry.write_if_valid(output, final_answers, test_set.posts, test_set.groups)
    changes_by_count = dict(change_counts.most_common())
    return SubmissionReport(len(answers), test_set.name, fallback_count, changes_by_count, overlap_count)
