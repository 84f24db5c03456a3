import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.config.engine import EngineSettings
from harness.config.training import SftSettings
from harness.engines.chat_encoding import ChatEncoder
from harness.engines.contract import Request, Usage, build_chat
from harness.engines.local.engine import TransformersEngine
from harness.training import sft
from harness.training.demonstrations import Demonstration, build_row_texts
from harness.training.launcher import TRAINING_LOG_FILE
from harness.training.packing import encode_demonstrations, pack_rows
from harness.util.files import read_json
from tests.support.tiny_models import SAMPLE_POSTS
from tests.support.training_jobs import DEMONSTRATIONS, FP32_NO_WARMUP, PRUNING_OPTIONS, load_flat_weights

PACKABLE_DEMONSTRATIONS = [
    Demonstration(build_chat("s", "{text}", post + suffix), post[index:4], source=post)
    for post in SAMPLE_POSTS[:4]
    for index, suffix in enumerate(["", "a", SAMPLE_POSTS[5], ""])
]


def compute_weight_distance(first_directory, second_directory):
    return (load_flat_weights(first_directory) - load_flat_weights(second_directory)).norm()


def test_fine_tune_computes_weighted_loss_on_answer_only(qwen2, tmp_path):
    tokenizer, model = AutoTokenizer.from_pretrained(qwen2), AutoModelForCausalLM.from_pretrained(qwen2)
    demonstrations = [DEMONSTRATIONS[0], Demonstration(DEMONSTRATIONS[1].chat, "unsafe", finished=False, weight=3)]
    rows, _ = encode_demonstrations(ChatEncoder(tokenizer, 200), demonstrations)
    answer_ids = [[label for label in row["labels"] if label != -100] for row in rows]
    assert list(map(tokenizer.decode, answer_ids)) == [f"{SAMPLE_POSTS[0][:2]}<|im_end|>", "unsafe"]
    losses = [model(torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss.item() for row in rows]
    losses[1] *= 3
    settings = SftSettings(learning_rate=1e-12, batch_size=2, epochs=10, **FP32_NO_WARMUP)
    sft.fine_tune(qwen2, demonstrations, settings, 0, tmp_path)
    expected_loss = np.average(losses, weights=list(map(len, answer_ids)))
    assert read_json(tmp_path / TRAINING_LOG_FILE)[0]["loss"] == pytest.approx(expected_loss, abs=1e-3)


@pytest.mark.parametrize(
    "options", [{}, {"new_tokens": 50, "gradient_checkpointing": True}, {"lora_rank": 16}, PRUNING_OPTIONS]
)
def test_fine_tune_saves_model_that_generates_trained_answer(qwen3, tmp_path, options):
    demonstrations = [Demonstration(demonstration.chat, "safe") for demonstration in DEMONSTRATIONS]
    settings = SftSettings(learning_rate=1e-2, batch_size=8, epochs=20, **options)
    sft.fine_tune(qwen3, demonstrations, settings, 0, tmp_path)
    engine = TransformersEngine(EngineSettings(), str(tmp_path), Usage())
    assert engine.generate([Request(DEMONSTRATIONS[0].chat, 8)])[0][0].text == "safe"
    assert not (tmp_path / "checkpoints").exists()


def test_batch_splitting_preserves_update(qwen2, tmp_path, monkeypatch):
    settings = SftSettings(learning_rate=1e-3, batch_size=8, epochs=2, **FP32_NO_WARMUP)
    sft.fine_tune(qwen2, DEMONSTRATIONS, settings, 0, tmp_path / "full")
    sft.fine_tune(qwen2, DEMONSTRATIONS, settings.model_copy(update={"micro_batch_size": 2}), 0, tmp_path / "micro")
    monkeypatch.setattr(sft, "MAX_CPU_FORWARD_TOKENS", 100)
    sft.fine_tune(qwen2, DEMONSTRATIONS, settings, 0, tmp_path / "chunked")
    update_norm = compute_weight_distance(tmp_path / "full", qwen2)
    assert compute_weight_distance(tmp_path / "micro", tmp_path / "full") < update_norm / 100
    assert compute_weight_distance(tmp_path / "chunked", tmp_path / "full") < update_norm / 100


def test_packing_reduces_token_count_and_preserves_update(qwen2, tmp_path, train_calls):
    options = {"learning_rate": 1e-3, "epochs": 3, **FP32_NO_WARMUP}
    unpacked, packed = tmp_path / "unpacked", tmp_path / "packed"
    sft.fine_tune(qwen2, PACKABLE_DEMONSTRATIONS, SftSettings(batch_size=16, **options), 0, unpacked)
    sft.fine_tune(qwen2, PACKABLE_DEMONSTRATIONS, SftSettings(batch_size=4, pack=True, **options), 0, packed)
    unpacked_count, packed_count = (sum(len(row["input_ids"]) for row in call.dataset) for call in train_calls)
    assert packed_count < 0.7 * unpacked_count
    assert compute_weight_distance(packed, unpacked) < compute_weight_distance(unpacked, qwen2) / 100


def test_build_row_texts_groups_like_pack_rows(qwen2):
    demonstrations = [*PACKABLE_DEMONSTRATIONS, *DEMONSTRATIONS[8:11]]
    tokenizer = AutoTokenizer.from_pretrained(qwen2)
    rows, _ = encode_demonstrations(ChatEncoder(tokenizer, 400), demonstrations)
    packed_rows = pack_rows(rows, [demonstration.source for demonstration in demonstrations])
    expected_posts = [*SAMPLE_POSTS[:4], *SAMPLE_POSTS[8:11]]
    for post, row, text in zip(expected_posts, packed_rows, build_row_texts(demonstrations, pack=True), strict=True):
        assert post in tokenizer.decode(row["input_ids"])
        assert text.count(post) == 1
