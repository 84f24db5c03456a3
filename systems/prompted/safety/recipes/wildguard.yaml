description: WildGuard 7B as published. Needs a file with Ai2's prompt
gpu_memory_gb: 18
model: allenai/wildguard
format: raw
prompt: null
prompt_source: >-
  Copy the value of WILDGUARD_INPUT_FORMAT, with its {prompt} and {response} and its final line break, from
  wildguard/utils.py in https://github.com/allenai/wildguard.
label_probabilities: false  # the verdict on a response is on the reply's third line
judge_segments: false
window_characters: 8000
engine:
  max_prompt_tokens: 4096
