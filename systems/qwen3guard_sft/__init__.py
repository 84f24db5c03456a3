"""A generative guard, tuned on a taxonomy prompt."""
