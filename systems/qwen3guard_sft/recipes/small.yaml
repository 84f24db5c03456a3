extends: paper
description: Qwen3Guard-Gen-0.6B with LoRA, for one consumer GPU
gpu_memory_gb: 7
model: Qwen/Qwen3Guard-Gen-0.6B
sft:
  learning_rate: 2.0e-4
  lora_rank: 32
  micro_batch_size: 4
