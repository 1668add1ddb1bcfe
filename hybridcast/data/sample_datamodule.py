"""The datamodule of samples."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from hybridcast.core.errors import listing
from hybridcast.core.settings import Settings
from hybridcast.data.base import DataModule
from hybridcast.data.sample_info import SampleInfo
from hybridcast.data.sample_sources import sample_source
from hybridcast.io.collection import Collection

log = logging.getLogger(__name__)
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
    """Images or texts. `known` describes the data of the model that is fine-tuned, whose image size is kept."""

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
        if task.info.tokenizer is not None:
            task.tokenizer.warn_of_cuts(self.splits["train"].names)

    def batches(self, split: str) -> Encoded:
        return Encoded(self.splits[split], self.encode)

    def fingerprint(self) -> str:
        return "".join(part.fingerprint()[:10] for part in self.splits.values())
