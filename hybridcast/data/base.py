"""The base of the Lightning datamodules, and the order in which they take their samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader, DistributedSampler, SequentialSampler

from hybridcast.core.errors import UserError, listing
from hybridcast.core.registry import present_trust
from hybridcast.core.settings import Settings
from hybridcast.core.signals import leave_to_parent

GPU_WORKERS = 4


def in_order(count: int, size: int) -> list[np.ndarray]:
    """Cut the positions up to `count` into consecutive batches of at most `size`."""
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


# Each sampler has these bases only because Lightning leaves such samplers as they are. It would divide any other among
# the ranks a second time, or replace it under `overfit_batches`.
@dataclass
class FixedSampler(DistributedSampler, SequentialSampler):
    """A sampler that yields the same batches in every epoch and on every rank."""

    batches: list[np.ndarray]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)


@dataclass
class ShuffledSampler(DistributedSampler, SequentialSampler):
    """A sampler whose batches follow from the seed and the epoch alone. The ranks share each batch between them."""

    count: int  # The samples to draw from.
    per_epoch: int  # The samples that an epoch takes.
    batch_size: int
    seed: int
    rank: int = 0
    ranks: int = 1
    per_step: int = 1  # The batches whose gradients add up to one step.
    start: tuple[int, int] = (0, 0)  # The epoch and the batch at which a resumed run goes on.
    fresh_numbers: bool = False  # Whether each epoch's sample numbers begin where the last epoch's end.
    repeats: bool = False  # Whether every epoch has the batches of the first.

    def __post_init__(self) -> None:
        self.batch_size = self.ranks * math.ceil(min(self.batch_size, self.count) / self.ranks)
        self.epoch = self.start[0]

    def __len__(self) -> int:
        return self.per_step * math.ceil(self.per_epoch / (self.batch_size * self.per_step))

    def __iter__(self) -> Iterator[Any]:
        epoch = 0 if self.repeats else self.epoch
        order = np.random.default_rng([self.seed, epoch]).permutation(self.count)
        if self.fresh_numbers:
            order += epoch * self.count
        done = self.start[1] if self.epoch == self.start[0] else 0
        # The last step is filled from the start of the order, so that every batch has one shape.
        for batch in np.resize(order, (len(self), self.batch_size))[done:]:
            yield batch[self.rank :: self.ranks]


class DataModule(lightning.LightningDataModule):
    """The LightningDataModule of a run, which serves its splits in batches. `hybridcast.make_datamodule` makes one.

    Its `settings` are the checked config, with the sizes that follow from the data filled in. Its `info` is all that a
    task and its checkpoint know of the data, such as the variables and their statistics.
    """

    info: Any
    batch_size: int
    # Validation uses evenly spread samples, in batches of this size and at most so many of them.
    validation_size: int
    validation_batches: int
    test_size: int

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings, self.trust = settings, present_trust()
        self.task: Any = None
        self.parent: Any = None  # The trained model that `init_from` names, from which `make_task` copies weights.
        self.start = (0, 0)  # The epoch and the batch at which training begins.
        self.new_tiles = False  # Whether each epoch's samples get new numbers, from which their tiles are drawn.

    def serve(self, task: Any) -> None:
        """Prepare the batches that this task takes, or refuse a task that was made for other data."""
        differing = self.differences(task.info) if type(task.info) is type(self.info) else ["kind"]
        if differing:
            raise UserError(
                f"This task was made for data that differs from the datamodule's in its {listing(differing)}. To train "
                "on this data, use make_task, with init_from for the weights. To score on it, use hybridcast.load."
            )
        self.task = task

    def differences(self, info: Any) -> list[str]:
        """Name the respects in which a task's `info` differs from this data's."""
        raise NotImplementedError

    def batches(self, split: str) -> Any:
        """Return the split as a dataset that takes an array of positions and gives a whole batch."""
        raise NotImplementedError

    def fingerprint(self) -> str:
        """Hash the decoded data, so that a copy of the files has the same fingerprint."""
        raise NotImplementedError

    def per_epoch(self) -> int:
        return len(self.batches("train"))

    def setup(self, stage: str) -> None:
        self.start = (0, 0)
        if self.trainer and self.trainer.lightning_module is not self.task:
            self.serve(self.trainer.lightning_module)

    def sampler(self, rank: int = 0, ranks: int = 1, per_step: int = 1) -> ShuffledSampler:
        """Build the training sampler of one rank."""
        sizes = len(self.batches("train")), self.per_epoch(), self.batch_size
        repeats = bool(getattr(self.trainer, "overfit_batches", 0))
        return ShuffledSampler(*sizes, self.settings.seed, rank, ranks, per_step, self.start, self.new_tiles, repeats)

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        share = (trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches) if trainer else (0, 1, 1)
        return self._loader("train", self.sampler(*share))

    def val_dataloader(self) -> DataLoader:
        """Load the same samples on every rank, so that the loss doesn't depend on the number of ranks."""
        count = self.validation_size * self.validation_batches
        samples = np.unique(np.linspace(0, len(self.batches("val")) - 1, count).round().astype(int))
        batches = [samples[batch] for batch in in_order(len(samples), self.validation_size)]
        return self._loader("val", FixedSampler(batches))

    def test_dataloader(self) -> DataLoader:
        """Load the whole test split, in order, on every rank."""
        return self._loader("test", FixedSampler(in_order(len(self.batches("test")), self.test_size)))

    def predict_dataloader(self) -> DataLoader:
        return self.test_dataloader()

    def _loader(self, split: str, sampler: Any) -> DataLoader:
        """Build a loader. For a GPU, workers make the batches ahead and pin them, so that it never waits."""
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        workers = self.settings.data.workers
        if workers is None:
            workers = min(GPU_WORKERS, torch.get_num_threads()) if on_gpu else 0
        return DataLoader(
            self.batches(split),
            None,
            sampler=sampler,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=on_gpu,
            worker_init_fn=leave_to_parent,
        )
