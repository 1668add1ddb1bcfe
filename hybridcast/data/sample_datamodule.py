"""The datamodule of samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from hybridcast.core.settings import Settings
from hybridcast.data.base import DataModule
from hybridcast.io.collection import Collection

BATCH_SIZE = 32


class Examples(NamedTuple):
    inputs: Tensor
    answers: Tensor


@dataclass(frozen=True)
class Encoded:
    samples: Collection
    encode: Callable[[Collection], Examples]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, positions: np.ndarray) -> Examples:
        return self.encode(self.samples[positions])


class SampleDataModule(DataModule):
    check = (64, 16)

    def __init__(
        self, splits: dict[str, Collection], encode: Callable[[Collection], Examples], settings: Settings
    ) -> None:
        super().__init__(settings.seed, settings.data.workers)
        self.splits, self.encode, self.batch_size = splits, encode, settings.data.batch_size or BATCH_SIZE

    def batches(self, split: str) -> Encoded:
        return Encoded(self.splits[split], self.encode)

    def fingerprint(self) -> str:
        return "".join(part.fingerprint()[:10] for part in self.splits.values())
