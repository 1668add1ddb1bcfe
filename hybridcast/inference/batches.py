"""Running a model over windows, for scores and for forecast files alike."""

from collections.abc import Iterator

import torch

from hybridcast.core.terminal import progress_bar
from hybridcast.data.base import in_order
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.store import ArrayStore
from hybridcast.data.windows import Windows
from hybridcast.tasks.model import Model

BATCH_VALUES = 2**19
MOST_SAMPLES = 64


def inference_batches(model: Model, store: ArrayStore, windows: Windows, title: str) -> Iterator[Batch]:
    """Yield the windows in batches that fit in memory, with the model's networks in evaluation mode."""
    windows = model.prediction_windows(store.index, windows)
    batches = Batches(store, windows, model.info.sites)
    size = min(MOST_SAMPLES, max(1, BATCH_VALUES // (store.step_size * windows.spec.length)))
    for task in model.tasks:
        task.eval()
    with progress_bar() as bar:
        for chosen in bar.track(in_order(len(windows), size), description=title):
            yield batches[chosen]


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")
