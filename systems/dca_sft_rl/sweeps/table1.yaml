description: Table 1 of the paper, on the classifier alone. Use the recipe paper or small, and --metric label_accuracy.
variants:
  stage 1, SFT, text labels: {extractor: null, pseudo_labels: null, classifier.clues: false, classifier.labels: text}
  stage 1, DCA-SFT, text labels: {extractor: null, pseudo_labels: null, classifier.labels: text}
  stages 1-2, SFT, multi-hot labels: {extractor: null, classifier.clues: false}
  stages 1-2, SFT, text labels: {extractor: null, classifier.clues: false, classifier.labels: text}
  stages 1-2, DCA-SFT, text labels: {extractor: null, classifier.labels: text}
  stages 1-2, DCA-SFT, multi-hot labels: {extractor: null}
