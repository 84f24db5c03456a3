"""Reference inference with plain transformers and lm-eval, using the engine's dtype and device."""

from collections.abc import Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.models.huggingface import HFLM
from transformers import AutoModelForCausalLM

from harness.engines.chat_encoding import ChatEncoder
from harness.engines.contract import Chat
from harness.models.loading import get_device, get_inference_dtype, load_pretrained


class ReferenceBackend:
    def __init__(self, model_name: str) -> None:
        dtype = get_inference_dtype("auto")
        self.model, self.tokenizer = load_pretrained(AutoModelForCausalLM, model_name, dtype=dtype)
        self.model.to(get_device()).eval()
        self.tokenizer.padding_side = "left"
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    def render_prompts(self, chats: Sequence[Chat]) -> list[str]:
        return [prompt.text for prompt in ChatEncoder(self.tokenizer, 8192).encode_prompts(chats)]

    def run_lm_eval(self, method: str, request_arguments: Sequence[tuple[str, Any]], batch_size: int) -> list[Any]:
        backend = HFLM(self.model, tokenizer=self.tokenizer, batch_size=batch_size, add_bos_token=False)
        requests = [Instance(method, {}, arguments, index) for index, arguments in enumerate(request_arguments)]
        return list(getattr(backend, method)(requests, disable_tqdm=True))

    def generate(self, prompts: Sequence[str], **options: Any) -> tuple[list[list[int]], int]:
        """Return each completion's token ids through EOS, and the number of non-padding tokens processed."""
        batch = self.tokenizer(list(prompts), return_tensors="pt", padding=True, add_special_tokens=False)
        batch = batch.to(get_device())
        eos_id, prompt_length = self.tokenizer.eos_token_id, batch["input_ids"].shape[1]
        rows = self.model.generate(**batch, pad_token_id=eos_id, **options)[:, prompt_length:].tolist()
        completions = [row[: row.index(eos_id) + 1] if eos_id in row else row for row in rows]
        token_count = int(batch["attention_mask"].sum()) + sum(len(completion) - 1 for completion in completions)
        return completions, token_count
