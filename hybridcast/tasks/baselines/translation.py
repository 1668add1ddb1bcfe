"""The baseline of translators."""

from hybridcast.data.samples import SampleInfo
from hybridcast.io.collection import Collection
from hybridcast.tasks.baselines.base import SampleBaseline


class Copy(SampleBaseline):
    name = "copy"
    description = "repeats the source"
    order = 10

    @classmethod
    def suits(cls, info: SampleInfo) -> bool:
        return not info.classes

    def answers(self, samples: Collection) -> list[str]:
        return samples.names
