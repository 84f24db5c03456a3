description: Table 7 of the paper, on the exploration probability in prediction, with the voting threshold at 30.
grid:
  voting.threshold: [30]
  examples.exploration: [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]
