description: a whole copy of the model on each of this machine's GPUs
processes: all
