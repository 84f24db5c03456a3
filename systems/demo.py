"""The `harness demo` command."""

from harness.cli import options
from harness.errors import EXIT_INCOMPLETE, DataUnavailableError
from harness.util.console import logger, print_result

_TRAIN_LIMIT, _TEST_LIMIT = 200, 48


def run_demo(data_dir: options.DataDir = None, runs_dir: options.RunsDir = None) -> None:
    """Train, predict and score on a small subset, in a few minutes."""
    import harness
    from harness.data.sources import DataDirectory
    from harness.registry import open_task
    from harness.reporting.terminal import print_run

    task = "state_toxicn"
    try:
        real_task = open_task(task, DataDirectory(data_dir), {})
        for split in real_task.splits:
            real_task.get_examples(split)
    except DataUnavailableError as error:
        logger.warning(
            f"The real data is not available: {error}\nThe demo uses the bundled task toxicn_sample instead. "
            "It has only 30 training posts, so a score of 0 is normal."
        )
        task = "toxicn_sample"
    offline_overrides = {"lexicon": False, "post_labels": "none"} if task == "toxicn_sample" else {}
    for system, recipe, overrides in (
        ("tfidf", "cpu", {}),
        ("span_encoder", "quick", offline_overrides),
        ("srag_mav", "cpu", {}),
    ):
        run = harness.run(
            system,
            task,
            recipe=recipe,
            overrides=overrides,
            train_limit=_TRAIN_LIMIT,
            limit=_TEST_LIMIT,
            data_dir=data_dir,
            runs_dir=runs_dir,
        )
        print_run(run)
        print_result("")
        if not run.result.complete:
            raise SystemExit(EXIT_INCOMPLETE)
    print_result("For a full run: harness run --system span_encoder --task state_toxicn")
