from typing import Any, NamedTuple

import pytest
from transformers import Trainer


class TrainCall(NamedTuple):
    dataset: Any
    checkpoint: str | None


@pytest.fixture
def train_calls(monkeypatch):
    """Record the dataset and the resumed checkpoint of each call of `Trainer.train`."""
    calls, train = [], Trainer.train

    def record_call(self, resume_from_checkpoint):
        calls.append(TrainCall(self.train_dataset, resume_from_checkpoint))
        return train(self, resume_from_checkpoint)

    monkeypatch.setattr(Trainer, "train", record_call)
    return calls
