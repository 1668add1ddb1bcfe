"""The baselines of classifiers. The linear ones are fitted with the `SampleInfo`, and stored in it."""

import numpy as np

from hybridcast.data.samples import SampleInfo
from hybridcast.io.collection import Collection
from hybridcast.tasks.baselines.base import SampleBaseline


class Commonest(SampleBaseline):
    name = "commonest"
    description = "always gives the commonest class of training"
    order = 10

    @classmethod
    def suits(cls, info: SampleInfo) -> bool:
        return bool(info.classes)

    def answers(self, samples: Collection) -> list[str]:
        return [self.info.classes[np.argmax(self.info.counts)]] * len(samples)


class LinearClassifier(SampleBaseline):
    order = 20

    def answers(self, samples: Collection) -> list[str]:
        assert self.info.baseline is not None
        return [self.info.classes[position] for position in self.info.baseline.classify(samples)]


class BandStatistics(LinearClassifier):
    name = "band_statistics"
    description = "is a linear discriminant on each band's mean and deviation"

    @classmethod
    def suits(cls, info: SampleInfo) -> bool:
        return info.baseline is not None and not info.baseline.words


class Tfidf(LinearClassifier):
    name = "tfidf"
    description = "is a logistic regression on the words' TF-IDF"

    @classmethod
    def suits(cls, info: SampleInfo) -> bool:
        return info.baseline is not None and bool(info.baseline.words)
