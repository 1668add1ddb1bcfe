"""`hybridcast.load`."""

import os
from contextlib import suppress
from pathlib import Path

from hybridcast.api.forecaster import Forecaster
from hybridcast.api.predictor import Predictor
from hybridcast.core.errors import UserError
from hybridcast.core.record import Record
from hybridcast.core.trust import Trust
from hybridcast.inference.batches import best_device
from hybridcast.inference.multi_model import MultiModelEnsemble
from hybridcast.io.paths import Paths
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.tasks.samples import SampleTask
from hybridcast.tasks.window import WindowTask


def load(path: Paths, *, trust_checkpoint: bool = False) -> Forecaster | Predictor:
    """Open a checkpoint, or the best one of a run's folder. Several forecast together, as one ensemble.

    A model of maps or sites gives a Forecaster, and one of images or text a Predictor.
    """
    return Trust(stored=trust_checkpoint).call(open_model, path)


def open_model(path: Paths) -> Forecaster | Predictor:
    """Open the checkpoints as `load` does, under the present trust, which the model keeps."""
    files = [checkpoint.locate(Path(each)) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    if len({file.resolve() for file in files}) < max(1, len(files)):
        raise UserError(f"checkpoint=[{','.join(map(str, files))}] must name one or more checkpoints, each once.")
    loaded = {str(file): checkpoint.load(file, Task) for file in files}
    first, *others = loaded.values()
    fingerprint = None
    with suppress(UserError):  # A checkpoint needs no record beside it.
        fingerprint = Record.read(files[0].parent).data_fingerprint
    if isinstance(first, SampleTask) and not others:
        return Predictor(first.to(best_device()), fingerprint)
    tasks = {name: task for name, task in loaded.items() if isinstance(task, WindowTask)}
    if len(tasks) < len(loaded):
        raise UserError("Several checkpoints make an ensemble of forecasts. Give a model of images or text alone.")
    return Forecaster((MultiModelEnsemble(tasks) if others else tasks[str(files[0])]).to(best_device()), fingerprint)
