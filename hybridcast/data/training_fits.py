"""Keeping in the cache what takes a pass over the training split, so that the next run on it starts at once."""

import hashlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from hybridcast.core.cache import CACHE_KEYS, Unwritable
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.serialization import from_plain, to_plain
from hybridcast.data.cache import cached_entry
from hybridcast.data.store import ArrayStore, opening

T = TypeVar("T")
FIT = "fit.pt"
# A pass over a smaller store takes no longer than looking its result up.
MIN_BYTES = 2**23
# Runs that differ only in these keys of `data` share their fits.
IGNORED = {*CACHE_KEYS, "batch_size", "workers"}


@dataclass(frozen=True, eq=False)
class TrainingFits:
    """The cached fits of one store, one set of `training` rows, and the settings that they follow."""

    store: ArrayStore
    training: np.ndarray
    data: DataSettings

    def get(self, name: str, kind: type[T], fit: Callable[[], T]) -> T:
        """Return the result of `fit`, which is of this `kind`, from the cache if an earlier run has left it there.

        A run whose cache is full, or can only be read, goes on without keeping the result.
        """
        store, fitted = self.store, cache(fit)
        if store.as_read.nbytes < MIN_BYTES:
            return fitted()

        def write(draft: Path) -> None:
            torch.save(to_plain(fitted()), contents := io.BytesIO())
            self.data.open_cache().require(contents.tell(), f"The {name} of the training split")
            draft.mkdir()
            (draft / FIT).write_bytes(contents.getbuffer())

        rows, settings = hashlib.sha256(self.training.tobytes()).hexdigest(), self.data.model_dump_json(exclude=IGNORED)
        identity: list[object] = [name, version("hybridcast"), store.folder.name, store.index.checksum, rows, settings]
        try:
            folder = cached_entry(self.data, identity, write)
        except Unwritable:
            return fitted()
        with opening(folder):
            return from_plain(kind, torch.load(folder / FIT, weights_only=True))
