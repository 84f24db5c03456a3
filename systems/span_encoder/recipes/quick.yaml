extends: cpu
description: the first four layers of bert-base-chinese, trained in under ten minutes on two CPU cores
members: 1
training: {layers: 4, tuned_layers: 2, learning_rate: 2.0e-4, head_learning_rate: 2.0e-3, epochs: 1}
