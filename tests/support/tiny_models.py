"""Tiny, randomly initialised models of the real architectures."""

from pathlib import Path

import benchmarks.toxicn

SAMPLE = (Path(benchmarks.toxicn.__file__).parent / "tasks" / "sample.txt").read_text("utf-8")
SAMPLE_POSTS = [line.split("\t")[0] for line in SAMPLE.splitlines()]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_LABEL_WORDS = "safe unsafe Safety: Safe Unsafe Controversial Categories: Yes No system user assistant " * 20


def create_causal_model(
    output_directory, architecture, template=CHATML, adds_bos=False, initializer_range=0.1, **config_values
):
    """Save a causal model and its tokenizer. In `config_values`, `...` removes a default."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([SAMPLE, _LABEL_WORDS], trainer)
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(
            "<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)]
        )
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|im_end|>", pad_token="<|endoftext|>", chat_template=template
    )
    default_values = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 8,
        "initializer_range": initializer_range,
        "eos_token_id": 2,
        "pad_token_id": 0,
    }
    values = {name: value for name, value in (default_values | config_values).items() if value is not ...}
    config = AutoConfig.for_model(architecture, bos_token_id=None, **values)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(output_directory)
    tokenizer.save_pretrained(output_directory)
    return str(output_directory)


def create_bert(output_directory, alphabet=""):
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(SAMPLE) - set(" \t\n"))]
    vocabulary += [prefix + letter for letter in alphabet for prefix in ("", "##")]
    BertTokenizer({token: token_id for token_id, token in enumerate(vocabulary)}).save_pretrained(output_directory)
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=len(vocabulary), hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64
    )
    BertModel(config).save_pretrained(output_directory)
    return str(output_directory)
