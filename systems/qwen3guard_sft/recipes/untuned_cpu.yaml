description: The cpu recipe's backbone with no training
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: short
by_sentence: true
window_characters: 400
min_label_mass: 0  # the model rarely generates a label, so only the labels' relative probabilities are used
threshold: best_f1
