"""DCA: clue-augmented classification, pseudo-labels, distilled reasoning and RL."""
