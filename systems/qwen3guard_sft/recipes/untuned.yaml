description: Qwen3Guard-Gen-8B as published, with Controversial counted as unsafe
gpu_memory_gb: 20
model: Qwen/Qwen3Guard-Gen-8B
format: native
controversial: strict
judge_segments: false  # as published
native_categories:
  Sexual Content or Sexual Acts: sexual
  Suicide & Self-Harm: self_harm
engine:
  max_prompt_tokens: 4096
