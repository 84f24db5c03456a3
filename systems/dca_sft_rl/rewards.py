"""The RL reward: 0.2 * format + 0.3 * target overlap + 0.5 * argument overlap.

Overlap is the length of the longest common substring divided by the length of the union of the two spans, so every
extra character lowers it. Predicted rows are matched one-to-one with gold quadruples and the sum is divided by the
larger count, so a duplicate or spurious row can only lower the reward.
"""

from collections.abc import Sequence

import numpy as np
from cydifflib import SequenceMatcher
from scipy.optimize import linear_sum_assignment

from benchmarks.toxicn.records import NULL, Quad, is_group
from systems.dca_sft_rl.extraction import AnswerFormat

REWARD_WEIGHTS = {"format": 0.2, "target": 0.3, "argument": 0.5}


def compute_overlap(gold: str, predicted: str) -> float:
    if NULL in (gold, predicted) or not gold or not predicted:
        return float(gold == predicted)
    matcher = SequenceMatcher(None, gold, predicted, autojunk=False)
    common_length = matcher.find_longest_match(0, len(gold), 0, len(predicted)).size
    return float(common_length / (len(gold) + len(predicted) - common_length))


def _has_valid_sections(text: str, with_reasoning: bool, answer_format: AnswerFormat) -> bool:
    reasoning_prefix, answer_prefix = answer_format.reasoning_prefix, answer_format.answer_prefix
    if not with_reasoning:
        return answer_prefix not in text
    rationale = text.removeprefix(reasoning_prefix).partition(answer_prefix)[0].strip()
    return text.startswith(reasoning_prefix) and text.count(answer_prefix) == 1 and bool(rationale)


def compute_reward_components(
    text: str, gold: Sequence[Quad], with_reasoning: bool, answer_format: AnswerFormat
) -> dict[str, float]:
    """Return the unweighted value of each component in REWARD_WEIGHTS for the completion `text`."""
    rows = [[field.strip() for field in line.split("|")] for line in answer_format.strip_rationale(text).split("\n")]
    valid_rows = [row for row in rows if len(row) == 3 and all(row) and is_group(row[2], answer_format.groups)]
    all_rows_valid_and_unique = len({tuple(row) for row in valid_rows}) == len(rows)
    components = {
        "format": float(_has_valid_sections(text, with_reasoning, answer_format) and all_rows_valid_and_unique),
        "target": 0.0,
        "argument": 0.0,
    }
    if valid_rows:
        overlaps = np.array(
            [[[compute_overlap(quad[field], row[field]) for field in (0, 1)] for quad in gold] for row in valid_rows]
        )
        span_weights = [REWARD_WEIGHTS["target"], REWARD_WEIGHTS["argument"]]
        assignment = linear_sum_assignment(overlaps @ span_weights, maximize=True)
        mean_overlaps = overlaps[assignment].sum(axis=0) / max(len(rows), len(gold))
        components["target"], components["argument"] = mean_overlaps.tolist()
    return components
