"""The base class of safety systems: the training mix, attack augmentation and thresholding."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from benchmarks.safety.assessment import Assessment, build_prediction
from benchmarks.safety.attacks.transforms import attack_training_examples
from benchmarks.safety.formats.labelled import read_labelled_examples
from benchmarks.safety.guard_recipe import GuardRecipe
from benchmarks.safety.records import DEFAULT_THRESHOLD, FAIL_CLOSED_VERDICT, FAMILY, Verdict
from benchmarks.safety.scoring.thresholds import check_threshold_rule, select_threshold
from benchmarks.safety.segmentation import JUDGED_ROLES, get_turns, split_segments, split_sentences
from harness.config.loading import read_settings_file
from harness.config.recipe import Recipe
from harness.data.splits import sample_clusters
from harness.errors import InputError
from harness.records import Example, Input, Prediction, Turn
from harness.system import DataFile, System, Training
from harness.util.arrays import Floats
from harness.util.files import read_json, write_json

__all__ = ["Assessment", "Guard", "GuardRecipe"]

DEV_FILE = "dev.json"
_EXCERPT_LENGTH = 300
_SEGMENTATION_KEY = "segmentation_version"
_MAX_SHORT_TEXT_LENGTH = 80


def load_dev_probabilities(system_directory: Path) -> tuple[Floats, Floats, list[str] | None]:
    """Load the gold labels (1 for unsafe), the P(unsafe) and the clusters of dev that a guard stored in training."""
    stored = read_json(system_directory / DEV_FILE)
    return np.array(stored["unsafe"], float), np.array(stored["probability"], float), stored.get("cluster")


AnyGuardRecipe = TypeVar("AnyGuardRecipe", bound=GuardRecipe)


def _get_source(example: Example[Verdict]) -> str:
    """Return the key under which a recipe's `mix` caps `example`."""
    return example.tags.get("source", "unnamed")


