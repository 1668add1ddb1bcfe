"""The order in which windows are taken."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch


def in_order(count: int, size: int) -> list[np.ndarray]:
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


@dataclass
class Shuffled(torch.utils.data.Sampler):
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

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.per_step * math.ceil(self.per_epoch / (self.size * self.per_step))

    def __iter__(self) -> Iterator[np.ndarray]:
        epoch = 0 if self.repeats else self.epoch
        order = np.random.default_rng([self.seed, epoch]).permutation(self.count)
        if self.numbers_on:
            order += epoch * self.count
        done = self.start[1] if self.epoch == self.start[0] else 0
        # The last step is filled from the start of the order, so that every batch has one shape.
        for batch in np.resize(order, (len(self), self.size))[done:]:
            yield batch[self.rank :: self.ranks]
