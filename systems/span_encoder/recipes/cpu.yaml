description: two tunings of bert-base-chinese, beside character n-grams, for two CPU cores
model: google-bert/bert-base-chinese
members: 2
training:
  tuned_layers: 8
  learning_rate: 1.0e-4
  epochs: 2
  batch_size: 16
  schedule: linear
  warmup_ratio: 0.08
  weight_decay: 0.01
  max_tokens: 192
decoding: {least_gain: 0.18}
