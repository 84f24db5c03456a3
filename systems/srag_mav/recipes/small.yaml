description: Qwen3-1.7B with LoRA, for one consumer GPU
gpu_memory_gb: 14
model: Qwen/Qwen3-1.7B
sft:
  learning_rate: 2.0e-4
  epochs: 2
  batch_size: 16
  micro_batch_size: 4
  lora_rank: 32
  gradient_checkpointing: true
retrieval:
  model: BAAI/bge-base-zh-v1.5
examples:
  k: 5
voting:
  threshold: 30
  temperature: 0.5
constrained: true
