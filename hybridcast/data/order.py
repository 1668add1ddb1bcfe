"""The order in which windows are taken."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch.utils.data import DistributedSampler, SequentialSampler


def in_order(count: int, size: int) -> list[np.ndarray]:
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


class BatchOrder(DistributedSampler, SequentialSampler):
    """A sampler of whole batches. It has these bases only because Lightning leaves such samplers as they are.

    Lightning would divide any other among the ranks a second time, or replace it under `overfit_batches`.
    """


@dataclass
class Fixed(BatchOrder):
    """The same batches in every epoch and on every rank."""

    batches: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)


@dataclass
class Shuffled(BatchOrder):
    """An epoch's batches, which follow from the seed and the epoch alone. The ranks share each batch between them."""

    count: int
    per_epoch: int
    size: int
    seed: int
    rank: int = 0
    ranks: int = 1
    per_step: int = 1  # Batches whose gradients add up to one step.
    start: tuple[int, int] = (0, 0)  # The epoch and the batch at which a resumed run goes on.
    numbers_on: bool = False  # Whether each epoch's sample numbers begin where the last epoch's end.
    repeats: bool = False  # Whether every epoch has the batches of the first.

    def __post_init__(self) -> None:
        self.size = self.ranks * math.ceil(min(self.size, self.count) / self.ranks)
        self.epoch = self.start[0]

    def __len__(self) -> int:
        return self.per_step * math.ceil(self.per_epoch / (self.size * self.per_step))

    def __iter__(self) -> Iterator[Any]:
        epoch = 0 if self.repeats else self.epoch
        order = np.random.default_rng([self.seed, epoch]).permutation(self.count)
        if self.numbers_on:
            order += epoch * self.count
        done = self.start[1] if self.epoch == self.start[0] else 0
        # The last step is filled from the start of the order, so that every batch has one shape.
        for batch in np.resize(order, (len(self), self.size))[done:]:
            yield batch[self.rank :: self.ranks]
