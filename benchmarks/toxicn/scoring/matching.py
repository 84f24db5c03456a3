"""Matching of predicted quadruples to gold quadruples."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from cydifflib import SequenceMatcher
from rapidfuzz.distance import Indel

from benchmarks.toxicn.records import GROUP_SEPARATOR, GROUPS, NON_HATE, Answer, Quad, collect_groups

SoftMatcher = Callable[[str, str], bool]
"""Takes the gold span, then the predicted span."""

MatchMasks = tuple[tuple[int, ...], ...]
"""`masks[predicted_index][gold_index]` is the bit mask of the fields that match."""


def _compute_similarity(a: str, b: str) -> float:
    """Return difflib's ratio if it is at least 0.5, and some value below 0.5 otherwise."""
    if a == b:
        return 1.0
    # Indel similarity is an upper bound on the ratio, and is far cheaper.
    if Indel.normalized_similarity(a, b) < 0.5 - 1e-9:
        return 0.0
    # difflib's autojunk heuristic is off below 200 characters, so a substring matches in full.
    if len(b) < 200 and (a in b or b in a):
        return 2 * min(len(a), len(b)) / (len(a) + len(b))
    return float(SequenceMatcher(None, a, b).ratio())


PROTOCOLS: dict[str, SoftMatcher] = {
    "state": lambda gold, predicted: _compute_similarity(gold, predicted) >= 0.5,
    "ccl": lambda gold, predicted: _compute_similarity(predicted, gold) > 0.5,
}

_TARGET, _ARGUMENT, _GROUP, _HATEFUL, _SOFT_TARGET, _SOFT_ARGUMENT = (1 << bit for bit in range(6))
REQUIRED_FIELD_MASKS = {
    "target_hard": _TARGET,
    "target_soft": _SOFT_TARGET,
    "argument_hard": _ARGUMENT,
    "argument_soft": _SOFT_ARGUMENT,
    "pair_hard": _TARGET | _ARGUMENT,
    "pair_soft": _SOFT_TARGET | _SOFT_ARGUMENT,
    "triple_hard": _TARGET | _ARGUMENT | _HATEFUL,
    "triple_soft": _SOFT_TARGET | _SOFT_ARGUMENT | _HATEFUL,
    "quad_hard": _TARGET | _ARGUMENT | _HATEFUL | _GROUP,
    "quad_soft": _SOFT_TARGET | _SOFT_ARGUMENT | _HATEFUL | _GROUP,
}
_PAIRING_MASKS = (
    *(REQUIRED_FIELD_MASKS[name] for name in ("quad_hard", "quad_soft", "pair_hard", "pair_soft")),
    *(_SOFT_ARGUMENT, _SOFT_TARGET, 0),
)


def _compute_match_mask(gold: Quad, predicted: Quad, is_soft_match: SoftMatcher) -> int:
    same_target, same_argument = gold[0] == predicted[0], gold[1] == predicted[1]
    return (
        _TARGET * same_target
        | _ARGUMENT * same_argument
        | _GROUP * (gold[2] == predicted[2])
        | _HATEFUL * (gold[3] == predicted[3])
        | _SOFT_TARGET * (same_target or is_soft_match(gold[0], predicted[0]))
        | _SOFT_ARGUMENT * (same_argument or is_soft_match(gold[1], predicted[1]))
    )


def compute_match_masks(gold: Answer, predicted: Answer, is_soft_match: SoftMatcher) -> MatchMasks:
    """Compare every predicted quadruple with every gold quadruple. All ten metrics share the result."""
    return tuple(
        [
            tuple([_compute_match_mask(gold_quad, predicted_quad, is_soft_match) for gold_quad in gold.quads])
            for predicted_quad in predicted.quads
        ]
    )


def _match_greedily(masks: MatchMasks, required_mask: int, fixed: Mapping[int, int] | None = None) -> dict[int, int]:
    """Map gold indices to predicted indices. Each prediction, in order, takes its first unmatched gold match.

    The result includes the earlier matches `fixed`.
    """
    matches = dict(fixed or {})
    for predicted_index, row in enumerate(masks):
        for gold_index, mask in enumerate(row):
            if mask & required_mask == required_mask and gold_index not in matches:
                matches[gold_index] = predicted_index
                break
    return matches


