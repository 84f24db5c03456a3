extends: zero3
description: zero3 on two Slurm nodes of eight GPUs
nodes: 2
processes: 8
