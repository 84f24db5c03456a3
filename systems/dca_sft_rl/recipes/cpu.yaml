description: a third of bert-base-chinese and a quarter of SmolLM2-135M, with no teacher, for two CPU cores
prompts: short
classifier:
  model: google-bert/bert-base-chinese
  training: {layers: 4, learning_rate: 1.2e-4, schedule: linear, warmup_ratio: 0.06, max_tokens: 128}
pseudo_labels:
  max_posts: 1500
  passes: 3
  learning_rate: 5.0e-5
  epochs: 0.5
extractor:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  sft:
    learning_rate: 8.0e-4
    epochs: 2
    embedding_learning_rate: 3.0e-3
    schedule: linear
    max_prompt_tokens: 256
    new_tokens: 2500
    chat_template: lines
    batch_size: 8
    pruning: {width: 384, layers: "+++-+-+-+-++---++++++-+++---++"}
rl:
  learning_rate: 1.0e-5
  schedule: linear
  warmup_ratio: 0
  batch_size: 32
  micro_batch_size: 16
  temperature: 0.7
  max_prompts: 64
  max_prompt_tokens: 96
  max_new_tokens: 48
constrained: true
max_new_tokens: 96
