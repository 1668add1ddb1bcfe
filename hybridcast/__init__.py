"""Transformers and hybrid models for geoscience forecasting.

`train` and `load` return a `Forecaster` or a `Predictor`. `read` returns the data as training sees it. `compose`,
`make_datamodule` and `make_task` give the `DataModule` and the `Task` for a Lightning Trainer of one's own. Mistakes
raise `UserError`.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from hybridcast.core.errors import UserError

if TYPE_CHECKING:
    from hybridcast.api.forecaster import Forecaster, load
    from hybridcast.api.predictor import Predictor
    from hybridcast.commands.composition import compose
    from hybridcast.commands.notebook import train
    from hybridcast.commands.read import read
    from hybridcast.data.base import DataModule
    from hybridcast.tasks.base import Task
    from hybridcast.training.preparation import make_datamodule, make_task

__all__ = [
    "DataModule",
    "Forecaster",
    "Predictor",
    "Task",
    "UserError",
    "compose",
    "load",
    "make_datamodule",
    "make_task",
    "read",
    "train",
]
_MODULES = {
    "DataModule": "data.base",
    "Forecaster": "api.forecaster",
    "Predictor": "api.predictor",
    "Task": "tasks.base",
    "compose": "commands.composition",
    "load": "api.forecaster",
    "make_datamodule": "training.preparation",
    "make_task": "training.preparation",
    "read": "commands.read",
    "train": "commands.notebook",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use. Importing torch takes seconds, which `--help` should not wait for."""
    if name not in _MODULES:
        raise AttributeError(f"module 'hybridcast' has no attribute {name!r}")
    return pkgutil.resolve_name(f"hybridcast.{_MODULES[name]}:{name}")
