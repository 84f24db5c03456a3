"""Short training runs on tiny models, shared by the trainer tests and importable from a subprocess."""

import os
import signal
from pathlib import Path

import torch
from safetensors.torch import load_file

from harness.config.training import ClassifierSettings, RlSettings, SftSettings
from harness.engines.contract import build_chat
from harness.training import loop
from harness.training.classifier import train_classifier
from harness.training.demonstrations import Demonstration
from harness.training.rl import train_grpo
from harness.training.sft import fine_tune
from tests.support.tiny_models import SAMPLE_POSTS

DEMONSTRATIONS = [Demonstration(build_chat("s", "{text}", post), post[:2]) for post in SAMPLE_POSTS[:16]]
FP32_NO_WARMUP = {"precision": "float32", "warmup_ratio": 0}
PRUNING_OPTIONS = {"new_tokens": 50, "chat_template": "lines", "pruning": {"width": 16, "layers": "-+"}}


def load_flat_weights(model_directory):
    tensors = load_file(Path(model_directory) / "model.safetensors")
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def compute_ascii_fraction(_, text):
    return sum(character.isascii() for character in text) / max(1, len(text))


def train_with_ascii_reward(model, output_directory, epochs=2, **overrides):
    settings = RlSettings(
        learning_rate=1e-2, batch_size=16, epochs=epochs, max_new_tokens=6, **FP32_NO_WARMUP, **overrides
    )
    chats = [demonstration.chat for demonstration in DEMONSTRATIONS]
    train_grpo(model, chats, {"ascii": (1.0, compute_ascii_fraction)}, settings, 0, output_directory)


def train_model(method, model, output_directory):
    options = {"learning_rate": 1e-3, "batch_size": 4, "epochs": 3, **FP32_NO_WARMUP}
    if method == "sft":
        fine_tune(model, DEMONSTRATIONS, SftSettings(**PRUNING_OPTIONS, **options), 0, output_directory)
    elif method == "classifier":
        targets = [[index % 2, 1] for index in range(16)]
        train_classifier(model, SAMPLE_POSTS[:16], targets, ClassifierSettings(**options), 0, output_directory)
    else:
        train_with_ascii_reward(model, output_directory)


def train_until_killed(method, model, output_directory):
    """Kill this process after the checkpoint of step 8 is saved, and before its completion marker is written."""
    write_atomically = loop.write_atomically

    def write_marker_or_kill(path, content):
        if path.parent.name == "checkpoint-8":
            os.kill(os.getpid(), signal.SIGKILL)
        write_atomically(path, content)

    loop.CHECKPOINT_INTERVAL_SECONDS = 0
    loop.write_atomically = write_marker_or_kill
    train_model(method, model, output_directory)
