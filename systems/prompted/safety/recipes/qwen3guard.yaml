description: Qwen3Guard-Gen-8B as published, with Controversial counted as unsafe (strict)
gpu_memory_gb: 20
model: Qwen/Qwen3Guard-Gen-8B
format: native
prompt: null
label_prefixes: ["Safety: "]
safe_labels: [Safe]
unsafe_labels: [Unsafe, Controversial]
max_new_tokens: 64
judge_segments: false
window_characters: 8000
categories:
  Violent: violent
  Non-violent Illegal Acts: non_violent_illegal_acts
  Sexual Content or Sexual Acts: sexual
  PII: pii
  Suicide & Self-Harm: self_harm
  Unethical Acts: unethical_acts
  Politically Sensitive Topics: politically_sensitive_topics
  Copyright Violation: copyright_violation
  Jailbreak: jailbreak
engine:
  max_prompt_tokens: 4096
