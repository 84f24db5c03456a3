extends: cpu
description: an ensemble of large Chinese encoders, for one GPU
gpu_memory_gb: 11
model: hfl/chinese-roberta-wwm-ext-large
members: 3
post_labels: all
training: {tuned_layers: null, learning_rate: 3.0e-5, layer_decay: 0.95, epochs: 3, max_tokens: 256}
