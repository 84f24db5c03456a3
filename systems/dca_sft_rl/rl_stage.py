"""Stage 3's RL job: GRPO on the extractor with DCA's rewards."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from benchmarks.toxicn.modeling.targets import Post
from harness.config.hardware import Hardware
from harness.config.training import RlSettings
from harness.engines.contract import Chat
from harness.training.rl import train_grpo
from systems.dca_sft_rl.extraction import AnswerFormat
from systems.dca_sft_rl.rewards import REWARD_WEIGHTS, compute_reward_components


def reinforce_extractor(
    base: str,
    chats: Sequence[Chat],
    posts: Sequence[Post],
    with_reasoning: bool,
    answer_format: AnswerFormat,
    settings: RlSettings,
    seed: int,
    output_directory: Path,
    hardware: Hardware,
) -> None:
    """Train `base` on `chats`, rewarding each completion against the quadruples of the post at the same index."""

    def compute_reward(component: str, post_index: int, text: str) -> float:
        return compute_reward_components(text, posts[post_index].quads, with_reasoning, answer_format)[component]

    rewards = {component: (weight, partial(compute_reward, component)) for component, weight in REWARD_WEIGHTS.items()}
    train_grpo(base, chats, rewards, settings, seed, output_directory, hardware)
