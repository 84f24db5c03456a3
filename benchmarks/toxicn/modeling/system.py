"""The base class of quadruple systems: the task's groups, extra training data and the language of the posts."""

from collections import Counter
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, TypeVar

from benchmarks.toxicn.formats.labelled import read_training_examples
from benchmarks.toxicn.modeling.language import is_mostly_chinese
from benchmarks.toxicn.modeling.targets import Post, build_training_posts
from benchmarks.toxicn.records import FAMILY, GROUP_SEPARATOR, GROUPS, Answer, get_schema_groups, is_group
from harness.config.recipe import Recipe
from harness.engines.contract import render_template
from harness.errors import InputError
from harness.records import Example
from harness.system import DataFile, System, Training
from harness.util.console import logger
from harness.util.files import read_json, write_json

__all__ = ["QuadrupleRecipe", "QuadrupleSystem"]

_LANGUAGE_FILE = "language.json"
_MAX_UNKNOWN_GROUP_SHARE = 0.05


class QuadrupleRecipe(Recipe):
    """The settings that all quadruple systems share.

    Args:
        extra_data: A UTF-8 file of labelled posts to train on in addition to the task's.
    """

    extra_data: Path | None = None

    def list_files(self) -> list[Path]:
        return [self.extra_data] if self.extra_data else []


AnyQuadrupleRecipe = TypeVar("AnyQuadrupleRecipe", bound=QuadrupleRecipe)


class QuadrupleSystem(System[AnyQuadrupleRecipe, Answer]):
    """A system that predicts quadruples. Its `train` and `get_stage_texts` start with `load_training_examples`."""

    family = FAMILY
    recipe_type: ClassVar[type[Recipe]] = QuadrupleRecipe

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The task's groups, without `non-hate`."""
        return get_schema_groups(self.schema)

    @cached_property
    def is_chinese(self) -> bool:
        """Whether the training posts are Chinese. Systems stored without this information were trained on Chinese."""
        path = self.folder / _LANGUAGE_FILE
        return not path.exists() or bool(read_json(path)["chinese"])

    @property
    def is_toxicn_domain(self) -> bool:
        """Whether ToxiCN's lexicon, its auxiliary posts and the Chinese instructions apply to the training posts."""
        return self.is_chinese and self.groups == GROUPS

    @property
    def ngram_range(self) -> tuple[int, int]:
        """The lengths of character n-gram features. A Chinese word has about two characters."""
        return (1, 2) if self.is_chinese else (1, 4)

    def load_task_prompt(self, name: str) -> str:
        """Load a prompt for the task's groups and language.

        Args:
            name: As for `load_prompt`. Outside ToxiCN's domain, a leading `full` is replaced by `general`.

        Returns:
            The prompt, with the task's groups in place of `{groups}`.
        """
        if not self.is_toxicn_domain and name.partition("/")[0] == "full":
            name = name.replace("full", "general", 1)
        return render_template(self.load_prompt(name), groups=GROUP_SEPARATOR.join(self.groups))

    def load_training_examples(self, training: Training[Answer]) -> list[Example[Answer]]:
        """Combine the training examples with the recipe's `extra_data`, and store their language in `folder`.

        Args:
            training: The training examples, and the leakage filter that the extra examples must pass.

        Returns:
            The examples to train on.

        Raises:
            InputError: If `extra_data` is invalid, no post is left, or over 5% of the quadruples have a group that
                the task lacks.
        """
        examples = [*training.examples, *self._load_extra_examples(training)]
        self._check_groups(examples, training)
        self.is_chinese = is_mostly_chinese([example.input.text for example in examples])
        write_json(self.folder / _LANGUAGE_FILE, {"chinese": self.is_chinese})
        return examples

    def load_training_posts(self, training: Training[Answer]) -> list[Post]:
        """Return the result of `load_training_examples` with normalised gold."""
        return build_training_posts(self.load_training_examples(training), self.groups)

    def count_training_examples(self, training: Training[Answer]) -> int:
        return len(training.examples) + len(self._load_extra_examples(training))

    def classify_files(self) -> dict[str, DataFile | None]:
        return super().classify_files() | {_LANGUAGE_FILE: None}

    def report_skipped_resources(self, training: Training[Answer], **is_enabled_by_key: bool) -> None:
        """Outside ToxiCN's domain, log and report the enabled recipe keys that are skipped because they read ToxiCN."""
        keys = [key for key, is_enabled in is_enabled_by_key.items() if is_enabled]
        if keys and not self.is_toxicn_domain:
            training.report["skipped"] = f"{', '.join(keys)}: ToxiCN fits only Chinese posts with the built-in groups"
            logger.info(f"Skipping {training.report['skipped']}.")

    def _load_extra_examples(self, training: Training[Answer]) -> list[Example[Answer]]:
        if self.recipe.extra_data is None:
            return []
        # Packing groups demonstrations by id, so the ids must differ from the task's.
        examples = [
            replace(example, input=replace(example.input, id=f"extra_data/{example.input.id}"))
            for example in read_training_examples(self.recipe.extra_data, self.groups)
        ]
        admitted_examples = training.leaks.admit("extra_data", examples, lambda example: example.input.text)
        training.report["extra_examples"] = len(admitted_examples)
        training.report["examples"] = len(training.examples) + len(admitted_examples)
        return admitted_examples

    def _check_groups(self, examples: list[Example[Answer]], training: Training[Answer]) -> None:
        fields = [quad.group for example in examples for quad in example.gold.quads]
        unknown_counts = Counter(field for field in fields if not is_group(field, self.groups))
        if unknown_counts.total() > max(1, _MAX_UNKNOWN_GROUP_SHARE * len(fields)):
            raise InputError(
                f"{unknown_counts.total():,} of {len(fields):,} training quadruples have a group that the task lacks, "
                f"such as '{unknown_counts.most_common(1)[0][0]}'. The task's groups are "
                f"{GROUP_SEPARATOR.join(self.groups)}. Relabel the training data, or, if the task is your own file, "
                "list every group with --groups."
            )
        if unknown_counts.total() == len(fields):
            raise InputError("no training post has a quadruple with one of the task's groups. Check --train-on.")
        if unknown_counts:
            training.report["quadruples_with_unknown_groups"] = unknown_counts.total()
            logger.info(f"Training quadruples skipped for a group that the task lacks: {unknown_counts.total():,}.")
