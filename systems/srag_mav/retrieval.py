"""Self-retrieval: epsilon-greedy selection of a post's nearest training posts."""

import random
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.toxicn.modeling.targets import Post
from harness.util.allocator import keep_freed_memory

_VECTORS_FILE = "vectors.npy"


def sample_epsilon_greedy(
    nearest_indices: Sequence[int],
    excluded_indices: set[int],
    index_size: int,
    k: int,
    epsilon: float,
    rng: random.Random,
) -> list[int]:
    """Select up to `k` distinct indices below `index_size`.

    Each is the next of `nearest_indices` or, with probability `epsilon`, a random index that is in neither
    `nearest_indices` nor `excluded_indices`.
    """
    unavailable = excluded_indices | set(nearest_indices)
    remaining_nearest, selected = list(nearest_indices), []
    for _ in range(min(k, len(nearest_indices))):
        if len(unavailable) < index_size and rng.random() < epsilon:
            while (index := rng.randrange(index_size)) in unavailable:
                pass
            unavailable.add(index)
            selected.append(index)
        else:
            selected.append(remaining_nearest.pop(0))
    return selected


class Retriever:
    """A nearest-neighbour index of training posts.

    `index_directory` holds a vector for each of `posts` once `save_vectors` has written them. Only the posts at
    `eligible_indices` are retrieved, unless there are fewer than two, in which case all posts are.
    """

    def __init__(self, model: str, posts: Sequence[Post], index_directory: Path, eligible_indices: list[int]) -> None:
        self._model_name = model
        self._posts = posts
        self._index_directory = index_directory
        # An entry is a position in the FAISS index, and so in this list.
        self._post_indices = eligible_indices if len(eligible_indices) > 1 else list(range(len(posts)))
        self._entries_by_text: dict[str, set[int]] = {}
        for entry, post_index in enumerate(self._post_indices):
            self._entries_by_text.setdefault(posts[post_index].text, set()).add(entry)

    @cached_property
    def _model(self) -> Any:
        from sentence_transformers import SentenceTransformer

        from harness.models.loading import get_device

        keep_freed_memory()
        return SentenceTransformer(self._model_name, device=get_device())

    def embed_texts(self, texts: Sequence[str]) -> NDArray[np.float32]:
        vectors = self._model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)
        return np.asarray(vectors, np.float32)

    def save_vectors(self, output_directory: Path) -> None:
        np.save(output_directory / _VECTORS_FILE, self.embed_texts([post.text for post in self._posts]))

    @cached_property
    def vectors(self) -> NDArray[np.float32]:
        return np.asarray(np.load(self._index_directory / _VECTORS_FILE))

    @cached_property
    def _index(self) -> Any:
        import faiss

        index = faiss.IndexFlatIP(self.vectors.shape[1])
        index.add(self.vectors[self._post_indices])
        return index

    def retrieve_examples(
        self, texts: Sequence[str], vectors: NDArray[np.float32], k: int, epsilon: float, seeds: Sequence[int]
    ) -> list[list[Post]]:
        """Return up to `k` posts for each of `texts`, never a post whose text equals the query."""
        entry_count = len(self._post_indices)
        exclusions = [self._entries_by_text.get(text, set()) for text in texts]
        _, neighbours = self._index.search(vectors, min(k + max(map(len, exclusions)), entry_count))
        examples = []
        for entries, excluded_entries, seed in zip(neighbours.tolist(), exclusions, seeds, strict=True):
            nearest = [entry for entry in entries if entry not in excluded_entries][:k]
            selected = sample_epsilon_greedy(nearest, excluded_entries, entry_count, k, epsilon, random.Random(seed))
            examples.append([self._posts[self._post_indices[entry]] for entry in selected])
        return examples
