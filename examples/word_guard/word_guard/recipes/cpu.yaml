description: word stems, with a seeded fifth of the training texts under attack
attack_share: 0.2
threshold: best_f1
