extends: zero2
description: zero2, with the optimiser in main memory
offload: true
