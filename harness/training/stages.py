"""Training as cached stages. Torch is imported only when a stage has to be built."""

import shutil
from collections.abc import Callable, Collection, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.cache.stages import MANIFEST_FILE
from harness.config.training import SftSettings, TrainingSettings
from harness.errors import InputError
from harness.system import Training
from harness.training.demonstrations import Demonstration
from harness.training.launcher import TRAINING_LOG_FILE, launch_job
from harness.util.files import read_json

__all__ = ["ModelSource", "build_derived_stage", "remove_stage_weights", "sft_stage", "tuning_stage"]

ModelSource = str | Path
"""A pretrained model of the recipe (`str`), or the directory of a previous stage (`Path`)."""


def build_derived_stage(
    training: Training[Any], name: str, base: ModelSource, key: Any, build: Callable[[Path], None]
) -> Path:
    """Call `training.stage` for a stage that reads the weights in `base`, and add their digest to `key`."""
    if isinstance(base, Path):
        return training.stage(name, [read_json(base / MANIFEST_FILE)["digest"], key], build, [])
    return training.stage(name, key, build, [base])


def remove_stage_weights(stage_directory: Path) -> None:
    """Remove an intermediate model from a trained system. Its curve and its manifest, which marks its use, remain."""
    for path in stage_directory.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name not in (MANIFEST_FILE, TRAINING_LOG_FILE):
            path.unlink()


def tuning_stage(
    training: Training[Any],
    name: str,
    function: str,
    base: ModelSource,
    settings: TrainingSettings,
    *,
    build_dev: Callable[[], Collection[Any]] | None = None,
    **arguments: Any,
) -> Path:
    """Run a training function on the run's hardware, as a cached stage.

    Args:
        training: The argument of `System.train`.
        name: The name of the stage's directory in `System.folder`.
        function: The training function, as `module:function`. It receives the output directory, the hardware, `base`,
            `settings` and `arguments`.
        base: The model to start from.
        settings: The optimiser and batch settings.
        build_dev: Returns the dev examples, which `function` receives as `dev`. It is called only if
            `settings.dev_loss_steps` is set.
        **arguments: Further arguments of `function`. They are part of the cache key, and must survive a JSON round
            trip because a worker process may receive them.

    Returns:
        The stage's directory.

    Raises:
        InputError: If `settings` requests a dev loss without dev examples, or a tracker that is not installed.
        HarnessError: If the job rejects its input, or a worker process fails.
    """
    if settings.dev_loss_steps:
        if not (build_dev and training.dev):
            cause = "the dev split is empty, as under --refit" if build_dev else "this system computes no dev loss"
            raise InputError(f"dev_loss_steps={settings.dev_loss_steps} has no effect on stage '{name}': {cause}.")
        arguments["dev"] = build_dev()
    hardware = training.hardware if settings.supports_sharding else training.hardware.disable_sharding()

    def build(output_directory: Path) -> None:
        if settings.report_to and not find_spec(settings.report_to):
            raise InputError(f"report_to={settings.report_to} needs its package. Run: pip install {settings.report_to}")
        launch_job(function, {"base": str(base), "settings": settings, **arguments}, hardware, output_directory)

    return build_derived_stage(training, name, base, [function, settings, arguments, hardware], build)


def sft_stage(
    training: Training[Any],
    name: str,
    base: ModelSource,
    demonstrations: Sequence[Demonstration],
    settings: SftSettings,
    seed: int,
    build_dev: Callable[[], Sequence[Demonstration]] | None = None,
) -> Path:
    """Fine-tune a chat model on `demonstrations`, as a cached stage.

    Args:
        training: The argument of `System.train`.
        name: The name of the stage's directory in `System.folder`.
        base: The model to start from.
        demonstrations: The chats and their target answers. The loss covers only the answers.
        settings: The optimiser, batch and truncation settings.
        seed: The seed of the batch order and of any new weights.
        build_dev: Returns the demonstrations of the dev split. It is called only if `settings.dev_loss_steps` is set.

    Returns:
        The directory of the tuned model, which `System.open_engine` accepts.

    Raises:
        InputError: If `demonstrations` is empty.
        HarnessError: If a worker process fails.
    """
    if not demonstrations:
        raise InputError(f"stage '{name}' has no example to train on. Check the train split and --train-limit.")
    function = "harness.training.sft:fine_tune"
    return tuning_stage(
        training, name, function, base, settings, build_dev=build_dev, demonstrations=demonstrations, seed=seed
    )
