"""A fake engine with scripted outputs, for code paths that a random model never reaches."""

from typing import ClassVar

from harness.engines.contract import Completion, LabelScores, LogProbabilitiesUnavailableError


class FakeEngine:
    """Records every request in `requests`, and delegates to two callbacks that a test assigns.

    `reply(request, sample_index)` returns the generated text, and `label(last_message_content, label)` returns a
    log-probability. The state is class-level because the code under test creates the instances.
    """

    requests: ClassVar[list] = []

    def __init__(self, *_):
        pass

    @classmethod
    def reset(cls):
        cls.requests = []
        cls.reply = cls.label = None

    def generate(self, requests):
        FakeEngine.requests += requests
        texts = [[FakeEngine.reply(request, index) for index in request.samples] for request in requests]
        return [[Completion(text, text) for text in samples] for samples in texts]

    def score_labels(self, requests):
        if FakeEngine.label is None:
            raise LogProbabilitiesUnavailableError("FakeEngine.label is not set.")
        FakeEngine.requests += requests
        return [
            LabelScores(tuple(FakeEngine.label(request.chat[-1].content, label) for label in request.labels))
            for request in requests
        ]
