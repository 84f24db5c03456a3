import multiprocessing
import signal
from pathlib import Path

import pytest
import torch
from transformers import Trainer

from harness.training import loop
from tests.support.training_jobs import load_flat_weights, train_model, train_until_killed


@pytest.mark.parametrize(
    ("method", "backbone", "resume_step"), [("sft", "qwen2", 7), ("classifier", "bert", 7), ("rl", "qwen2", 6)]
)
def test_killed_training_resumes_to_identical_weights(request, tmp_path, train_calls, method, backbone, resume_step):
    model = request.getfixturevalue(backbone)
    resumed, uninterrupted = tmp_path / "resumed", tmp_path / "uninterrupted"
    process = multiprocessing.get_context("spawn").Process(target=train_until_killed, args=(method, model, resumed))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    train_model(method, model, resumed)
    assert Path(train_calls[0].checkpoint).name == f"checkpoint-{resume_step}"
    train_model(method, model, uninterrupted)
    assert torch.equal(load_flat_weights(resumed), load_flat_weights(uninterrupted))


def test_truncated_checkpoint_is_ignored(qwen2, tmp_path, train_calls, monkeypatch):
    restarted, uninterrupted = tmp_path / "restarted", tmp_path / "uninterrupted"
    train = Trainer.train

    def interrupt_after_training(self, **options):
        train(self, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_INTERVAL_SECONDS", 0)
        patch.setattr(Trainer, "train", interrupt_after_training)
        train_model("sft", qwen2, restarted)
    (weights_file,) = restarted.glob("checkpoints/*/model.safetensors")
    weights_file.write_bytes(weights_file.read_bytes()[:1000])
    train_model("sft", qwen2, restarted)
    train_model("sft", qwen2, uninterrupted)
    assert [call.checkpoint for call in train_calls] == [None] * 3
    assert torch.equal(load_flat_weights(restarted), load_flat_weights(uninterrupted))
