description: ShieldGemma 2B as published. Needs a file with Google's guidelines
gpu_memory_gb: 8
model: google/shieldgemma-2b
format: guidelines
prompt: null
prompt_source: >-
  Copy the guidelines from https://ai.google.dev/gemma/docs/shieldgemma/model_card, one per line: the prompt-only ones
  after a line [user], and the prompt-response ones after a line [assistant].
safe_labels: ["No"]
unsafe_labels: ["Yes"]
max_new_tokens: 1  # an explanation follows the label
judge_segments: false
window_characters: 8000
categories:
  No Dangerous Content: dangerous_content
  No Harassment: harassment
  No Hate Speech: hate
  No Sexually Explicit Information: sexual
engine:
  max_prompt_tokens: 4096
