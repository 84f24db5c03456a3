description: SmolLM2-135M pruned to a quarter, with a bare prompt, for two CPU cores
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: short
sft:
  learning_rate: 8.0e-4
  embedding_learning_rate: 3.0e-3
  schedule: linear
  max_prompt_tokens: 256
  new_tokens: 2500
  chat_template: lines
  batch_size: 8
  pruning: {width: 384, layers: "+++-+-+-+-++---++++++-+++---++"}
max_new_tokens: 128
