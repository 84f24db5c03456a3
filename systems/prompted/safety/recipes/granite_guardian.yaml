description: Granite Guardian 3.1 2B as published, for its general risk, harm
gpu_memory_gb: 8
model: ibm-granite/granite-guardian-3.1-2b
format: native
prompt: null
template_arguments:
  guardian_config: {risk_name: harm}
safe_labels: ["No"]
unsafe_labels: ["Yes"]
judge_segments: false
window_characters: 8000
engine:
  max_prompt_tokens: 4096
