"""A fake of the vLLM 0.35 API subset that `VllmEngine` calls, backed by transformers. It does not test vLLM itself."""

import sys
from dataclasses import dataclass
from importlib import import_module
from types import SimpleNamespace

import llguidance
import llguidance.hf
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


@dataclass
class SamplingParams:
    temperature: float
    max_tokens: int
    n: int = 1
    seed: int = 0
    logprobs: int = 0
    logprob_token_ids: list | None = None
    structured_outputs: object = None


class LLM:
    def __init__(self, model, **_):
        self._model, self._tokenizer = AutoModelForCausalLM.from_pretrained(model), AutoTokenizer.from_pretrained(model)
        self._grammar_tokenizer = llguidance.hf.from_tokenizer(self._tokenizer, slices=[])

    def get_tokenizer(self):
        return self._tokenizer

    def generate(self, prompts, sampling_params, use_tqdm, lora_request):
        assert all(params.temperature or params.n == 1 for params in sampling_params)
        return [
            SimpleNamespace(
                outputs=[self._generate_sample(prompt["prompt_token_ids"], params, index) for index in range(params.n)]
            )
            for prompt, params in zip(prompts, sampling_params, strict=True)
        ]

    @torch.no_grad()
    def _generate_sample(self, prompt_ids, params, index):
        rng, token_ids, logprobs = torch.Generator().manual_seed(params.seed + index), [], []
        matcher = params.structured_outputs and llguidance.LLMatcher(self._grammar_tokenizer, params.structured_outputs)
        while len(token_ids) < params.max_tokens and self._tokenizer.eos_token_id not in token_ids:
            scores = self._model(torch.tensor([prompt_ids + token_ids])).logits[0, -1].log_softmax(0)
            requested_ids = params.logprob_token_ids or scores.topk(params.logprobs).indices.tolist()
            logprobs.append({token_id: SimpleNamespace(logprob=scores[token_id].item()) for token_id in requested_ids})
            if matcher:
                scores[torch.tensor(list(matcher.compute_logit_bias())[: len(scores)]) == 0] = -torch.inf
            probabilities = (scores / (params.temperature or 1e-6)).softmax(0)
            token_ids.append(torch.multinomial(probabilities, 1, generator=rng).item())
            assert not matcher or matcher.consume_token(token_ids[-1])
        reason = "stop" if self._tokenizer.eos_token_id in token_ids else "length"
        text = self._tokenizer.decode(token_ids, skip_special_tokens=True)
        return SimpleNamespace(index=index, text=text, token_ids=token_ids, logprobs=logprobs, finish_reason=reason)


def install_modules(monkeypatch):
    """Replace the `vllm` modules with fakes until `monkeypatch` is undone."""
    modules = {
        "vllm": {"LLM": LLM, "SamplingParams": SamplingParams},
        "vllm.exceptions": {"VLLMError": OSError},
        "vllm.lora.request": {"LoRARequest": tuple},
        "vllm.sampling_params": {"StructuredOutputsParams": lambda grammar: grammar},
    }
    for name, attributes in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**attributes))
    # Patching the entry first makes monkeypatch undo the import, so the fake cannot shadow a real vLLM later.
    monkeypatch.setitem(sys.modules, "harness.engines.vllm", None)
    del sys.modules["harness.engines.vllm"]
    monkeypatch.setattr(import_module("harness.engines.vllm"), "_get_free_memory_fraction", lambda: 1)
