extends: ddp
description: gradients and optimiser states split among the GPUs
zero: 2
