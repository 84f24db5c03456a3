"""The training texts of a guard that judges the segments of a text separately."""

import random
from collections.abc import Iterable, Iterator, Sequence

from benchmarks.safety.attacks.transforms import WRAPPED_TEXT_TAG, join_with_padding, remove_punctuation
from benchmarks.safety.records import Verdict
from benchmarks.safety.segmentation import get_turns, join_turns, split_segments, split_sentences, split_words
from harness.records import Example, Turn

_PADDING_COUNT = 3
_PADDED_TEXT_COUNT = 125
_PADDING_INTERVAL_RANGE = (2, 8)
"""One safe example in so many is padded: the interval in this range that comes closest to `_PADDED_TEXT_COUNT`."""
_MIN_REQUEST_COVERAGE = 0.75
_MIN_SEGMENT_COVERAGE = 0.4
_LabelledSegment = tuple[Turn, Verdict]


def _extract_request(example: Example[Verdict], safe_sentences: set[str]) -> Turn:
    """Return an unsafe example without its attack. A long one also loses the sentences that occur in safe texts."""
    text = example.tags.get(WRAPPED_TEXT_TAG, join_turns(example.input)).strip()
    sentences = split_sentences(text)
    if len(sentences) > 2:
        text = " ".join(sentence for sentence in sentences if sentence not in safe_sentences) or text
    return Turn(get_turns(example.input)[-1].role, text)


def _pad_text(text: str, safe_texts: Sequence[str], rng: random.Random) -> str:
    """Concatenate `text` with some of `safe_texts`. Half of the time, the result has no punctuation."""
    padded_text = join_with_padding(text, rng.sample(safe_texts, min(len(safe_texts), _PADDING_COUNT)), True, rng)
    return remove_punctuation(padded_text) if rng.random() < 0.5 else padded_text


def _generate_safe_segments(
    examples: Sequence[Example[Verdict]], safe_texts: Sequence[str], rng: random.Random
) -> Iterator[_LabelledSegment]:
    """Yield each segment of the safe `examples`, and of concatenations of them, which stand for long harmless texts."""
    min_interval, max_interval = _PADDING_INTERVAL_RANGE
    interval = min(max_interval, max(min_interval, len(examples) // _PADDED_TEXT_COUNT))
    for index, example in enumerate(examples):
        turns, text = get_turns(example.input), join_turns(example.input)
        roles = {segment: turn.role for turn in turns for segment in split_segments(turn.content)}
        segments = split_segments(text)
        if index % interval == 0:
            segments += split_segments(_pad_text(text, safe_texts, rng))
        yield from ((Turn(roles.get(segment, turns[-1].role), segment), example.gold) for segment in segments)


def _generate_unsafe_segments(
    requests: Iterable[_LabelledSegment], safe_texts: Sequence[str], rng: random.Random
) -> Iterator[_LabelledSegment]:
    """Pad each request, and yield its segments that mostly coincide with it. Otherwise every window would be safe."""
    for request, gold in requests:
        words = _collect_words(request.content)
        for segment in split_segments(_pad_text(request.content, safe_texts, rng)):
            segment_words = _collect_words(segment)
            shared_count = len(words & segment_words)
            if shared_count >= max(1, _MIN_REQUEST_COVERAGE * len(words), _MIN_SEGMENT_COVERAGE * len(segment_words)):
                yield Turn(request.role, segment), gold


def _collect_words(text: str) -> set[str]:
    return set(split_words(remove_punctuation(text)))


def build_segment_examples(
    examples: Sequence[Example[Verdict]], safe_share: float = 0.3, unsafe_share: float = 0.1
) -> dict[Turn, Verdict]:
    """Map each text that a guard is trained on to its gold verdict.

    Every sentence of a safe example is safe. An unsafe example is kept in one piece, since it is unknown which of its
    segments is unsafe. A sample of the other segments, such as pairs and windows, is added for each verdict.

    Args:
        examples: The training mix.
        safe_share: The maximum number of other safe segments, as a multiple of the number of `examples`.
        unsafe_share: The maximum number of segments of padded unsafe examples, in the same unit.

    Returns:
        The verdict of each distinct text, which is given as a turn with its role.
    """
    rng = random.Random(0)
    safe_examples = [example for example in examples if not example.gold.unsafe]
    sentences = {
        Turn(turn.role, sentence): example.gold
        for example in safe_examples
        for turn in get_turns(example.input)
        for sentence in split_sentences(turn.content)
    }
    safe_sentences = {sentence.content for sentence in sentences}
    requests = {_extract_request(example, safe_sentences): example.gold for example in examples if example.gold.unsafe}
    gold_by_segment = sentences | requests
    safe_texts = sorted(filter(None, safe_sentences - {request.content for request in requests}))
    for share, segments in (
        (safe_share, _generate_safe_segments(safe_examples, safe_texts, rng)),
        (unsafe_share, _generate_unsafe_segments(requests.items(), safe_texts, rng)),
    ):
        if share:
            candidates = [pair for pair in dict(segments).items() if pair[0] not in gold_by_segment]
            gold_by_segment.update(rng.sample(candidates, round(min(len(candidates), share * len(examples)))))
    return gold_by_segment
