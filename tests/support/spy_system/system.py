from dataclasses import dataclass, field

from benchmarks.toxicn.records import FAMILY, Answer, Quad
from harness.config.engine import EngineSettings
from harness.config.recipe import Recipe, StageSpec
from harness.config.training import SftSettings
from harness.records import Prediction
from harness.system import System


@dataclass
class SpyState:
    """The calls recorded during one test, and the errors to inject."""

    trainings: list = field(default_factory=list)
    predicted_inputs: list = field(default_factory=list)
    prediction_recipes: list = field(default_factory=list)
    teacher_stage_count: int = 0
    errors_by_id: dict = field(default_factory=dict)


class SpyRecipe(Recipe):
    inference_keys = ("group", "engine")

    group: str = "non-hate"
    depth: int = 1
    weights: str | None = None
    sft: SftSettings | None = None
    engine: EngineSettings = EngineSettings()
    teacher: EngineSettings | None = None

    def stages(self):
        return [StageSpec("spy", self.weights, self.sft)] if self.weights else []


class SpySystem(System):
    family = FAMILY
    recipe_type = SpyRecipe
    chunk_size = 4
    state: SpyState
    """Set by `install_spy_system` for the duration of one test."""

    def train(self, training):
        self.state.trainings.append(training)
        if self.recipe.teacher:
            training.stage("teacher", [self.recipe.teacher], self._build_teacher_stage)
        (self.folder / "target").write_text("NULL")

    def _build_teacher_stage(self, output_directory):
        self.state.teacher_stage_count += 1

    def predict(self, inputs):
        for item in inputs:
            if item.id in self.state.errors_by_id:
                raise self.state.errors_by_id[item.id]
        self.state.predicted_inputs += inputs
        self.state.prediction_recipes.append(self.recipe)
        target = (self.folder / "target").read_text()
        return [
            Prediction(item.id, Answer((Quad.from_group(target, item.text[-5:], self.recipe.group),)))
            for item in inputs
        ]


def install_spy_system(register_plugin, monkeypatch):
    """Register the system `spy` for the current test, and return its empty state."""
    register_plugin("system", "spy", "tests.support.spy_system.system:SpySystem")
    monkeypatch.setattr(SpySystem, "state", SpyState(), raising=False)
    return SpySystem.state
