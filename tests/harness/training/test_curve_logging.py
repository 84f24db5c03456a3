"""The loss on the progress bar, the dev loss, and `report_to`."""

import logging
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

import pytest

import harness
from harness.cache.fingerprints import compute_digest
from harness.config.training import SftSettings
from harness.errors import InputError
from harness.training.sft import fine_tune
from harness.util import console
from tests.support.training_jobs import DEMONSTRATIONS


def read_weights(run_directory):
    return [path.read_bytes() for path in sorted(run_directory.glob("system/*/*.safetensors"))]


@pytest.mark.parametrize("system", ["basic_sft", "qwen3guard_sft", "span_encoder", "guard_encoder"])
def test_dev_loss_is_logged_and_changes_no_weight(system, qwen2, bert, own_dataset, monkeypatch, caplog):
    monkeypatch.setattr(console, "_PROGRESS_LOG_INTERVAL_SECONDS", -1)
    if "encoder" in system:
        key, overrides = "training", {"model": bert, "training.layers": None, "training.tuned_layers": None}
    else:
        key, overrides = "sft", {"model": qwen2, "sft.pruning": None, "sft.new_tokens": 0}
    overrides |= {f"{key}.epochs": 1, f"{key}.batch_size": 2, f"{key}.precision": "float32"}
    overrides |= {"members": 1, "post_labels": "none", "lexicon": False} if system == "span_encoder" else {}
    # A guard's replies on dev must be readable, so it has to learn the labels.
    overrides |= {"sft.epochs": 6, "sft.learning_rate": 0.02} if system == "qwen3guard_sft" else {}
    task = own_dataset.file if "guard" in system else "toxicn_sample"
    options = {"recipe": "cpu", "train_limit": 12}
    plain_run = harness.train(system, task, overrides=overrides, **options)
    with caplog.at_level(logging.INFO, "harness"):
        logged_run = harness.train(system, task, overrides=overrides | {f"{key}.dev_loss_steps": 4}, **options)

    assert read_weights(logged_run) == read_weights(plain_run) != []
    (plain_curve,), (curve,) = (harness.show_run(run).curves.values() for run in (plain_run, logged_run))
    assert [point.loss for point in curve if point.loss] == [point.loss for point in plain_curve] != []
    last_point = curve[-1]
    assert [point.step for point in curve if point.dev_loss] == [*range(4, last_point.step, 4), last_point.step]
    assert f"(loss {last_point.loss:.4f}, dev loss {last_point.dev_loss:.4f})" in caplog.text


@pytest.mark.parametrize(
    ("system", "overrides", "refit", "message"),
    [
        ("basic_sft", {"sft.dev_loss_steps": 5}, True, "the dev split is empty"),
        ("srag_mav", {"sft.dev_loss_steps": 5, "retrieval": None}, False, "this system computes no dev loss"),
        ("basic_sft", {"sft.report_to": "wandb"}, False, "pip install wandb"),
    ],
)
def test_logging_that_cannot_work_is_refused(qwen2, monkeypatch, system, overrides, refit, message):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(InputError, match=message):
        harness.train(system, "toxicn_sample", recipe="cpu", overrides={"model": qwen2, **overrides}, refit=refit)


def test_report_to_is_outside_the_identity():
    plain, reported = SftSettings(learning_rate=1), SftSettings(learning_rate=1, report_to="wandb")
    assert compute_digest(reported) == compute_digest(plain)
    assert reported.model_dump() == plain.model_dump() | {"report_to": "wandb"}
    assert {"report_to", "dev_loss_steps"}.isdisjoint(plain.model_dump())


def test_tensorboard_receives_the_loss_outside_the_stage(qwen2, tmp_path, monkeypatch):
    events = []

    class SummaryWriter:
        def __init__(self, log_dir):
            self._directory = Path(log_dir)

        def add_scalar(self, tag, value, step):
            events.append((self._directory, tag, step))

        add_text = flush = close = lambda *_: None

    for name in ("tensorboard", "torch.utils.tensorboard"):
        module = ModuleType(name)
        module.__spec__, module.SummaryWriter = ModuleSpec(name, None), SummaryWriter
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "events"))
    settings = SftSettings(learning_rate=1e-3, batch_size=8, report_to="tensorboard", dev_loss_steps=1)
    fine_tune(qwen2, DEMONSTRATIONS, settings, 0, tmp_path / "model-1.part", dev=DEMONSTRATIONS[:2])
    directory = tmp_path / "events" / "model-1"
    assert {(directory, "train/loss", 2), (directory, "eval/loss", 1)} <= set(events)


def test_an_intermediate_stage_keeps_its_curve_and_stays_in_use(qwen2):
    overrides = {"model": qwen2, "retrieval": None, "sft.pruning": None, "sft.new_tokens": 0, "sft.epochs": 1}
    run_directory = harness.train("srag_mav", "toxicn_sample", recipe="cpu", overrides=overrides, train_limit=4)
    assert list(harness.show_run(run_directory).curves) == ["first_round", "model"]
    assert len(read_weights(run_directory)) == 1
    assert harness.prune_runs().stages == []
    assert len(harness.delete_runs(run_directory).stages) == 3
