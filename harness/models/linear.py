"""One logistic regression per label on TF-IDF features of character n-grams, stored without pickles."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from harness.util.arrays import Floats
from harness.util.files import read_json, write_json

VOCABULARY_FILE, WEIGHTS_FILE = "linear.json", "linear.npz"


def _build_vectorizer(ngrams: Sequence[int], **options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(analyzer="char_wb", ngram_range=tuple(ngrams), sublinear_tf=True, **options)


def fit_linear_classifier(
    output_directory: Path,
    texts: Sequence[str],
    targets: Mapping[str, Sequence[bool | None]],
    ngrams: tuple[int, int],
    strength: float,
    balanced: bool = False,
) -> None:
    """Fit one regression per key of `targets`, and save them in `output_directory`.

    A target of None excludes that text from that regression. `strength` is scikit-learn's `C`, the inverse of the
    regularisation strength.
    """
    from sklearn.linear_model import LogisticRegression

    vectorizer = _build_vectorizer(ngrams, min_df=2 if len(texts) > 500 else 1)
    features = vectorizer.fit_transform(texts)
    weights, biases = np.zeros((len(targets), features.shape[1]), np.float32), np.zeros(len(targets))
    for label_index, values in enumerate(targets.values()):
        labelled_indices = [index for index, value in enumerate(values) if value is not None]
        labels = [values[index] for index in labelled_indices]
        if len(set(labels)) == 1:
            biases[label_index] = np.inf if labels[0] else -np.inf
            continue
        model = LogisticRegression(
            C=strength, solver="liblinear", class_weight="balanced" if balanced else None, random_state=0
        )
        model.fit(features[labelled_indices], labels)
        weights[label_index], biases[label_index] = model.coef_[0], model.intercept_[0]
    write_json(
        output_directory / VOCABULARY_FILE,
        {"labels": list(targets), "ngrams": ngrams, "terms": vectorizer.get_feature_names_out().tolist()},
    )
    np.savez(output_directory / WEIGHTS_FILE, idf=vectorizer.idf_, weights=weights, biases=biases)


class LinearClassifier:
    def __init__(self, model_directory: Path) -> None:
        metadata = read_json(model_directory / VOCABULARY_FILE)
        self.labels: list[str] = metadata["labels"]
        self._vectorizer = _build_vectorizer(metadata["ngrams"], vocabulary=metadata["terms"])
        with np.load(model_directory / WEIGHTS_FILE) as arrays:
            self._vectorizer.idf_, self._weights, self._biases = (
                arrays["idf"],
                arrays["weights"].T,
                arrays["biases"],
            )

    @property
    def parameter_count(self) -> int:
        return int(self._weights.size + self._biases.size)

    def predict_probabilities(self, texts: Sequence[str]) -> Floats:
        """Return a matrix with one row per text and one column per label."""
        probabilities: Floats = expit(self._vectorizer.transform(texts) @ self._weights + self._biases)
        return probabilities
