description: Qwen3-1.7B with LoRA and no teacher, for one consumer GPU
gpu_memory_gb: 14
classifier:
  model: Qwen/Qwen3-1.7B
  training: {learning_rate: 2.0e-4, epochs: 2, micro_batch_size: 4, lora_rank: 32, gradient_checkpointing: true}
pseudo_labels:
  rounds: 2
  learning_rate: 1.0e-4
extractor:
  model: Qwen/Qwen3-1.7B
  sft: {learning_rate: 2.0e-4, epochs: 2, micro_batch_size: 4, lora_rank: 32, gradient_checkpointing: true}
rl:
  learning_rate: 1.0e-5
  batch_size: 32
  micro_batch_size: 4
  lora_rank: 16
  max_prompts: 2000
  max_new_tokens: 128
  gradient_checkpointing: true
constrained: true
max_new_tokens: 256