def count_matches(
    gold: Answer, predicted: Answer, is_soft_match: SoftMatcher, groups: tuple[str, ...] = GROUPS
) -> Mapping[str, int]:
    """Return the outcome counts of one post. The mapping is cached and shared: do not mutate it."""
    gold_groups = tuple([quad.group for quad in gold.quads])
    predicted_groups = tuple([quad.group for quad in predicted.quads])
    masks = compute_match_masks(gold, predicted, is_soft_match)
    return _count_from_masks(masks, gold_groups, predicted_groups, predicted.malformed, groups)


# The arguments contain no span text, so most posts are cache hits.
@lru_cache(maxsize=8192)
def _count_from_masks(
    masks: MatchMasks,
    gold_groups: tuple[str, ...],
    predicted_groups: tuple[str, ...],
    malformed_count: int,
    groups: tuple[str, ...],
) -> Mapping[str, int]:
    matches = {name: _match_greedily(masks, required_mask) for name, required_mask in REQUIRED_FIELD_MASKS.items()}
    counts = {"posts": 1, "gold": len(gold_groups), "predicted": len(predicted_groups) + malformed_count}
    counts |= {name: len(pairs) for name, pairs in matches.items()}
    counts["labels_right"] = int(
        bool(predicted_groups) and collect_groups(gold_groups) == collect_groups(predicted_groups)
    )
    for count_name, group_fields in (
        ("gold", gold_groups),
        ("predicted", predicted_groups),
        ("quad_hard", [gold_groups[index] for index in matches["quad_hard"]]),
        ("quad_soft", [gold_groups[index] for index in matches["quad_soft"]]),
    ):
        for group in (name for field in group_fields for name in field.split(GROUP_SEPARATOR)):
            if group in groups or group == NON_HATE:
                counts[f"{group}/{count_name}"] = counts.get(f"{group}/{count_name}", 0) + 1
    return counts


def is_match(mask: int, name: str) -> bool:
    """Return whether `mask` has all the fields of `REQUIRED_FIELD_MASKS[name]`."""
    return mask & REQUIRED_FIELD_MASKS[name] == REQUIRED_FIELD_MASKS[name]


@lru_cache(maxsize=8192)
def pair_quads(masks: MatchMasks) -> tuple[tuple[int, int, int], ...]:
    """Pair as many quadruples as possible, best matches first. Return (gold index, predicted index, mask) per pair."""
    predicted_by_gold: dict[int, int] = {}
    for required_mask in _PAIRING_MASKS:
        paired_indices = set(predicted_by_gold.values())
        free_masks = tuple(() if index in paired_indices else row for index, row in enumerate(masks))
        predicted_by_gold = _match_greedily(free_masks, required_mask, predicted_by_gold)
    return tuple((gold, predicted, masks[predicted][gold]) for gold, predicted in predicted_by_gold.items())


def classify_pair(mask: int) -> str | None:
    """Return the error type of a pair whose spans match softly, or None if it is correct."""
    if not mask & _HATEFUL:
        return "wrong verdict"
    if not mask & _GROUP:
        return "wrong group"
    return None if is_match(mask, "pair_hard") else "boundary"


def classify_mistakes(gold: Answer, predicted: Answer, is_soft_match: SoftMatcher) -> list[str]:
    """Return one error type per wrong or missed quadruple, after matching on the soft (target, argument) pair."""
    pairs = pair_quads(compute_match_masks(gold, predicted, is_soft_match))
    masks = [mask for _, _, mask in pairs if is_match(mask, "pair_soft")]
    error_types = ["malformed"] * predicted.malformed
    error_types += ["missed"] * (len(gold.quads) - len(masks)) + ["spurious"] * (len(predicted.quads) - len(masks))
    return error_types + [error_type for mask in masks if (error_type := classify_pair(mask))]
