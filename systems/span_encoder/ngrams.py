"""A character n-gram classifier of groups. It learns rare words that the encoder misses in a few epochs."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from benchmarks.toxicn.modeling.targets import Post
from harness.models.linear import fit_linear_classifier
from harness.util.arrays import Floats

_INVERSE_REGULARIZATION = 10
_PROBABILITY_SMOOTHING = 1e-3


def fit_ngram_classifier(
    output_directory: Path,
    posts: Sequence[Post],
    auxiliary_groups: Mapping[str, str],
    groups: Sequence[str],
    ngram_range: tuple[int, int],
) -> None:
    """Fit on `posts` and on `auxiliary_groups`, which maps the text of each post without spans to its group."""
    groups_by_text: dict[str, Collection[str]] = {text: [group] for text, group in auxiliary_groups.items()}
    groups_by_text |= {post.text: [quad.group for quad in post.quads] for post in posts}
    targets = {group: [group in text_groups for text_groups in groups_by_text.values()] for group in groups}
    fit_linear_classifier(output_directory, list(groups_by_text), targets, ngram_range, _INVERSE_REGULARIZATION)


def reweight_groups(probabilities: Floats, ngram_probabilities: Floats, weight: float) -> Floats:
    """Scale each (pair, group) probability by `ngram_probabilities ** weight`, preserving each pair's total."""
    unnormalized = probabilities * (ngram_probabilities + _PROBABILITY_SMOOTHING) ** weight
    reweighted: Floats = unnormalized * probabilities.sum(1, keepdims=True) / unnormalized.sum(1, keepdims=True)
    return reweighted
