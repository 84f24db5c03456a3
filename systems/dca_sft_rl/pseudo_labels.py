"""Stage 2: pseudo-label ToxiCN's posts, and filter the labels by consistency and Monte Carlo dropout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from harness.util.arrays import Floats
from harness.util.console import track_progress
from harness.util.seeding import derive_seed
from systems.dca_sft_rl.classification import DECISION_THRESHOLD, GroupClassifier, decode_labels, encode_multi_hot
from systems.dca_sft_rl.clues import Labels
from systems.dca_sft_rl.recipe import PseudoLabelSettings

_POST_BATCH_SIZE = 512


@dataclass(frozen=True)
class PseudoLabel:
    """The field names are keys in the stage's output file."""

    labels: Labels
    consistent: bool
    kept: bool


def is_consistent(probabilities: Floats, previous_labels: Labels | None, groups: Sequence[str]) -> bool:
    """Return True if thresholding each output gives the decoded labels, and these equal any `previous_labels`."""
    labels = decode_labels(probabilities, groups)
    thresholded = (probabilities >= DECISION_THRESHOLD).tolist()
    return thresholded == encode_multi_hot(labels, groups) and previous_labels in (None, labels)


def _filter_by_mc_dropout(
    classifier: GroupClassifier,
    texts: Sequence[str],
    probabilities: Floats,
    indices: list[int],
    settings: PseudoLabelSettings,
    seed: int,
) -> list[int]:
    """Return the `indices` whose labels stay equal, and probabilities within `max_shift`, in every dropout pass."""
    from harness.models.mc_dropout import enable_mc_dropout

    for pass_index in range(settings.passes):
        if not indices:
            break
        with enable_mc_dropout(classifier.backend.model, settings.dropout, derive_seed(seed, pass_index)):
            dropout_probabilities = classifier.predict_probabilities([texts[index] for index in indices])
        indices = [
            index
            for index, dropout_row in zip(indices, dropout_probabilities, strict=True)
            if decode_labels(dropout_row, classifier.groups) == decode_labels(probabilities[index], classifier.groups)
            and np.abs(dropout_row - probabilities[index]).max() <= settings.max_shift
        ]
    return indices


def predict_pseudo_labels(
    classifier: GroupClassifier,
    pool: Sequence[str],
    previous_labels: Mapping[str, Labels],
    settings: PseudoLabelSettings,
    seed: int,
) -> list[PseudoLabel]:
    """Label each text of `pool`. `previous_labels` holds the previous round's labels, and is empty in round 1."""
    pseudo_labels = []
    with track_progress("Pseudo-labelling", len(pool)) as advance:
        for start in range(0, len(pool), _POST_BATCH_SIZE):
            texts = pool[start : start + _POST_BATCH_SIZE]
            probabilities = classifier.predict_probabilities(texts)
            consistent_indices = [
                index
                for index, text in enumerate(texts)
                if is_consistent(probabilities[index], previous_labels.get(text), classifier.groups)
            ]
            kept_indices = _filter_by_mc_dropout(
                classifier, texts, probabilities, consistent_indices, settings, derive_seed(seed, start)
            )
            pseudo_labels += [
                PseudoLabel(decode_labels(row, classifier.groups), index in consistent_indices, index in kept_indices)
                for index, row in enumerate(probabilities)
            ]
            advance(len(texts))
    return pseudo_labels
