"""The form in which the leakage check compares texts, and in which a trained system stores them."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from harness.data.boilerplate import Boilerplate, Content
from harness.data.shingles import (
    HASH_BITS,
    PASSAGE_LENGTH,
    Integers,
    Mask,
    TextBatch,
    build_sets,
    collect_sets,
    count_distinct,
    get_sizes,
    normalize_text,
)

_SEARCH_SHINGLE_LENGTH = 8
_MAX_SHORT_TEXT_TRIGRAMS = 36
"""Near-duplicates this short may share no longer shingle, so they are also searched by trigram."""
_TRANSCRIPT = re.compile(r"(system|user|assistant|tool): .*\n(system|user|assistant|tool): ", re.DOTALL)


def hash_texts(texts: Sequence[str]) -> Integers:
    digests = (hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=HASH_BITS // 8) for text in texts)
    return np.array([int.from_bytes(digest.digest()) for digest in digests], np.int64)


def _collect_search_keys(texts: Sequence[str]) -> Integers:
    batch = TextBatch(texts)
    trigram_keys = batch.collect_trigrams()
    is_short = np.bincount(trigram_keys >> HASH_BITS) <= _MAX_SHORT_TEXT_TRIGRAMS
    keys = [
        np.arange(len(texts)) << HASH_BITS | hash_texts(texts),
        trigram_keys[is_short[trigram_keys >> HASH_BITS]],
        batch.collect_winnowed_shingles(_SEARCH_SHINGLE_LENGTH),
        batch.collect_winnowed_shingles(PASSAGE_LENGTH),
    ]
    return count_distinct(np.concatenate(keys))[0]


@dataclass(frozen=True)
class TrigramSets:
    """Several texts in the form in which they are compared. Each matrix has one set of hashes per text."""

    trigrams: csr_array
    search_keys: csr_array | None
    """The hashes of the whole text and of a sample of its shingles. None in a file that has only trigrams."""
    content_sizes: Integers
    """For a stored set, the size of each text's `Content.trigrams`."""
    checked_texts: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    """The hashes of the held-out texts whose duplicates have already been removed from this set."""
    texts: Sequence[str] = ()
    """The normalised texts. They are never stored."""
    is_dialogue: Mask = field(default_factory=lambda: np.empty(0, bool))

    @classmethod
    def from_texts(cls, texts: Sequence[str]) -> "TrigramSets":
        normalized_texts = [normalize_text(text) for text in texts]
        return cls(
            collect_sets(normalized_texts, lambda batch: TextBatch(normalized_texts[batch]).collect_trigrams()),
            collect_sets(normalized_texts, lambda batch: _collect_search_keys(normalized_texts[batch])),
            content_sizes=np.zeros(len(texts), np.int64),
            texts=normalized_texts,
            is_dialogue=np.array([bool(_TRANSCRIPT.match(text)) for text in texts], bool),
        )

    @classmethod
    def load(cls, path: Path) -> "TrigramSets":
        with np.load(path) as archive:
            trigrams = build_sets(archive["hashes"].astype(np.int64), archive["sizes"])
            if "search_keys" not in archive:
                return cls(trigrams, None, np.zeros_like(archive["sizes"]))
            search_keys = build_sets(archive["search_keys"], archive["search_key_counts"])
            return cls(trigrams, search_keys, archive["content_sizes"], archive["checked_texts"])

    def save(self, path: Path) -> None:
        assert self.search_keys is not None
        np.savez_compressed(
            path,
            hashes=self.trigrams.indices.astype(np.uint64),
            sizes=get_sizes(self.trigrams),
            search_keys=self.search_keys.indices,
            search_key_counts=get_sizes(self.search_keys),
            content_sizes=get_sizes(self.extract_content(Boilerplate(self.texts)).trigrams),
            checked_texts=self.checked_texts,
        )

    def extract_content(self, boilerplate: Boilerplate) -> Content:
        return boilerplate.extract_content(self.texts, self.is_dialogue)

    def __len__(self) -> int:
        return int(self.trigrams.shape[0])
