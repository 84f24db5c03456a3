"""A real llama.cpp server on loopback, serving a tiny Qwen2 model."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
from safetensors.numpy import load_file
from transformers import AutoConfig, AutoTokenizer


def write_gguf(model_directory, path):
    """Convert the Qwen2 model in `model_directory` to a GGUF file at `path`."""
    config, tokenizer = AutoConfig.from_pretrained(model_directory), AutoTokenizer.from_pretrained(model_directory)
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_context_length(512)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokens = tokenizer.convert_ids_to_tokens(range(config.vocab_size))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token[:2] == "<|" else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_bos_token_id(tokenizer.pad_token_id)
    writer.add_add_bos_token(False)
    writer.add_chat_template(tokenizer.chat_template)
    tensor_names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers)
    for name, tensor in load_file(Path(model_directory) / "model.safetensors").items():
        writer.add_tensor(tensor_names.get_name(name, try_suffixes=(".weight", ".bias")), tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serve_model(model_directory, work_directory):
    """Start llama-server on a free port, and yield the `engine.server` settings for it."""
    write_gguf(model_directory, work_directory / "tiny.gguf")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = f"--alias tiny --host 127.0.0.1 --port {port} -t 1 -np 4 -c 2048 -fa off -ctk f32 -ctv f32".split()
    log_path = work_directory / "server.log"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            ["llama-server", "-m", work_directory / "tiny.gguf", *options], stdout=log_file, stderr=log_file
        )
    try:
        for _ in range(600):
            assert process.poll() is None, log_path.read_text()
            with suppress(httpx.TransportError):
                if httpx.get(f"http://127.0.0.1:{port}/health").is_success:
                    break
            time.sleep(0.1)
        yield {"url": f"http://127.0.0.1:{port}/v1", "dialect": "llama.cpp", "model": "tiny"}
    finally:
        process.kill()
        process.wait()
