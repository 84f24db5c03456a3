description: Qwen2.5-7B with the settings of Appendix A
gpu_memory_gb: 135
classifier:
  model: Qwen/Qwen2.5-7B-Instruct
  training:
    learning_rate: 1.0e-5
    epochs: 3
    warmup_ratio: 0.03
    max_tokens: 4096
    batch_size: 64  # 8 on each of 4 GPUs, accumulated twice
    micro_batch_size: 8
    gradient_checkpointing: true  # ours
pseudo_labels:
  learning_rate: 5.0e-6
  epochs: 2
  warmup_ratio: 0.02
  rounds: 3  # ours, as are the filters' settings
teacher:
  model: Qwen/Qwen2.5-32B-Instruct  # ours: the paper's Qwen-Plus is a closed API
extractor:
  model: Qwen/Qwen2.5-7B-Instruct
  sft:  # ours: Appendix A gives no SFT settings for stage 3, so these are stage 1's
    learning_rate: 1.0e-5
    epochs: 3
    max_prompt_tokens: 2048
    batch_size: 64
    micro_batch_size: 8
    gradient_checkpointing: true
rl:
  learning_rate: 3.0e-5
  epochs: 3
  group_size: 4
  batch_size: 64  # a mini-batch of 16 prompts, with 4 answers each
  micro_batch_size: 2
  max_prompt_tokens: 2048
  max_new_tokens: 768  # ours
  iterations: 2  # ours
  clip: 0.2  # ours
  gradient_checkpointing: true  # ours
