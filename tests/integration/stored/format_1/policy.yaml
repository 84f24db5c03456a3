categories:
  spam: unwanted advertising
  rudeness:
    description: rude words
    examples: [Go away]
