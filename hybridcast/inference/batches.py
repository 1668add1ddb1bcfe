"""Running a trained task over windows, for scores and for forecast files alike."""

import zlib
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.terminal import progress_bar
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.order import in_order
from hybridcast.data.store import ArrayStore, Index
from hybridcast.data.windows import Windows
from hybridcast.tasks.float32 import without_tf32
from hybridcast.tasks.window import WindowTask

BATCH_VALUES = 2**19
MOST_SAMPLES = 64


def inference_batches(
    task: WindowTask, store: ArrayStore, windows: Windows, title: str
) -> Iterator[tuple[Windows, Batch]]:
    windows = task.arrange(store.index, windows)
    batches = Batches(store, windows, task.info.sites)
    size = min(MOST_SAMPLES, max(1, BATCH_VALUES // (store.step_size * windows.spec.length)))
    task.eval()
    with progress_bar() as bar:
        for chosen in bar.track(in_order(len(windows), size), description=title):
            yield windows[chosen], batches[chosen]


@torch.no_grad()
@without_tf32()
def infer(task: WindowTask, index: Index, windows: Windows, batch: Batch, detailed: bool = False) -> Tensor:
    """The (draw, batch, time, target, *space) forecast. A plain model has one draw.

    It runs uncompiled in float32, whatever training used, so that a checkpoint scores the same on any machine.
    """
    return task.draw(on_device(batch, task), noise_keys(index, windows), detailed).cpu()


def noise_keys(index: Index, windows: Windows) -> np.ndarray:
    """Each window's time and site, as numbers that are the same in any file which holds it."""
    sites = [zlib.crc32(index.known_as[site].encode()) for site in index.site_of[windows.first]]
    return np.column_stack([index.times[windows.first] % 2**62, sites])


def on_device(batch: Batch, task: WindowTask) -> Batch:
    return Batch._make(part.to(task.device) for part in batch)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
