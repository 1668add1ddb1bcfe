"""Linear classifiers that are fitted on the training split and kept in the checkpoint, for a network to beat."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from hybridcast.data.base import in_order
from hybridcast.io.collection import Collection

MOST_WORDS = 20_000
# Added to the covariance of standardised features, which has no inverse where two bands are alike.
RIDGE = 1e-3


@dataclass(frozen=True)
class Linear:
    """With `words`, its features are their TF-IDF. Without, they are each band's mean and deviation."""

    weight: np.ndarray
    bias: np.ndarray
    words: tuple[str, ...] = ()
    idf: np.ndarray | None = None

    def classify(self, samples: Collection) -> np.ndarray:
        if self.words:
            vectorizer = _vectorizer(vocabulary=self.words)
            vectorizer.idf_ = self.idf
        features = vectorizer.transform(samples.names) if self.words else band_statistics(samples)
        return (features @ self.weight + self.bias).argmax(axis=1)


def band_statistics(samples: Collection) -> np.ndarray:
    """(image, 2 · band): the means, and then the deviations."""
    rows = []
    for some in in_order(len(samples), 64):
        images = samples[some].images().astype(float)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # An image may be all NaN.
            rows.append(np.hstack([np.nanmean(images, axis=(2, 3)), np.nanstd(images, axis=(2, 3))]))
    return np.nan_to_num(np.vstack(rows))


def discriminant(features: np.ndarray, classes: np.ndarray) -> Linear:
    """Linear discriminant analysis: each class is a Gaussian, and all share one covariance."""
    scale, members = features.std(axis=0) + 1e-12, classes == np.arange(classes.max() + 1)[:, None]
    scaled = features / scale
    means = members @ scaled / members.sum(axis=1, keepdims=True)
    covariance = np.cov((scaled - means[classes]).T, bias=True) + RIDGE * np.eye(len(scale))
    weight = np.linalg.solve(covariance, means.T)
    return Linear(weight / scale[:, None], np.log(members.mean(axis=1)) - (means * weight.T).sum(axis=1) / 2)


def _vectorizer(**options: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(sublinear_tf=True, token_pattern=r"\w+|[^\w\s]", **options)


def tfidf_regression(texts: list[str], classes: np.ndarray) -> Linear:
    from sklearn.linear_model import LogisticRegression

    vectorizer = _vectorizer(max_features=MOST_WORDS)
    model = LogisticRegression(C=10, max_iter=1000).fit(vectorizer.fit_transform(texts), classes)
    weight, bias = model.coef_.T.astype(np.float32), model.intercept_
    if len(bias) == 1:  # Of two classes, the library scores the second alone.
        weight, bias = np.hstack([-weight, weight]), np.hstack([-bias, bias])
    return Linear(weight, bias, tuple(vectorizer.get_feature_names_out().tolist()), vectorizer.idf_)
