"""An encoder scores every span, and minimum-Bayes-risk (MBR) decoding selects the quadruples."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from benchmarks.toxicn.corpora import load_insult_lexicon
from benchmarks.toxicn.modeling.mbr_decoding import decode_mbr
from benchmarks.toxicn.modeling.system import QuadrupleSystem
from benchmarks.toxicn.modeling.targets import GroupOrder, Post, build_training_posts, load_auxiliary_posts
from benchmarks.toxicn.records import GROUP_SEPARATOR, NON_HATE, NULL, Answer, Quad, format_line
from benchmarks.toxicn.sources import TOXICN_LEXICON, TOXICN_POSTS
from harness.models.linear import LinearClassifier
from harness.records import Input, Prediction
from harness.system import DataFile, Training
from harness.training.stages import tuning_stage
from harness.util.files import read_json, write_json
from harness.util.seeding import derive_seed
from systems.span_encoder.ngrams import fit_ngram_classifier, reweight_groups
from systems.span_encoder.recipe import POST_LABELS_STAGE, SPANS_STAGE, SpanRecipe

if TYPE_CHECKING:
    from systems.span_encoder.features import FeatureExtractor
    from systems.span_encoder.network import SpanNetwork

_KNOWLEDGE_FILE = "knowledge.json"


class _TrainingSet(NamedTuple):
    posts: list[Post]
    groups: tuple[str, ...]
    auxiliary_groups: dict[str, str]
    """The group of each ToxiCN post that has no annotated spans, by text."""


class _ScoredQuad(NamedTuple):
    gain: float
    quad: Quad
    offsets: list[int]
    """The character offsets (target start, target end, argument start, argument end)."""

    def is_duplicate_of(self, other: "_ScoredQuad") -> bool:
        """Return True if the targets are equal and the arguments equal or overlapping, as in overlapping windows."""
        arguments_overlap = self.offsets[2] < other.offsets[3] and other.offsets[2] < self.offsets[3]
        return self.quad.target == other.quad.target and (
            arguments_overlap or self.quad.argument == other.quad.argument
        )

    def build_details(self) -> dict[str, Any]:
        target, argument = (span if span[1] else None for span in (self.offsets[:2], self.offsets[2:]))
        return {"target": target, "argument": argument, "confidence": round(self.gain, 4)}


def _extract_span_text(text: str, start: int, end: int) -> str:
    """Return `text[start:end]` on a single line, as the answer format requires, or NULL if it is empty."""
    return " ".join(text[start:end].splitlines()) or NULL


def _format_member_name(member_index: int) -> str:
    return f"member_{member_index}"


class SpanEncoder(QuadrupleSystem[SpanRecipe]):
    """A small encoder that scores every span, with minimum-Bayes-risk decoding."""

    recipe_type = SpanRecipe
    sources = (TOXICN_POSTS, *TOXICN_LEXICON.values())
    chunk_size = 2048

    def _build_training_set(self, training: Training[Answer], include_auxiliary: bool) -> _TrainingSet:
        examples = self.load_training_examples(training)
        posts = build_training_posts(examples, self.groups)
        group_order = GroupOrder.from_examples(examples, self.groups)
        auxiliary_groups: dict[str, str] = {}
        if include_auxiliary and self.is_toxicn_domain:
            texts = [post.text for post in posts]
            for text, groups in load_auxiliary_posts(training, texts).items():
                if (group := group_order(GROUP_SEPARATOR.join(sorted(groups)) or NON_HATE)) in group_order.groups:
                    auxiliary_groups[text] = group
            training.leaks.set_training_texts([*texts, *auxiliary_groups])
            training.report["posts_with_groups_only"] = len(auxiliary_groups)
        return _TrainingSet(posts, group_order.groups, auxiliary_groups)

    def get_stage_texts(self, training: Training[Answer]) -> dict[str, list[str]]:
        # The n-gram classifier is not a stage, so with post_labels=ngrams ToxiCN need not be loaded and leak-checked.
        posts, _, auxiliary_groups = self._build_training_set(training, self.recipe.post_labels == "all")
        texts = {POST_LABELS_STAGE: list(auxiliary_groups), SPANS_STAGE: [post.text for post in posts]}
        return {stage.name: texts[stage.name] for stage in self.recipe.stages()}

    def _build_dev_posts(self, training: Training[Answer], groups: Sequence[str]) -> list[Post]:
        """Return the dev posts whose groups are all among `groups`, the outputs of the group head."""
        posts = build_training_posts(training.dev, self.groups)
        return [post for post in posts if all(quad.group in groups for quad in post.quads)]

    def classify_files(self) -> dict[str, DataFile | None]:
        lexicon = DataFile("ToxiCN's lexicon") if self._knowledge["lexicon"] else None
        return super().classify_files() | {_KNOWLEDGE_FILE: lexicon}

    def train(self, training: Training[Answer]) -> None:
        posts, groups, auxiliary_groups = self._build_training_set(training, self.recipe.post_labels != "none")
        lexicon = load_insult_lexicon(training.data) if self.recipe.lexicon and self.is_toxicn_domain else {}
        self.report_skipped_resources(
            training, lexicon=self.recipe.lexicon, post_labels=self.recipe.post_labels != "none"
        )
        write_json(self.folder / _KNOWLEDGE_FILE, {"groups": groups, "lexicon": lexicon})
        fit_ngram_classifier(self.folder, posts, auxiliary_groups, groups, self.ngram_range)
        for member_index in range(self.recipe.members):
            tuning_stage(
                training,
                _format_member_name(member_index),
                "systems.span_encoder.training:train_member",
                self.recipe.model,
                self.recipe.training,
                build_dev=lambda: self._build_dev_posts(training, groups),
                posts=posts,
                auxiliary_groups=auxiliary_groups if self.recipe.post_labels == "all" else {},
                seed=derive_seed(self.seed, member_index) % 2**32,
                groups=groups,
                lexicon=lexicon,
                prefer_words=not self.is_chinese,
            )

    @cached_property
    def _knowledge(self) -> Any:
        return read_json(self.folder / _KNOWLEDGE_FILE)

    @cached_property
    def _members(self) -> list["SpanNetwork"]:
        from systems.span_encoder.network import SpanNetwork

        directories = [self.folder / _format_member_name(index) for index in range(self.recipe.members)]
        return [SpanNetwork.load_trained(directory, self.recipe.dtype) for directory in directories]

    @cached_property
    def _feature_extractor(self) -> "FeatureExtractor":
        from systems.span_encoder.features import FeatureExtractor

        return FeatureExtractor(self._members[0].tokenizer, self._knowledge["lexicon"], self.recipe.training.max_tokens)

    @cached_property
    def _ngram_classifier(self) -> LinearClassifier:
        return LinearClassifier(self.folder)

    def parameters(self) -> int:
        return super().parameters() + self._ngram_classifier.parameter_count

    def predict(self, inputs: Sequence[Input]) -> list[Prediction[Answer]]:
        from systems.span_encoder.features import trim_span
        from systems.span_encoder.inference import generate_candidates

        settings, groups = self.recipe.decoding, self._knowledge["groups"]
        texts = [item.text for item in inputs]
        ngram_probabilities = self._ngram_classifier.predict_probabilities(texts)
        windows = self._feature_extractor.encode_windows(texts)
        quads_by_post: list[list[_ScoredQuad]] = [[] for _ in inputs]
        for post_index, spans, encoder_probabilities in generate_candidates(self._members, windows, settings):
            text = texts[post_index]
            offsets = [[*trim_span(text, *row[:2]), *trim_span(text, *row[2:])] for row in spans.tolist()]
            pairs = [(_extract_span_text(text, *row[:2]), _extract_span_text(text, *row[2:])) for row in offsets]
            probabilities = reweight_groups(
                encoder_probabilities, ngram_probabilities[post_index], settings.ngram_weight
            )
            quads_by_post[post_index] += [
                _ScoredQuad(gain, Quad.from_group(*pairs[pair_index], groups[group_index]), offsets[pair_index])
                for pair_index, group_index, gain in decode_mbr(pairs, probabilities, settings.least_gain)
            ]
        return list(map(self._merge_windows, inputs, quads_by_post))

    def _merge_windows(self, item: Input, candidates: Sequence[_ScoredQuad]) -> Prediction[Answer]:
        """Keep the best of the windows' `candidates`, and every non-duplicate whose gain exceeds `least_gain`."""
        min_gain = self.recipe.decoding.least_gain
        selected: list[_ScoredQuad] = []
        for candidate in sorted(candidates, key=lambda scored: (-scored.gain, scored.offsets)):
            if not selected or (candidate.gain > min_gain and not any(map(candidate.is_duplicate_of, selected))):
                selected.append(candidate)
        quads = tuple(scored.quad for scored in selected)
        details = {"spans": [scored.build_details() for scored in selected]}
        return Prediction(item.id, Answer(quads), format_line(quads), details=details)
