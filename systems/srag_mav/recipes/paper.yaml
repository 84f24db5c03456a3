description: Qwen2.5-7B with the published settings (Table 5, last row)
gpu_memory_gb: 135
model: Qwen/Qwen2.5-7B-Instruct
sft:
  learning_rate: 1.0e-5
  epochs: 2
  schedule: cosine
  max_prompt_tokens: 1024
  micro_batch_size: 2
  batch_size: 8  # 2 a device, accumulated 4 times; the paper does not say on how many devices
  warmup_ratio: 0.03  # ours
  gradient_checkpointing: true  # ours
retrieval:
  model: BAAI/bge-large-zh-v1.5
examples:
  k: 10
  exploration: 0.3
voting:
  threshold: 200
  temperature: 0.5  # ours
constrained: false
