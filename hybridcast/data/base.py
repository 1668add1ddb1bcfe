"""What the trainer needs of any datamodule."""

from typing import Any

import lightning
import numpy as np
import torch
from torch.utils.data import DataLoader

from hybridcast.core.signals import leave_to_parent
from hybridcast.data.order import Shuffled, in_order

GPU_WORKERS = 4


class DataModule(lightning.LightningDataModule):
    """A subclass sets the batch size, and gives each split's `batches`: a dataset that takes an array of positions."""

    batch_size: int
    # Checks during training use evenly spread samples: batches of this size, and at most so many. Scores use them all.
    check: tuple[int, int]

    def __init__(self, seed: int, workers: int | None) -> None:
        super().__init__()
        self.seed, self.workers = seed, workers
        self.start = (0, 0)  # The epoch and the batch at which training begins.
        self.new_tiles = False  # Whether each epoch's samples get new numbers, from which their tiles are drawn.
        self.repeats = False  # Whether every epoch has the batches of the first.

    def batches(self, split: str) -> Any:
        raise NotImplementedError

    def fingerprint(self) -> str:
        """A hash of the decoded data, so a copy of the files has the same one."""
        raise NotImplementedError

    def per_epoch(self) -> int:
        return len(self.batches("train"))

    def sampler(self, rank: int = 0, ranks: int = 1, per_step: int = 1) -> Shuffled:
        sizes = len(self.batches("train")), self.per_epoch(), self.batch_size
        return Shuffled(*sizes, self.seed, rank, ranks, per_step, self.start, self.new_tiles, self.repeats)

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        share = (trainer.global_rank, trainer.world_size, trainer.accumulate_grad_batches) if trainer else (0, 1, 1)
        return self._loader("train", self.sampler(*share))

    def val_dataloader(self) -> DataLoader:
        """Every rank checks the same samples, so the result doesn't depend on the number of ranks."""
        size, most = self.check
        samples = np.unique(np.linspace(0, len(self.batches("val")) - 1, size * most).round().astype(int))
        return self._loader("val", [samples[batch] for batch in in_order(len(samples), size)])

    def _loader(self, split: str, sampler: Any) -> DataLoader:
        """A GPU's batches are made ahead by other processes, and pinned so that copying them doesn't hold it up."""
        on_gpu = self.trainer is not None and self.trainer.strategy.root_device.type == "cuda"
        workers = min(GPU_WORKERS, torch.get_num_threads()) * on_gpu if self.workers is None else self.workers
        return DataLoader(
            self.batches(split),
            None,
            sampler=sampler,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=on_gpu,
            worker_init_fn=leave_to_parent,
        )
