description: Table 5 of the paper, which adds the two-stage prompt, retrieval and voting in turn.
variants:
  Base Model: {two_stage: false, retrieval: null, voting: null}
  + prompt: {retrieval: null, voting: null}
  + prompt + SRAG: {voting: null}
  + prompt + SRAG + MAV: {}
