description: one GPU, or else the CPU
processes: 1
