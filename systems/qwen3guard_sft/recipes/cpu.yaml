description: SmolLM2-135M pruned to a quarter, with the categories' names only, for two CPU cores
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: short
sft:
  learning_rate: 3.0e-4
  embedding_learning_rate: 4.0e-3
  epochs: 2
  schedule: linear
  warmup_ratio: 0.06
  max_prompt_tokens: 320
  new_tokens: 4000
  new_token_length: 8
  chat_template: lines
  pack: true
  batch_size: 4
  pruning: {width: 384, layers: "+++-+-+-+-++---++++++-+++---++"}
mix:
  qorgau_borderline: 0
  qorgau_indirect: 0
  comments_safe: 500
  comments_unsafe: 500
attack_share: 0.12
by_sentence: true
window_characters: 400
threshold: best_f1
