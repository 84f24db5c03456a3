import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.errors import InputError
from harness.models.pruning import drop_layers, drop_unused_tokens, prune_mlp_width
from tests.support.tiny_models import SAMPLE_POSTS


@pytest.fixture
def model(qwen3):
    return AutoModelForCausalLM.from_pretrained(qwen3)


@pytest.fixture
def tokenizer(qwen3):
    return AutoTokenizer.from_pretrained(qwen3)


def compute_logits(model, token_ids):
    return model(torch.tensor([token_ids])).logits[0].detach()


def test_drop_unused_tokens_preserves_logits_and_encodes_any_text(model, tokenizer):
    text, unseen_text = SAMPLE_POSTS[0] + "<|im_end|>", SAMPLE_POSTS[9] + " ё🙂"
    original_ids = tokenizer.encode(text)
    expected_logits = compute_logits(model, original_ids)[:, original_ids]
    pruned_tokenizer = drop_unused_tokens(model, tokenizer, set(original_ids))
    token_ids = pruned_tokenizer.encode(text)
    assert len(pruned_tokenizer) == model.config.vocab_size
    assert len(pruned_tokenizer) < len(tokenizer) - 100
    assert pruned_tokenizer.convert_ids_to_tokens(token_ids) == tokenizer.convert_ids_to_tokens(original_ids)
    assert torch.allclose(compute_logits(model, token_ids)[:, token_ids], expected_logits, atol=1e-5)
    assert token_ids[-1] == model.generation_config.eos_token_id
    assert pruned_tokenizer.decode(pruned_tokenizer.encode(unseen_text)) == unseen_text


def test_prune_mlp_width_removes_duplicate_neurons(model, tokenizer):
    for layer in model.model.layers:
        for projection in (layer.mlp.gate_proj, layer.mlp.up_proj):
            projection.weight.data[1::2] = projection.weight.data[::2]
    held_out_ids = tokenizer.encode(SAMPLE_POSTS[-1])
    expected_logits = compute_logits(model, held_out_ids)
    prune_mlp_width(model, 32, [tokenizer.encode(post) for post in SAMPLE_POSTS[:-1]])
    assert model.model.layers[0].mlp.down_proj.weight.shape == (32, 32)
    assert (compute_logits(model, held_out_ids) - expected_logits).norm() < expected_logits.norm() / 100


def test_drop_layers_rejects_mask_of_wrong_length(model):
    with pytest.raises(InputError, match=r"describes 3 layers, but .* has 2"):
        drop_layers(model, "+-+")
