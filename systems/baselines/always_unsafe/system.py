"""The constant baseline of the safety tasks."""

from collections.abc import Sequence

from benchmarks.safety.guard import Assessment, Guard, GuardRecipe
from benchmarks.safety.records import Verdict
from harness.records import Example, Input
from harness.system import Training


class AlwaysUnsafeRecipe(GuardRecipe):
    @property
    def needs_training(self) -> bool:
        return False


class AlwaysUnsafe(Guard[AlwaysUnsafeRecipe]):
    """Predicts unsafe for every input."""

    recipe_type = AlwaysUnsafeRecipe

    def fit(self, training: Training[Verdict], examples: Sequence[Example[Verdict]]) -> None:
        """Do nothing, since the prediction is constant."""

    def assess(self, inputs: Sequence[Input]) -> list[Assessment]:
        return [Assessment(1.0) for _ in inputs]
