"""The transformers engine against uncached forward passes of plain transformers, on tiny random models."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from harness.config.engine import EngineSettings
from harness.engines.contract import FieldConstraint, LabelRequest, OutputConstraint, Request, Usage, build_chat
from harness.engines.local import tree_backend
from harness.engines.local.engine import TransformersEngine
from tests.support.tiny_models import create_causal_model

# The prompts have 4, 13 and 31 tokens, so they stay below, cross and start above `LENGTH_LIMIT`.
TEMPLATE, LENGTH_LIMIT, MAX_TOKENS = "{{ messages[0].content }}=", 16, 6
CHATS = [build_chat(None, "{text}", text) for text in ("1+2", "1+2-3*4/5=6?", "9-8*7/6+5=4?0!" * 2 + "1.")]
LABELS = ("safe", "unsafe", "unsafe\n12")

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
LATENT_ATTENTION = {
    "num_key_value_heads": 4,
    "head_dim": ...,
    "kv_lora_rank": 8,
    "q_lora_rank": 8,
    "qk_rope_head_dim": 4,
    "qk_nope_head_dim": 8,
    "v_head_dim": 6,
    "n_routed_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 16,
    "first_k_dense_replace": 1,
    "n_group": 1,
    "topk_group": 1,
}
LONG_ROPE = {
    "original_max_position_embeddings": LENGTH_LIMIT,
    "max_position_embeddings": 128,
    "rope_parameters": {
        "rope_type": "longrope",
        "rope_theta": 100.0,
        "short_factor": [1.0] * 4,
        "long_factor": [8.0] * 4,
        "original_max_position_embeddings": LENGTH_LIMIT,
    },
}
ALTERNATING_WINDOW = {"sliding_window": LENGTH_LIMIT, "layer_types": ["sliding_attention", "full_attention"]}
CONFIGS = {name: {} for name in tree_backend.EXACT_MODEL_TYPES} | {
    "mixtral": {"num_local_experts": 4},
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 16},
    "qwen3_moe": EXPERTS,
    "smollm3": {"no_rope_layer_interval": 2},
    "gemma3_text": ALTERNATING_WINDOW,
    "mistral": {"sliding_window": LENGTH_LIMIT},
    "phi3": LONG_ROPE,
    "deepseek_v2": LATENT_ATTENTION,
    "deepseek_v3": LATENT_ATTENTION,
    "diffllama": {},
    "gemma2": ALTERNATING_WINDOW | {"attn_logit_softcapping": 0.2, "query_pre_attn_scalar": 8},
    "gpt2": {},
    "gpt_oss": ALTERNATING_WINDOW | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 2, "use_mamba_kernels": False},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba": {"intermediate_size": ...},
    "nemotron": {},
}


def create_model(output_directory, architecture):
    return create_causal_model(output_directory, architecture, TEMPLATE, initializer_range=0.3, **CONFIGS[architecture])


def create_engine(model_directory):
    return TransformersEngine(EngineSettings(dtype="float32"), model_directory, Usage())


@pytest.mark.parametrize("architecture", sorted(CONFIGS))
@torch.no_grad()
def test_engine_matches_uncached_forward_passes(tmp_path, architecture):
    engine, tokenizer = create_engine(create_model(tmp_path, architecture)), AutoTokenizer.from_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation="eager")

    def compute_log_probabilities(token_ids):
        return model(torch.tensor([token_ids]), use_cache=False).logits[0, -1].log_softmax(0)

    completions = engine.generate([Request(chat, MAX_TOKENS) for chat in CHATS])
    label_scores = engine.score_labels([LabelRequest(chat, LABELS) for chat in CHATS])
    for chat, (completion,), scores in zip(CHATS, completions, label_scores, strict=True):
        prompt_ids, output_ids = tokenizer.encode(f"{chat[0].text}="), []
        while len(output_ids) < MAX_TOKENS and tokenizer.eos_token_id not in output_ids:
            output_ids.append(compute_log_probabilities(prompt_ids + output_ids).argmax().item())
        assert completion.raw == tokenizer.decode(output_ids).removesuffix(tokenizer.eos_token)
        expected_scores = [
            sum(compute_log_probabilities(prompt_ids + ids[:depth])[ids[depth]].item() for depth in range(len(ids)))
            for ids in map(tokenizer.encode, LABELS)
        ]
        assert scores.log_probabilities == pytest.approx(expected_scores, abs=1e-3)


@pytest.mark.parametrize("architecture", ["mistral", "phi3"])
def test_only_sequences_within_length_limit_are_batched(tmp_path, architecture):
    engine, forward_calls = create_engine(create_model(tmp_path, architecture)), []
    engine.model.register_forward_hook(lambda *_: forward_calls.append(1))
    engine.score_labels([LabelRequest(chat, ("a", "b")) for chat in [CHATS[0]] * 8 + [CHATS[2]] * 3])
    assert len(forward_calls) == 2 + 3  # The shared prefix and one batch, then each long prompt.


def test_plain_backend_draws_same_samples_as_tree_backend(tmp_path, monkeypatch):
    model_directory = create_model(tmp_path, "llama")
    (tmp_path / "generation_config.json").write_text('{"do_sample": true, "top_k": 2, "repetition_penalty": 5.0}')
    constraint = OutputConstraint((FieldConstraint(substring_of="abcd"), FieldConstraint(("yes", "no"))))
    request = Request(CHATS[1], 12, 0.7, range(2, 8), seed=3)
    requests = [request, replace(request, constraint=constraint), replace(request, temperature=0)]
    expected = create_engine(model_directory).generate(requests)
    monkeypatch.setattr(tree_backend, "EXACT_MODEL_TYPES", frozenset())
    assert create_engine(model_directory).generate(requests) == expected
    assert len(set(expected[0])) > 1
