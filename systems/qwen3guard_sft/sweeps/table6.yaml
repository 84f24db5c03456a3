description: Table 6 of the thesis, on the threshold. The thesis uses the 0.6B model, as the recipe small does.
# The thesis's recall rises with its threshold t, as it would for a threshold on P(safe). This key is a threshold on
# P(unsafe), so each value is 1 - t, in the order of the thesis's rows.
grid:
  threshold: [0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.45, 0.4, 0.3, 0.2, 0.1, 0.05]
