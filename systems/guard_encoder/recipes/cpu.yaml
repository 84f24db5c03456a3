description: a multilingual sentence encoder of base size, for two CPU cores
model: sentence-transformers/paraphrase-multilingual-mpnet-base-v2
training:
  tuned_layers: 6
  learning_rate: 6.0e-5
  epochs: 2
  batch_size: 16
  schedule: linear
  warmup_ratio: 0.1
  weight_decay: 0.01
  max_tokens: 128
mix:
  qorgau_borderline: 0
  qorgau_indirect: 0
  comments_safe: 900
  comments_unsafe: 500
attack_share: 0.3
threshold: best_f1
