import re

import numpy as np
import pytest
from safetensors.torch import load_file

from harness.config.training import ClassifierSettings
from harness.errors import EngineError
from harness.models.classifier import Classifier
from harness.models.mc_dropout import enable_mc_dropout
from harness.training.classifier import train_classifier
from tests.support.tiny_models import SAMPLE_POSTS
from tests.support.training_jobs import FP32_NO_WARMUP

TEXTS = SAMPLE_POSTS[:8]


@pytest.mark.parametrize(("backbone", "lora_rank"), [("bert", 0), ("qwen2", 0), ("qwen2", 8)])
def test_classifier_fits_targets_and_supports_mc_dropout(request, tmp_path, backbone, lora_rank):
    targets = [[index % 2, index % 3 == 0] for index in range(8)]
    settings = ClassifierSettings(learning_rate=5e-3, batch_size=8, epochs=80, lora_rank=lora_rank, **FP32_NO_WARMUP)
    train_classifier(request.getfixturevalue(backbone), TEXTS, targets, settings, 0, tmp_path)
    classifier = Classifier(tmp_path, "float32")
    probabilities = classifier.predict_probabilities(TEXTS)
    assert (probabilities > 0.5).tolist() == targets
    with enable_mc_dropout(classifier.model, 0.3, 0):
        assert not np.allclose(classifier.predict_probabilities(TEXTS), probabilities, atol=1e-6)
    np.testing.assert_array_equal(classifier.predict_probabilities(TEXTS), probabilities)


@pytest.mark.parametrize("backbone", ["bert", "qwen3"])
def test_train_classifier_keeps_only_first_layers(request, tmp_path, backbone):
    settings = ClassifierSettings(learning_rate=1e-3, layers=1)
    train_classifier(request.getfixturevalue(backbone), TEXTS[:4], [[0, 1]] * 4, settings, 0, tmp_path)
    tensor_names = " ".join(load_file(tmp_path / "model.safetensors"))
    assert set(re.findall(r"layers?\.(\d+)\.", tensor_names)) == {"0"}
    assert Classifier(tmp_path, "float32").model.config.num_hidden_layers == 1


def test_classifier_raises_on_nan_output(bert, tmp_path):
    train_classifier(bert, TEXTS[:4], [[0, 1]] * 4, ClassifierSettings(learning_rate=1e-3), 0, tmp_path)
    classifier = Classifier(tmp_path, "float32")
    classifier.model.classifier.bias.data.fill_(float("nan"))
    with pytest.raises(EngineError, match="NaN"):
        classifier.predict_probabilities(TEXTS)
