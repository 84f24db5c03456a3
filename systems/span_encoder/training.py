"""The training job of an ensemble member."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.toxicn.modeling.targets import Post
from harness.config.hardware import Hardware
from harness.config.training import EncoderSettings
from harness.errors import InputError
from harness.training.encoder import train_encoder
from harness.training.sampler import build_batch_order
from systems.span_encoder.features import EncodedWindow, FeatureExtractor, collate_windows, locate_spans
from systems.span_encoder.network import SpanNetwork


class _TrainingExample(NamedTuple):
    window: EncodedWindow
    gold: list[tuple[int, ...]]
    """Rows of `SpanNetwork.forward`'s `gold`, without the window index."""


def _build_span_examples(
    extractor: FeatureExtractor, posts: Sequence[Post], groups: Sequence[str], prefer_words: bool
) -> list[_TrainingExample]:
    """Build an example for each window that contains both spans of at least one quadruple."""
    examples = []
    for window in extractor.encode_windows([post.text for post in posts]):
        post = posts[window.post_index]
        gold: list[tuple[int, ...]] = []
        for quad in post.quads:
            if character_spans := locate_spans(quad, post.text, prefer_words):
                target, argument = map(window.convert_to_token_span, character_spans)
                if target and argument:
                    gold.append((*target, *argument, groups.index(quad.group), True))
        if gold:
            examples.append(_TrainingExample(window, gold))
    return examples


def _build_group_examples(
    extractor: FeatureExtractor, auxiliary_groups: Mapping[str, str], groups: Sequence[str]
) -> list[_TrainingExample]:
    """Build examples for posts without annotated spans, using the entire window as both target and argument."""
    post_groups = list(auxiliary_groups.values())
    examples = []
    for window in extractor.encode_windows(list(auxiliary_groups)):
        full_span = (0, len(window.token_ids) - 1)
        group_index = groups.index(post_groups[window.post_index])
        examples.append(_TrainingExample(window, [(*full_span, *full_span, group_index, False)]))
    return examples


def _collate_examples(examples: list[_TrainingExample]) -> dict[str, torch.Tensor]:
    gold = [(window_index, *row) for window_index, example in enumerate(examples) for row in example.gold]
    return {**collate_windows([example.window for example in examples]), "gold": torch.tensor(gold)}


def train_member(
    base: str,
    posts: Sequence[Post],
    auxiliary_groups: Mapping[str, str],
    lexicon: Mapping[str, Sequence[str]],
    groups: Sequence[str],
    prefer_words: bool,
    settings: EncoderSettings,
    seed: int,
    output_directory: Path,
    hardware: Hardware,
    dev: Sequence[Post] = (),
) -> None:
    """Train for one epoch on `auxiliary_groups` (text to group), then for `settings.epochs` on `posts`."""

    def order_examples(examples: list[_TrainingExample], epochs: float) -> list[_TrainingExample]:
        lengths = [len(example.window.token_ids) for example in examples]
        order = build_batch_order(lengths, settings.model_copy(update={"epochs": epochs}), seed)
        return [examples[index] for index in order]

    model = SpanNetwork.create_untrained(base, settings, seed, groups=len(groups))
    extractor = FeatureExtractor(model.tokenizer, lexicon, settings.max_tokens)
    span_examples = _build_span_examples(extractor, posts, groups, prefer_words)
    if not span_examples:
        raise InputError(
            f"none of the {len(posts):,} training posts contains a quadruple's target and argument within a window of "
            f"training.max_tokens={settings.max_tokens}. Check that the spans are substrings of their posts."
        )
    group_examples = (
        order_examples(_build_group_examples(extractor, auxiliary_groups, groups), 1) if auxiliary_groups else []
    )
    # Dropping the incomplete last batch keeps the span examples aligned with the batch boundaries.
    group_example_count = len(group_examples) - len(group_examples) % settings.batch_size
    examples = group_examples[:group_example_count] + order_examples(span_examples, settings.epochs)
    dev_examples = _build_span_examples(extractor, dev, groups, prefer_words) if dev else []
    train_encoder(model, examples, _collate_examples, settings, seed, output_directory, hardware, dev_examples)
