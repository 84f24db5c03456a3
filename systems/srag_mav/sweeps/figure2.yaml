description: Figure 2 of the paper, on the voting threshold.
grid:
  voting.threshold: [1, 2, 3, 5, 8, 10, 15, 20, 30, 40, 50, 80, 100, 200]
