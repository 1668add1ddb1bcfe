"""`hybridcast.load`."""

import os
from pathlib import Path
from typing import cast

from hybridcast import checkpoint
from hybridcast.data.paths import Paths
from hybridcast.errors import UserError
from hybridcast.forecasting.forecaster import Forecaster
from hybridcast.samples.predictor import Predictor
from hybridcast.samples.tasks import SampleTask
from hybridcast.tasks.committee import Committee
from hybridcast.tasks.inference import best_device
from hybridcast.tasks.learner import Learner
from hybridcast.tasks.task import Task


def load(path: Paths, *, trust_checkpoint: bool = False) -> Forecaster | Predictor:
    """Open a checkpoint, or the best one of a run's folder. Several forecast together, as one ensemble.

    A model of maps or sites gives a Forecaster, and one of images or text a Predictor.
    """
    files = [checkpoint.locate(Path(each)) for each in ([path] if isinstance(path, str | os.PathLike) else path)]
    if len({file.resolve() for file in files}) < max(1, len(files)):
        raise UserError(f"checkpoint=[{','.join(map(str, files))}] must name one or more checkpoints, each once.")
    loaded = {str(file): checkpoint.load(file, Learner, trust_checkpoint) for file in files}
    if len(tasks := {name: task for name, task in loaded.items() if isinstance(task, Task)}) > 1:
        loaded = {name: task for name, task in loaded.items() if name not in tasks} | {"": Committee(tasks)}
    if len(loaded) > 1:
        raise UserError("Several checkpoints make an ensemble of forecasts. Give a model of images or text alone.")
    (task,) = (each.to(best_device()) for each in loaded.values())
    return Predictor(task) if isinstance(task, SampleTask) else Forecaster(cast(Task, task))
