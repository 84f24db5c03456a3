"""Vocabulary extension of a small English model with the frequent substrings of another script.

Such a model encodes Chinese and Russian as bytes. With characters or stems as tokens, the same text has about half as
many tokens, so training on a CPU is twice as fast.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, models, pre_tokenizers, trainers

_MIN_FREQUENCY = 3
# Byte-level decoders interpret characters below this code point as encoded bytes.
_MIN_LITERAL_CHARACTER = "\u0180"


def _find_frequent_substrings(texts: Sequence[str], max_count: int, max_length: int) -> list[str]:
    if max_length == 1:
        frequencies = Counter("".join(texts))
    else:
        bpe_tokenizer = Tokenizer(models.BPE())
        bpe_tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r" ?\p{L}+"), "isolated")
        bpe_tokenizer.train_from_iterator(
            texts, trainers.BpeTrainer(vocab_size=max_count, max_token_length=max_length, show_progress=False)
        )
        frequencies = Counter(
            substring for encoding in bpe_tokenizer.encode_batch(list(texts)) for substring in encoding.tokens
        )
    ranked = sorted(frequencies, key=lambda substring: (-frequencies[substring], substring))
    return [
        substring
        for substring in ranked
        if frequencies[substring] >= _MIN_FREQUENCY and max(substring) >= _MIN_LITERAL_CHARACTER
    ]


@torch.no_grad()
def add_frequent_tokens(model: Any, tokenizer: Any, texts: Sequence[str], max_count: int, max_length: int) -> None:
    """Add up to `max_count` frequent substrings of `texts`, of up to `max_length` characters, as new tokens."""
    substrings = _find_frequent_substrings(list(dict.fromkeys(texts)), max_count, max_length)
    original_ids = {substring: tokenizer.encode(substring, add_special_tokens=False) for substring in substrings}
    new_tokens = [substring for substring in substrings if len(original_ids[substring]) > 1][:max_count]
    if not new_tokens:
        return
    old_size = len(tokenizer)
    tokenizer.add_tokens(new_tokens)
    model.resize_token_embeddings(max(len(tokenizer), model.config.vocab_size), mean_resizing=False)
    embedding_matrices = {
        id(layer.weight): layer.weight for layer in (model.get_input_embeddings(), model.get_output_embeddings())
    }
    for matrix in embedding_matrices.values():
        mean_embedding = matrix[:old_size].mean(0)
        centred = matrix[:old_size] - mean_embedding
        subtoken_means = torch.stack([centred[original_ids[substring]].mean(0) for substring in new_tokens])
        # New tokens share most of their bytes, so their means are similar. Noise with the covariance of the
        # original embeddings separates them, so that the model can copy them from the prompt.
        noise = torch.randn(len(new_tokens), 2048) @ centred[torch.randint(old_size, (2048,))]
        normalize = torch.nn.functional.normalize
        matrix[tokenizer.convert_tokens_to_ids(new_tokens)] = (
            mean_embedding + normalize(normalize(subtoken_means) + normalize(noise)) * centred.norm(dim=1).mean()
        )
