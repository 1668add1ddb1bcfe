"""The order in which windows are taken."""

import math
from collections.abc import Iterator

import numpy as np
import torch


def in_order(count: int, size: int) -> list[np.ndarray]:
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


class Shuffled(torch.utils.data.Sampler):
    """An epoch's batches, which follow from the seed and the epoch alone. The ranks share each batch between them."""

    def __init__(self, count: int, per_epoch: int, size: int, seed: int, rank: int = 0, ranks: int = 1) -> None:
        self.count, self.per_epoch, self.seed, self.rank, self.ranks = count, per_epoch, seed, rank, ranks
        self.size = ranks * math.ceil(min(size, count) / ranks)
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return math.ceil(self.per_epoch / self.size)

    def __iter__(self) -> Iterator[np.ndarray]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.count)
        # The last batch is filled from the start of the order, so that every batch has one shape.
        for batch in np.resize(order, (len(self), self.size)):
            yield batch[self.rank :: self.ranks]
