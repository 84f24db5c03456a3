extends: zero3
description: zero3, with the optimiser and the weights in main memory
offload: true
