"""Ensembles of quadruple predictions: weighted votes, decoded by minimum Bayes risk."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from benchmarks.toxicn.modeling.finalization import build_fallback_quad, finalize_quads
from benchmarks.toxicn.modeling.mbr_decoding import decode_mbr
from benchmarks.toxicn.modeling.targets import GroupOrder
from benchmarks.toxicn.records import GROUP_SEPARATOR, NON_HATE, Answer, Quad, is_group
from harness.combiner import Member
from harness.errors import InputError
from harness.records import Input
from harness.util.arrays import Floats

_MIN_GAIN = 0.5
"""Each quadruple after the first needs a majority."""
_POST_VOTE_SHARE = 0.5
"""The share of a pair's group distribution that comes from the vote of the whole post."""
_MAX_VOTES_PER_ANSWER = 50
"""Decoding is quadratic in the votes, and a looping model can write thousands of quadruples."""
_ROUNDING_MARGIN = 1e-9


class _Vote(NamedTuple):
    quad: Quad
    strength: float


def _read_confidences(answer: Answer, details: Mapping[str, Any]) -> list[float]:
    """Return `details["spans"][i]["confidence"]` for each quadruple, or an empty list if one of them has none."""
    spans = details.get("spans")
    if not isinstance(spans, list) or len(spans) != len(answer.quads):
        return []
    values = [span.get("confidence") if isinstance(span, dict) else None for span in spans]
    confidences = [float(value) for value in values if isinstance(value, int | float) and 0 <= value <= 1]
    return confidences if len(confidences) == len(spans) else []


def _compute_strengths(member: Member[Answer]) -> list[list[float]]:
    """Return each quadruple's confidence relative to the member's mean top confidence, or 1 if it has none."""
    details = member.details or [{}] * len(member.records)
    confidences = list(map(_read_confidences, member.records, details))
    mean_top_confidence = fmean([max(values) for values in confidences if values] or [0])
    return [
        [value / mean_top_confidence for value in values] if any(values) else [1.0] * len(answer.quads)
        for answer, values in zip(member.records, confidences, strict=True)
    ]


def _check_groups(member: Member[Answer], groups: tuple[str, ...]) -> None:
    """Refuse a member that has no quadruple, or that would vote mostly through its `non-hate` quadruples alone."""
    fields = [quad.group for answer in member.records for quad in answer.quads]
    if not fields:
        raise InputError(f"{member.name} has no readable quadruple. Remove it from the ensemble.")
    unknown_fields = [field for field in fields if not is_group(field, groups)]
    if 2 * len(unknown_fields) > len(fields) - fields.count(NON_HATE):
        raise InputError(
            f"{member.name}: {len(unknown_fields):,} quadruples have a group that the task lacks, such as "
            f"{unknown_fields[0][:40]!r}. The task's groups are {GROUP_SEPARATOR.join(groups)}."
        )


class QuadrupleCombiner:
    """Implements `Combiner`. Every answer that it returns is valid in a submission.

    Args:
        posts: The posts that the members answered.
        members: The members' repaired answers.
        groups: The task's groups.
        training_fields: The group fields of the training data. They determine the order of several groups.
    """

    def __init__(
        self,
        posts: Sequence[Input],
        members: Sequence[Member[Answer]],
        groups: tuple[str, ...],
        training_fields: Sequence[str],
    ) -> None:
        self._posts, self._groups = posts, groups
        training_order = GroupOrder(training_fields)
        self._group_order = GroupOrder(
            training_order(quad.group) for member in members for answer in member.records for quad in answer.quads
        )
        self._votes_by_member = [self._collect_votes(member) for member in members]

    def _collect_votes(self, member: Member[Answer]) -> list[list[_Vote]]:
        _check_groups(member, self._groups)
        votes_by_post = []
        for post, answer, strengths in zip(self._posts, member.records, _compute_strengths(member), strict=True):
            strength_by_quad: dict[Quad, float] = {}
            for quad, strength in zip(answer.quads[:_MAX_VOTES_PER_ANSWER], strengths, strict=False):
                for final_quad in finalize_quads(Answer((quad,)), post, self._group_order, self._groups)[0]:
                    strength_by_quad.setdefault(final_quad, strength)
            votes_by_post.append([_Vote(*item) for item in strength_by_quad.items()])
        return votes_by_post

    def compute_similarity(self) -> Floats:
        """Return 0 for two members with identical answers to at most half of the posts, rising linearly to 1."""
        answers = [[{vote.quad for vote in votes} for votes in member] for member in self._votes_by_member]
        rates = np.array([[fmean(x == y for x, y in zip(a, b, strict=True)) for b in answers] for a in answers])
        similarity: Floats = np.clip(2 * rates - 1, 0, 1)
        return similarity

    def combine(self, weights: Floats) -> list[Answer]:
        return [
            self._decode_post(post, [(votes, w) for votes, w in zip(member_votes, weights, strict=True) if votes and w])
            for post, *member_votes in zip(self._posts, *self._votes_by_member, strict=True)
        ]

    @staticmethod
    def _decode_post(post: Input, weighted_answers: Sequence[tuple[Sequence[_Vote], float]]) -> Answer:
        """Decode the votes and weights of the members that answered `post`."""
        if not weighted_answers:
            return Answer((build_fallback_quad(post),))
        total_weight = sum(weight for _, weight in weighted_answers)
        rows = [
            (vote.quad, vote.strength * weight / total_weight, len(votes))
            for votes, weight in weighted_answers
            for vote in votes
        ]
        quads, masses, answer_lengths = zip(*rows, strict=True)
        pairs: list[tuple[str, str]] = [(quad.target, quad.argument) for quad in quads]
        groups = list(dict.fromkeys(quad.group for quad in quads))
        pair_votes = np.array([[quad.group == group for group in groups] for quad in quads]) * np.array(masses)[:, None]
        post_vote = (pair_votes / np.array(answer_lengths)[:, None]).sum(axis=0)
        post_vote /= post_vote.sum() or 1
        probabilities = (1 - _POST_VOTE_SHARE) * pair_votes + _POST_VOTE_SHARE * np.outer(masses, post_vote)
        # The margin keeps rounding error from turning exactly half of the weight into a majority.
        selections = decode_mbr(pairs, probabilities, _MIN_GAIN + _ROUNDING_MARGIN)
        return Answer(tuple(Quad.from_group(*pairs[pair], groups[group]) for pair, group, _ in selections))
