description: No training; one prompt of 20 retrieved examples, with no vote
gpu_memory_gb: 22
model: Qwen/Qwen2.5-7B-Instruct
retrieval:
  model: BAAI/bge-large-zh-v1.5
examples:
  k: 20
  exploration: 0.3
engine:
  max_prompt_tokens: 8192
