"""Rankings, the static site and the regression gate. `results/` holds the project's results on the real data."""
