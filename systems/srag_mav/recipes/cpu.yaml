description: SmolLM2-135M pruned to a quarter, with short prompts, for two CPU cores
model: HuggingFaceTB/SmolLM2-135M-Instruct
prompts: short
sft:
  learning_rate: 8.0e-4
  embedding_learning_rate: 3.0e-3
  schedule: linear
  batch_size: 8
  max_prompt_tokens: 320
  new_tokens: 2500
  chat_template: lines
  pack: true
  pruning: {width: 384, layers: "+++-+-+-+-++---++++++-+++---++"}
second_round:
  learning_rate: 5.0e-4
  group_weight: 4
retrieval:
  model: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  max_example_characters: 20
  show_posts: false
  training_exploration: 0.1
examples:
  k: 2
  exploration: 0.1
voting:
  threshold: 10
  temperature: 0.7
  cap: 2
  unit: expected
constrained: true
max_new_tokens: 96
engine:
  max_prompt_tokens: 1024
