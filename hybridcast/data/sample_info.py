"""What a checkpoint keeps of the samples that it was trained on."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from hybridcast.core.errors import UserError
from hybridcast.data.classifiers import Linear, band_statistics, discriminant, tfidf_regression
from hybridcast.data.sample_sources import SampleSource
from hybridcast.data.tokenizer import train_tokenizer
from hybridcast.io.collection import Collection


@dataclass(frozen=True)
class Bands:
    shape: tuple[int, int, int]
    dtype: str
    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class SampleInfo:
    target: str
    sizes: dict[str, int]  # By split.
    trained: np.ndarray  # The keys of the training samples.
    held_out: np.ndarray  # The keys of the test samples.
    classes: tuple[str, ...] = ()
    counts: tuple[int, ...] = ()  # Of each class, in training.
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
