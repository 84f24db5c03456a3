extends: prompt_only
description: prompt_only on DeepSeek's API, which is sent the posts and their examples
gpu_memory_gb: 0
model: deepseek-flash  # ours; the paper used DeepSeek-V3.1
engine:
  max_prompt_tokens: 2048  # the default; a server applies its own context length
  server:
    url: https://api.deepseek.com
    extra: {thinking: {type: disabled}}
