description: Table 6 of the paper, on the number of nearest examples without training. Use the recipe api or prompt_only.
variants:
  nearest examples: {sft: null, second_round: null, voting: null, examples.exploration: 0}
grid:
  examples.k: [10, 20, 30, 40]
