"""The datamodule of images and texts, and what a checkpoint keeps of them: their classes, scaling and baseline."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from hybridcast.core.errors import UserError, listing
from hybridcast.core.settings import Settings
from hybridcast.data.base import DataModule, in_order
from hybridcast.data.sample_sources import SampleSource, sample_source
from hybridcast.data.tokenizer import train_tokenizer
from hybridcast.io.collection import Collection

log = logging.getLogger(__name__)
MAX_WORDS = 20_000
# Added to the covariance of standardised features, which has no inverse where two bands are alike.
RIDGE = 1e-3
BATCH_SIZE = 32


@dataclass(frozen=True)
class Linear:
    """A linear classifier that is fitted on the training split, for a network to beat.

    Its features are the TF-IDF of its `words` or, if it has none, each band's mean and standard deviation.
    """

    weight: np.ndarray
    bias: np.ndarray
    words: tuple[str, ...] = ()
    idf: np.ndarray | None = None

    def classify(self, samples: Collection) -> np.ndarray:
        if self.words:
            vectorizer = _vectorizer(vocabulary=self.words)
            vectorizer.idf_ = self.idf
            features = vectorizer.transform(samples.names)
        else:
            features = band_statistics(samples)
        return (features @ self.weight + self.bias).argmax(axis=1)


def band_statistics(samples: Collection) -> np.ndarray:
    """Return (image, 2 · band) features: the bands' means, and then their standard deviations."""
    rows = []
    for batch in in_order(len(samples), 64):
        images = samples[batch].images().astype(float)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # An image may be all NaN.
            rows.append(np.hstack([np.nanmean(images, axis=(2, 3)), np.nanstd(images, axis=(2, 3))]))
    return np.nan_to_num(np.vstack(rows))


def discriminant(features: np.ndarray, classes: np.ndarray) -> Linear:
    """Fit a linear discriminant, for which each class is a Gaussian, and all share one covariance."""
    members = classes == np.arange(classes.max() + 1)[:, None]  # (class, sample)
    scale = features.std(axis=0) + 1e-12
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

    vectorizer = _vectorizer(max_features=MAX_WORDS)
    model = LogisticRegression(C=10, max_iter=1000).fit(vectorizer.fit_transform(texts), classes)
    weight, bias = model.coef_.T.astype(np.float32), model.intercept_
    if len(bias) == 1:  # Of two classes, the library scores the second alone.
        weight, bias = np.hstack([-weight, weight]), np.hstack([-bias, bias])
    return Linear(weight, bias, tuple(vectorizer.get_feature_names_out().tolist()), vectorizer.idf_)


@dataclass(frozen=True)
class Bands:
    shape: tuple[int, int, int]
    dtype: str
    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class SampleInfo:
    """What a checkpoint keeps of the samples that it was trained on."""

    target: str
    sizes: dict[str, int]  # The number of samples in each split.
    trained: np.ndarray  # The keys of the training samples.
    held_out: np.ndarray  # The keys of the test samples.
    classes: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()  # The number of training samples of each class.
    baseline: Linear | None = None
    bands: Bands | None = None
    tokenizer: np.ndarray | None = None

    @classmethod
    def of(cls, splits: dict[str, Collection], source: SampleSource) -> "SampleInfo":
        """Describe the samples. The tokenizer, the scaling and the baseline are fitted on the training split."""
        train, sizes = splits["train"], {name: len(part) for name, part in splits.items()}
        counts = source.class_counts(train)
        if len(counts) == 1:
            raise UserError(f"Training has only the class {counts.index[0]}. Its groups must hold two or more.")
        keys = np.unique(train.table["key"]), np.unique(splits["test"].table["key"])
        info = cls(train.target, sizes, *keys, tuple(counts.index), tuple(counts.tolist()))
        if counts.empty:
            return replace(info, tokenizer=train_tokenizer(train.names + train.labels, source.options.vocabulary))
        classes = counts.index.get_indexer(pd.Index(train.labels))
        if train.pixels is None:
            tokenizer = train_tokenizer(train.names, source.options.vocabulary, fold_case=True)
            return replace(info, tokenizer=tokenizer, baseline=tfidf_regression(train.names, classes))
        features = band_statistics(train)
        means, deviations = np.split(features, 2, axis=1)
        std = np.sqrt(means.var(axis=0) + (deviations**2).mean(axis=0))
        count, rows, columns = train.pixels.shape[1:]
        bands = Bands((count, rows, columns), train.pixels.dtype.name, means.mean(axis=0), np.where(std > 0, std, 1))
        return replace(info, bands=bands, baseline=discriminant(features, classes))

    def known(self, samples: Collection) -> Collection:
        """Keep the samples of the classes that the model has."""
        if not self.classes:
            return samples
        return samples.only(samples.table["label"].isin(self.classes), "are of a class that training didn't have")


class Examples(NamedTuple):
    inputs: Tensor
    answers: Tensor


@dataclass(frozen=True)
class Encoded:
    """A dataset that is indexed by an array of positions, and returns those samples as tensors."""

    samples: Collection
    encode: Callable[[Collection], Examples]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, positions: np.ndarray) -> Examples:
        return self.encode(self.samples[positions])


class SampleDataModule(DataModule):
    """A datamodule of images or texts. A model that is fine-tuned keeps the image size of its `known` data."""

    info: SampleInfo
    validation_size = test_size = 64
    validation_batches = 16

    def __init__(self, settings: Settings, known: SampleInfo | None, check_grid: Callable[[Any], None]) -> None:
        source = sample_source(settings.data)
        super().__init__(settings.model_copy(update={"data": source.data}))
        splits = source.splits(source.for_training(known.bands.shape if known and known.bands else None))
        self.info = SampleInfo.of(splits, source)
        log.info(f"Samples: {listing(f'{size:,} {name}' for name, size in self.info.sizes.items())}")
        self.splits = {name: self.info.known(part) for name, part in splits.items()}
        self.batch_size = settings.data.batch_size or BATCH_SIZE

    def differences(self, info: SampleInfo) -> list[str]:
        differing = [] if info.classes == self.info.classes else ["classes"]
        ours, theirs = ((each.bands.shape, each.bands.dtype) if each.bands else None for each in (self.info, info))
        return differing if ours == theirs else [*differing, "images"]

    def serve(self, task: Any) -> None:
        super().serve(task)
        self.encode = task.without_network().examples
        task.warn_of_cuts(self.splits["train"])

    def batches(self, split: str) -> Encoded:
        return Encoded(self.splits[split], self.encode)

    def fingerprint(self) -> str:
        return "".join(part.fingerprint()[:10] for part in self.splits.values())
