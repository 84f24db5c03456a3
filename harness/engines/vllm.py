"""The vLLM engine: in-process inference on one or more GPUs."""

import gc
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMError
from vllm.lora.request import LoRARequest
from vllm.sampling_params import StructuredOutputsParams

from harness.config.engine import EngineSettings
from harness.engines.chat_encoding import ChatEncoder
from harness.engines.contract import Completion, LabelRequest, LabelScores, Request, Usage
from harness.engines.grammar import build_lark_grammar
from harness.engines.label_trie import BOUNDARY_TOP_K
from harness.errors import EngineError, InputError
from harness.util.files import read_json
from harness.util.seeding import derive_seed

_LORA_RANKS = (8, 16, 32, 64, 128, 256, 512)


def _get_free_memory_fraction() -> float:
    """Return the fraction of GPU memory that is free.

    vLLM's `gpu_memory_utilization` is relative to the total memory, part of which a retriever or classifier may hold.
    """
    if not torch.cuda.is_available():
        raise InputError("engine.name=vllm requires a CUDA GPU. Use --set engine.name=transformers.")
    gc.collect()
    torch.cuda.empty_cache()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    return free_bytes / total_bytes


def _build_sampling_params(request: Request) -> Any:
    constraint = request.constraint
    return SamplingParams(
        n=len(request.samples) if request.temperature else 1,
        temperature=request.temperature,
        # vLLM seeds sample i with seed + i, so nearby seeds would share samples unless they are hashed.
        seed=derive_seed(request.seed) + request.samples.start,
        max_tokens=request.max_tokens,
        structured_outputs=StructuredOutputsParams(grammar=build_lark_grammar(constraint)) if constraint else None,
    )


class VllmEngine:
    """Implements `Engine` with vLLM's offline `LLM` class."""

    def __init__(self, settings: EngineSettings, model: str, usage: Usage, cache_path: Path | None = None) -> None:
        # Otherwise vLLM spawns a subprocess, which re-executes a script that has no `__main__` guard.
        os.environ.setdefault("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        # Otherwise vLLM reports the hardware and the model's architecture to its developers' server.
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        self._lora_request, lora_options = None, {}
        if (adapter_config_path := Path(model) / "adapter_config.json").exists():
            adapter_config = read_json(adapter_config_path)
            self._lora_request, model = LoRARequest("adapter", 1, model), adapter_config["base_model_name_or_path"]
            max_rank = next((rank for rank in _LORA_RANKS if rank >= adapter_config["r"]), adapter_config["r"])
            lora_options = {"enable_lora": True, "max_lora_rank": max_rank}
        try:
            self._model = LLM(
                model,
                dtype=settings.dtype,
                tensor_parallel_size=settings.vllm.tensor_parallel,
                gpu_memory_utilization=settings.vllm.memory_share * _get_free_memory_fraction(),
                max_model_len=-1,
                enable_prefix_caching=True,
                load_format="safetensors",
                structured_outputs_config={"backend": "guidance"},
                **lora_options,
            )
        except (VLLMError, OSError, RuntimeError, ValueError) as error:
            raise InputError(f"vLLM could not load the model {model}: {error}") from error
        self._encoder, self._usage = ChatEncoder(self._model.get_tokenizer(), settings.max_prompt_tokens), usage

    def _run_model(self, prompt_ids: Sequence[Sequence[int]], sampling_params: list[Any]) -> list[Any]:
        if not prompt_ids:
            return []
        inputs = [{"prompt_token_ids": list(token_ids)} for token_ids in prompt_ids]
        try:
            return list(self._model.generate(inputs, sampling_params, use_tqdm=False, lora_request=self._lora_request))
        except (VLLMError, RuntimeError) as error:
            raise EngineError(f"vLLM failed on a batch of {len(inputs)} prompts: {error}") from error

    def generate(self, requests: Sequence[Request]) -> list[list[Completion]]:
        prompts = self._encoder.encode_requests(requests, self._usage)
        results = self._run_model([prompt.tokens for prompt in prompts], list(map(_build_sampling_params, requests)))
        completions = []
        for request, prompt, result in zip(requests, prompts, results, strict=True):
            outputs = sorted(result.outputs, key=lambda output: output.index)
            if unexpected_reasons := {output.finish_reason for output in outputs} - {"stop", "length"}:
                raise EngineError(
                    f"vLLM returned finish_reason={unexpected_reasons.pop()!r}; expected 'stop' or 'length'."
                )
            self._usage.generated += sum(len(output.token_ids) for output in outputs)
            samples = [prompt.build_completion(output.text, output.finish_reason == "length") for output in outputs]
            completions.append(samples if request.temperature else samples * len(request.samples))
        return completions

    def score_labels(self, requests: Sequence[LabelRequest]) -> list[LabelScores]:
        prompts = self._encoder.encode_requests(requests, self._usage)
        tries = list(map(self._encoder.encode_labels, prompts, requests))
        # Each trie node is a single-token request. Prefix caching avoids prefilling the prompt again.
        node_prompts, sampling_params = [], []
        for trie in tries:
            for prefix, child_ids in trie.nodes:
                selection = {"logprob_token_ids": child_ids} if child_ids else {"logprobs": BOUNDARY_TOP_K}
                node_prompts.append([*trie.context_ids, *prefix])
                sampling_params.append(SamplingParams(temperature=0, max_tokens=1, **selection))
        node_results = (
            {token_id: entry.logprob for token_id, entry in result.outputs[0].logprobs[0].items()}
            for result in self._run_model(node_prompts, sampling_params)
        )
        return [
            LabelScores(trie.sum_log_probabilities(node_results, self._encoder.decode_token), prompt.truncated)
            for prompt, trie in zip(prompts, tries, strict=True)
        ]
