from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.safety.guard import Assessment, Guard, GuardRecipe


@dataclass
class GuardScript:
    """The assessment of each input, and the calls recorded during one test."""

    assess: Callable = lambda item: Assessment(0.1 if "спасибо" in item.text else 0.9)
    batches: list = field(default_factory=list)
    cache_paths: list = field(default_factory=list)


class ScriptedRecipe(GuardRecipe):
    @property
    def needs_training(self):
        return False


class ScriptedGuard(Guard):
    recipe_type = ScriptedRecipe
    script: GuardScript
    """Set by `install_scripted_guard` for the duration of one test."""

    def fit(self, training, examples):
        raise AssertionError("a guard that needs no training must not be fitted")

    def assess(self, inputs):
        self.script.batches.append(list(inputs))
        self.script.cache_paths.append(self._response_cache_path)
        return [self.script.assess(item) for item in inputs]


def install_scripted_guard(register_plugin, monkeypatch):
    """Register the system `scripted` for the current test, and return its script."""
    register_plugin("system", "scripted", "tests.support.scripted_guard.system:ScriptedGuard")
    monkeypatch.setattr(ScriptedGuard, "script", GuardScript(), raising=False)
    return ScriptedGuard.script
