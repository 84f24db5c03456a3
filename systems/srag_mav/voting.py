"""Accumulated voting: sample every prompt, round after round, until an answer has `threshold` (τ) votes."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from benchmarks.toxicn.modeling.mbr_decoding import decode_mbr_from_samples
from harness.engines.contract import Completion, Engine, Request
from systems.srag_mav.recipe import VotingSettings

ParsedRows = tuple[str, ...]
"""The rows of an extraction, or a single group. Empty if the completion could not be parsed."""

_INITIAL_VOTE_RATE = 0.6
_MIN_VOTE_RATE = 0.01
_OVERSAMPLING_FACTOR = 1.2


@dataclass(frozen=True)
class ParsedCompletion:
    rows: ParsedRows
    completion: Completion


class VoteCounter:
    """The state of a single vote. An answer is the set of a sample's rows, so their order does not matter."""

    def __init__(self, settings: VotingSettings) -> None:
        self._settings = settings
        self._answer_votes: Counter[frozenset[str]] = Counter()
        self._row_votes: Counter[str] = Counter()
        self._first_sample_by_answer: dict[frozenset[str], ParsedCompletion] = {}
        self._sample_count = 0
        self._last_sample: ParsedCompletion

    @property
    def top_vote_count(self) -> int:
        return max((self._answer_votes if self._settings.unit == "answer" else self._row_votes).values(), default=0)

    @property
    def remaining_samples(self) -> int:
        return self._settings.cap * self._settings.threshold - self._sample_count

    @property
    def is_finished(self) -> bool:
        return self.top_vote_count >= self._settings.threshold or self.remaining_samples <= 0

    def add_sample(self, sample: ParsedCompletion) -> None:
        """Count `sample` towards the cap, and as a vote unless it is unparsable or cut off."""
        self._sample_count += 1
        self._last_sample = sample
        if sample.rows and not sample.completion.cut_off:
            answer = frozenset(sample.rows)
            self._answer_votes[answer] += 1
            self._first_sample_by_answer.setdefault(answer, sample)
            self._row_votes.update(list(dict.fromkeys(sample.rows)))

    def estimate_required_samples(self) -> int:
        """Extrapolate from the top candidate's vote rate. The estimate affects batching only, never the winner."""
        vote_rate = self.top_vote_count / self._sample_count if self._sample_count else _INITIAL_VOTE_RATE
        missing_votes = self._settings.threshold - self.top_vote_count
        estimate = math.ceil(_OVERSAMPLING_FACTOR * missing_votes / max(vote_rate, _MIN_VOTE_RATE))
        return min(self.remaining_samples, estimate)

    def select_winner(self) -> ParsedCompletion:
        if not self._answer_votes:
            return self._last_sample
        top_sample = self._first_sample_by_answer[self._answer_votes.most_common(1)[0][0]]
        if self._settings.unit == "answer":
            return top_sample
        valid_sample_count = self._answer_votes.total()
        if self._settings.unit == "expected" and "|" in top_sample.rows[0]:
            return replace(top_sample, rows=decode_mbr_from_samples(self._row_votes, valid_sample_count))
        (top_row, _), *other_rows = self._row_votes.most_common()
        majority_rows = [row for row, vote_count in other_rows if 2 * vote_count > valid_sample_count]
        return replace(top_sample, rows=(top_row, *majority_rows))


def run_voting(
    engine: Engine,
    request_groups: Sequence[Sequence[Request]],
    parse_text: Callable[[str], ParsedRows],
    settings: VotingSettings | None,
) -> list[ParsedCompletion]:
    """Return the winner of a vote for each group of requests.

    If `settings` is None, decode each group's first request greedily instead.
    """
    if settings is None:
        outputs = engine.generate([group[0] for group in request_groups])
        return [ParsedCompletion(parse_text(completion.text), completion) for (completion,) in outputs]

    counters = [VoteCounter(settings) for _ in request_groups]
    round_counts = [0] * len(request_groups)
    while pending_indices := [index for index, counter in enumerate(counters) if not counter.is_finished]:
        requests = []
        for index in pending_indices:
            new_round_count = math.ceil(counters[index].estimate_required_samples() / len(request_groups[index]))
            samples = range(round_counts[index], round_counts[index] + new_round_count)
            round_counts[index] += new_round_count
            requests += [
                replace(request, temperature=settings.temperature, samples=samples) for request in request_groups[index]
            ]
        results = iter(engine.generate(requests))
        for index in pending_indices:
            completions_by_request = [next(results) for _ in request_groups[index]]
            # Votes are counted round by round, so that the winner does not depend on how the rounds were batched.
            for completion in chain.from_iterable(zip(*completions_by_request, strict=True)):
                if counters[index].is_finished:
                    break
                counters[index].add_sample(ParsedCompletion(parse_text(completion.text), completion))
    return [counter.select_winner() for counter in counters]
