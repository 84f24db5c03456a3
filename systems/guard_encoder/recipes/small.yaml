extends: cpu
description: a large multilingual encoder, for one GPU
gpu_memory_gb: 11
model: intfloat/multilingual-e5-large
training: {tuned_layers: null, learning_rate: 2.0e-5, layer_decay: 0.92, max_tokens: 256}
