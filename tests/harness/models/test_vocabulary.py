import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.models.vocabulary import add_frequent_tokens
from tests.support.tiny_models import SAMPLE_POSTS


@pytest.mark.parametrize(("texts", "max_length"), [(SAMPLE_POSTS * 3, 1), (["Привет, как твои дела? é·"] * 3, 8)])
def test_add_frequent_tokens_shortens_encoding_losslessly(qwen2, texts, max_length):
    tokenizer, model = AutoTokenizer.from_pretrained(qwen2), AutoModelForCausalLM.from_pretrained(qwen2)
    original_length = len(tokenizer.encode(texts[0]))
    add_frequent_tokens(model, tokenizer, [f"{text}{index}" for index, text in enumerate(texts)], 500, max_length)
    token_ids = tokenizer.encode(texts[0])
    assert len(token_ids) < 0.7 * original_length
    assert tokenizer.decode(token_ids) == texts[0]
    assert model(torch.tensor([token_ids])).logits.shape[-1] == len(tokenizer)
