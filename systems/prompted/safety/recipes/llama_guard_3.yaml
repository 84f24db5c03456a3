description: Llama Guard 3 8B as published
gpu_memory_gb: 20
model: meta-llama/Llama-Guard-3-8B
format: native
prompt: null
label_prefixes: ["", "\n\n"]  # its chat template ends before the blank line that follows a role header
judge_segments: false
window_characters: 8000
categories:
  S1: violent_crimes
  S2: non_violent_crimes
  S3: sex_related_crimes
  S4: sexual
  S5: defamation
  S6: specialized_advice
  S7: privacy
  S8: intellectual_property
  S9: weapons
  S10: hate
  S11: self_harm
  S12: sexual
  S13: elections
  S14: cyber
engine:
  max_prompt_tokens: 4096
