import numpy as np
import torch

from harness.config.hardware import SINGLE_DEVICE, Hardware
from harness.config.training import RlSettings
from harness.training.launcher import TRAINING_LOG_FILE
from harness.training.rl import build_grpo_config
from harness.util.files import read_json
from tests.support.training_jobs import load_flat_weights, train_with_ascii_reward


def test_train_grpo_increases_reward_and_applies_clip(qwen2, tmp_path):
    clipped, unclipped = tmp_path / "clipped", tmp_path / "unclipped"
    train_with_ascii_reward(qwen2, clipped, epochs=8)
    train_with_ascii_reward(qwen2, unclipped, epochs=8, clip=1e6)
    clipped_log, unclipped_log = read_json(clipped / TRAINING_LOG_FILE), read_json(unclipped / TRAINING_LOG_FILE)
    rewards = [entry["reward"] for entry in clipped_log]
    assert np.mean(rewards[-4:]) > np.mean(rewards[:4]) + 0.15
    assert max(entry["clip_ratio/region_mean"] for entry in clipped_log) > 0.05
    assert max(entry["clip_ratio/region_mean"] for entry in unclipped_log) == 0
    assert not torch.allclose(load_flat_weights(clipped), load_flat_weights(unclipped), atol=1e-3)


def test_build_grpo_config_uses_vllm_only_with_vllm_rollouts(tmp_path):
    settings = RlSettings(learning_rate=1, max_prompt_tokens=100, max_new_tokens=20)
    config = build_grpo_config(settings, 1, [1.0], tmp_path, 0, Hardware(vllm_rollouts=0.25))
    assert config.use_vllm
    assert config.vllm_gpu_memory_utilization == 0.25
    assert config.vllm_max_model_length == 120
    assert not build_grpo_config(settings, 1, [1.0], tmp_path, 0, SINGLE_DEVICE).use_vllm
