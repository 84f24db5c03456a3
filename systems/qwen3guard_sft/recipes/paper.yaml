# The thesis names the model and TRL, but no hyperparameters, so this project chose all of these.
description: Qwen3Guard-Gen-8B, fully tuned on the taxonomy prompt
gpu_memory_gb: 139
model: Qwen/Qwen3Guard-Gen-8B
sft:
  chat_template: chatml  # the model's template would nest this prompt in its fixed instruction
  learning_rate: 1.0e-5
  epochs: 2
  batch_size: 32
  micro_batch_size: 2
  max_prompt_tokens: 2048
  gradient_checkpointing: true
mix:
  qorgau_borderline: 0
  comments_safe: 1400
  comments_unsafe: 1400
attack_share: 0.3