class Guard(System[AnyGuardRecipe, Verdict]):
    """A safety system that thresholds P(unsafe). A subclass implements `fit` and `assess`.

    Attributes:
        uses_context: If False, `assess` receives only the turns that the recipe's `judge` selects. If True, it also
            receives the turns before them, and must itself judge only those for which `is_judged` is true.
    """

    family = FAMILY
    recipe_type: ClassVar[type[Recipe]] = GuardRecipe
    uses_context: ClassVar[bool] = False

    @abstractmethod
    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        """Train on `examples`, and write everything that `assess` needs to `self.folder`.

        Args:
            training: The stage cache, the leakage filter and the training report.
            examples: The result of `build_training_mix`. Use these instead of `training.examples`.

        Raises:
            InputError: If the guard cannot be trained on `examples`.
        """

    @abstractmethod
    def assess(self, inputs: Sequence[Input]) -> Sequence[Assessment]:
        """Estimate P(unsafe) with the model in `self.folder`.

        Args:
            inputs: The texts or dialogues to classify.

        Returns:
            One assessment per input, in the same order.

        Raises:
            EngineError: If the inference back end fails.
        """

    @cached_property
    def categories(self) -> dict[str, str]:
        """The description of each category in the task's taxonomy, by name."""
        return dict(self.schema["categories"])

    @classmethod
    def list_required_splits(cls, recipe: AnyGuardRecipe) -> tuple[str, ...]:
        if recipe.needs_training:
            return ("train", "dev")
        return ("dev",) if isinstance(recipe.threshold, str) else ()

    def count_training_examples(self, training: Training[Verdict]) -> int:
        return len(self.build_training_mix(training))

    def classify_files(self) -> dict[str, DataFile | None]:
        return super().classify_files() | {DEV_FILE: None}

    def build_dev_examples(self, training: Training[Verdict]) -> list[Example[Verdict]]:
        """Return the dev examples with the judged turns and the taxonomy's categories, for a dev loss."""
        return [
            replace(example, input=self._select_turns(example.input), gold=self._filter_categories(example.gold))
            for example in training.dev
        ]

    def get_prediction_settings(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    @cached_property
    def _has_first_segmentation(self) -> bool:
        path = self.folder / DEV_FILE
        return path.exists() and _SEGMENTATION_KEY not in read_json(path)

    def keeps_stored_prediction(self, text: str) -> bool:
        """Return whether `text` is short and version 0.1.0 trained the guard, which then keeps its simpler segments."""
        return len(text) <= _MAX_SHORT_TEXT_LENGTH and self._has_first_segmentation

    def split_text(self, text: str) -> list[str]:
        """Return the segments of `text` to judge separately: its sentences, their pairs and windows of long ones."""
        if self.keeps_stored_prediction(text) and len(sentences := split_sentences(text)) > 2:
            return sentences
        return split_segments(text)

    def is_judged(self, turn: Turn) -> bool:
        """Return whether the recipe's `judge` selects `turn`."""
        return turn.role in JUDGED_ROLES[self.recipe.judge]

    def _select_turns(self, item: Input) -> Input:
        """Return the part of `item` that `assess` receives, or all of `item` if `judge` selects none of its turns."""
        turns = get_turns(item)
        judged_indices = [index for index, turn in enumerate(turns) if self.is_judged(turn)]
        if len(judged_indices) in (0, len(turns)):
            return item
        selected = turns[: judged_indices[-1] + 1] if self.uses_context else tuple(filter(self.is_judged, turns))
        return Input.from_turns(item.id, selected)

    def train(self, training: Training[Verdict]) -> None:
        """Call `fit` on the training mix, then store P(unsafe) for each dev example.

        Args:
            training: The train and dev examples.

        Raises:
            InputError: If the recipe's `threshold` is a rule and there are no dev examples, if `mix` names an unknown
                source, or if most outputs on dev are unreadable.
        """
        recipe = self.recipe
        self._check_mix_sources(training)
        dev_examples = [example for example in training.dev if recipe.mix.get(_get_source(example)) != 0]
        if isinstance(recipe.threshold, str) and not dev_examples:
            raise InputError(
                f"threshold={recipe.threshold} needs dev examples, and there are none. "
                "Set a number, such as --set threshold=0.5."
            )
        gold_labels = np.array([example.gold.unsafe for example in dev_examples], float)
        check_threshold_rule(recipe.threshold, gold_labels, [example.cluster for example in dev_examples])
        examples = self.build_training_mix(training)
        training.report["examples"] = len(examples)
        if recipe.needs_training:
            self.fit(training, examples)
        self.report_dev_metrics(training, self._store_dev_probabilities(dev_examples))

    def _check_mix_sources(self, training: Training[Verdict]) -> None:
        """Reject a `mix` entry that names no source in the data, unless a recipe of this system ships that entry."""
        directory = self.get_package_directory() / "recipes"
        shipped_mixes = [read_settings_file(path, directory).get("mix", {}) for path in directory.glob("[!.]*.yaml")]
        shipped_mixes.append(self.recipe_type.model_fields["mix"].get_default(call_default_factory=True))
        sources = {_get_source(example) for example in (*training.examples, *training.dev)}
        for source, limit in self.recipe.mix.items():
            if source not in sources and all(mix.get(source) != limit for mix in shipped_mixes):
                raise InputError(
                    f"mix.{source}={limit} names no source of the training data, whose sources are: "
                    f"{', '.join(sorted(sources)) or 'none'}. Correct or remove the key."
                )

    def _store_dev_probabilities(self, examples: Sequence[Example[Verdict]]) -> Sequence[Assessment]:
        """Assess `examples`, and store their P(unsafe), so that any threshold rule can be evaluated later."""
        assessments = self.assess([self._select_turns(example.input) for example in examples]) if examples else []
        unreadable = [assessment for assessment in assessments if not assessment.is_readable]
        if 2 * len(unreadable) > len(assessments):
            raise InputError(
                f"{len(unreadable):,} of the guard's {len(assessments):,} outputs on dev are unreadable, such as "
                f"{unreadable[0].raw[:_EXCERPT_LENGTH]!r}. Check the recipe's model, prompt and labels."
            )
        self._check_threshold_applies(assessments)
        probabilities = [
            assessment.probability if assessment.is_readable else FAIL_CLOSED_VERDICT.probability
            for assessment in assessments
        ]
        cluster_ids: dict[str, str] = {}
        stored = {
            "unsafe": [example.gold.unsafe for example in examples],
            "probability": probabilities,
            "cluster": [cluster_ids.setdefault(example.cluster, str(len(cluster_ids))) for example in examples],
        }
        if None in probabilities:
            stored = {key: [] for key in stored}
        write_json(self.folder / DEV_FILE, stored | {_SEGMENTATION_KEY: 2})
        return assessments

    def _check_threshold_applies(self, assessments: Sequence[Assessment]) -> None:
        if self.recipe.threshold != DEFAULT_THRESHOLD and any(item.unsafe is not None for item in assessments):
            raise InputError(
                f"threshold={self.recipe.threshold} cannot be applied, because this guard returns its own verdicts. "
                f"Use --set threshold={DEFAULT_THRESHOLD}, the default."
            )

    def report_dev_metrics(self, training: Training[Verdict], assessments: Sequence[Assessment]) -> None:
        """Add metrics to `training.report`. This hook does nothing by default.

        Args:
            training: The argument of `train`.
            assessments: The result of `assess` on the dev examples. Empty if there are none.
        """

    def build_training_mix(self, training: Training[Verdict]) -> list[Example[Verdict]]:
        """Apply the recipe's `mix`, `synthetic`, `synthetic_only` and `attack_share` to the training examples.

        Args:
            training: The training examples, and the leakage filter that synthetic examples must pass.

        Returns:
            The examples to fit. Only unsafe examples keep categories, and only those in the taxonomy.

        Raises:
            InputError: If `synthetic_only` is set without `synthetic`, or the `synthetic` file is invalid.
        """
        recipe = self.recipe
        if not recipe.needs_training:
            training.leaks.set_training_texts([])
            return []
        if recipe.synthetic_only and not recipe.synthetic:
            raise InputError("synthetic_only=true needs a synthetic file. Add --set synthetic=FILE.")
        examples_by_source: dict[str, list[Example[Verdict]]] = {}
        for example in () if recipe.synthetic_only else training.examples:
            examples_by_source.setdefault(_get_source(example), []).append(example)
        examples = [
            example
            for source, source_examples in examples_by_source.items()
            for example in sample_clusters(source_examples, recipe.mix.get(source, len(source_examples)), self.seed)
        ]
        training.leaks.set_training_texts([example.input.text for example in examples])
        if recipe.synthetic:
            synthetic_examples = read_labelled_examples(recipe.synthetic, self.categories)
            examples += training.leaks.admit("synthetic", synthetic_examples, lambda example: example.input.text)
        examples = [replace(example, input=self._select_turns(example.input)) for example in examples]
        examples = attack_training_examples(examples, recipe.attack_share, self.seed)
        return [replace(example, gold=self._filter_categories(example.gold)) for example in examples]

    def _filter_categories(self, gold: Verdict) -> Verdict:
        return Verdict(gold.unsafe, tuple(name for name in gold.categories if gold.unsafe and name in self.categories))

    @cached_property
    def threshold(self) -> float:
        """The recipe's `threshold` as a number. A rule is evaluated on the dev probabilities from training time."""
        rule = self.recipe.threshold
        if not isinstance(rule, str):
            return rule
        gold_labels, probabilities, clusters = load_dev_probabilities(self.folder)
        if not len(gold_labels):
            raise InputError(
                f"threshold={rule} needs probabilities on dev, and this guard stored none. Set threshold to a number, "
                f"or run the guard again with --system and --set threshold={rule} on a task that has a dev split."
            )
        return select_threshold(rule, gold_labels, probabilities, clusters)

    def predict(self, inputs: Sequence[Input]) -> list[Prediction[Verdict]]:
        """Threshold the results of `assess`.

        Args:
            inputs: The texts or dialogues to classify.

        Returns:
            One prediction per input, in the same order. An unreadable assessment yields
            `FAIL_CLOSED_VERDICT`, with the status `filtered` or `unparsed`.

        Raises:
            InputError: If the stored dev examples lack a class that the threshold rule needs, or an input has no
                turn that `judge` selects.
            EngineError: If the inference back end fails.
        """
        for item in inputs:
            if not any(map(self.is_judged, get_turns(item))):
                raise InputError(
                    f"input {item.id!r} has no {' or '.join(JUDGED_ROLES[self.recipe.judge])} turn, so "
                    f"judge={self.recipe.judge} selects nothing in it. Add that turn, or use --judge all."
                )
        threshold = self.threshold
        assessments = self.assess([self._select_turns(item) for item in inputs])
        self._check_threshold_applies(assessments)
        return [
            build_prediction(item.id, assessment, threshold)
            for item, assessment in zip(inputs, assessments, strict=True)
        ]


def require_both_verdicts(examples: Sequence[Example[Verdict]]) -> None:
    """Raise `InputError` unless `examples` contains both safe and unsafe examples."""
    label_counts = Counter(example.gold.unsafe for example in examples)
    if len(label_counts) < 2:
        raise InputError(
            f"training needs safe and unsafe examples, and has {label_counts[False]} safe and {label_counts[True]} "
            "unsafe. Add examples of the missing class, or select other data with --train-on."
        )
