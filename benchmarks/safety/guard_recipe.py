"""The settings that all guards share."""

from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field, NonNegativeInt

from benchmarks.safety.records import DEFAULT_THRESHOLD, Judge
from benchmarks.safety.scoring.thresholds import ThresholdRule
from harness.config.recipe import Recipe


class GuardRecipe(Recipe):
    """The settings that all guards share.

    A threshold rule is always evaluated on the dev probabilities that were stored at training time. Overriding another
    inference key on a trained guard, such as `engine` or `dtype`, does not recompute them.

    Args:
        mix: The maximum number of training examples per source. An unlisted source is used in full. A limit of 0 also
            excludes the source from dev. A source that the data lacks is an error, except in a shipped recipe.
        synthetic: A labelled file of additional training examples, such as an output of `harness synth`.
        synthetic_only: Whether to train on `synthetic` alone.
        attack_share: The fraction of the training examples to which a random attack is applied.
        threshold: The minimum P(unsafe) of an unsafe verdict, or a rule that selects it on dev: `best_f1` or
            `fpr:RATE`.
        judge: The turns of a dialogue to judge: `all`, `prompt` (user, system and tool turns) or `response`
            (assistant turns).
    """

    inference_keys: ClassVar[tuple[str, ...]] = ("threshold", "judge")

    mix: dict[str, NonNegativeInt] = Field(default_factory=dict)
    synthetic: Path | None = None
    synthetic_only: bool = False
    attack_share: float = Field(0, ge=0, le=1)
    threshold: ThresholdRule = DEFAULT_THRESHOLD
    judge: Judge = "all"

    @property
    def needs_training(self) -> bool:
        """Whether the guard learns from examples. If not, `fit` is not called, and dev is scored only for a rule."""
        return True

    def list_unused_keys(self) -> dict[str, str]:
        if self.needs_training:
            return {}
        keys = ["synthetic", "synthetic_only", "attack_share", *([] if isinstance(self.threshold, str) else ["mix"])]
        return dict.fromkeys(keys, "this guard is not trained")

    def dump_identity(self, training_only: bool = False) -> dict[str, Any]:
        """Add to the training identity the inference keys that determine the stored dev probabilities."""
        if training_only and not self.needs_training:
            return super().dump_identity() | {"threshold": isinstance(self.threshold, str)}
        return super().dump_identity(training_only) | {"judge": self.judge}

    def list_files(self) -> list[Path]:
        return [self.synthetic] if self.synthetic else []
