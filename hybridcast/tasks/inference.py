"""Running a trained task over windows, for scores and for forecast files alike."""

from collections.abc import Iterator

import torch
from torch import Tensor

from hybridcast.data.archive import Archive
from hybridcast.data.batches import Batch, Batches, batch_first
from hybridcast.data.order import in_order
from hybridcast.data.windows import Windows
from hybridcast.tasks.task import Task
from hybridcast.terminal import progress_bar

BATCH_VALUES = 2**19
MOST_SAMPLES = 64


def forecasts(
    task: Task, archive: Archive, windows: Windows, title: str, detailed: bool = False
) -> Iterator[tuple[Windows, Batch, Tensor]]:
    """Each batch's windows, tensors and (batch, time, target, *space) forecast.

    It runs uncompiled in float32, whatever training used, so that a checkpoint scores the same on any machine.
    """
    windows = task.arrange(archive.index, windows)
    batches = Batches(archive, windows, task.description.sites)
    size = min(MOST_SAMPLES, max(1, BATCH_VALUES // (archive.values[0].size * windows.frame.length)))
    task.eval()
    with progress_bar() as bar:
        for chosen in bar.track(in_order(len(windows), size), description=title):
            batch = batches[chosen]
            with torch.no_grad():
                forecast = (task.detailed if detailed else task)(on_device(batch, task))
            yield windows[chosen], batch, batch_first(forecast).cpu()


def on_device(batch: Batch, task: Task) -> Batch:
    return Batch._make(part.to(task.device) for part in batch)


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
