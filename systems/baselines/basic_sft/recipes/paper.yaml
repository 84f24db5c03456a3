description: Qwen2.5-7B, fully tuned with the settings of the SRAG-MAV paper
gpu_memory_gb: 135
model: Qwen/Qwen2.5-7B-Instruct
sft:
  learning_rate: 1.0e-5
  epochs: 2
  batch_size: 8
  micro_batch_size: 2
  gradient_checkpointing: true  # ours
