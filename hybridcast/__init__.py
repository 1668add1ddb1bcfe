"""Transformers and hybrid models for geoscience forecasting.

The public Python interface is `train` and `load`, the `Forecaster` or `Predictor` that they return, and `UserError`.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from hybridcast.errors import UserError

if TYPE_CHECKING:
    from hybridcast.commands.notebook import train
    from hybridcast.forecasting.forecaster import Forecaster
    from hybridcast.loading import load
    from hybridcast.samples.predictor import Predictor

__all__ = ["Forecaster", "Predictor", "UserError", "load", "train"]


def __getattr__(name: str) -> Any:
    """Importing torch takes seconds, which `hybridcast --help` should not wait for."""
    if name in __all__:
        module = "commands.notebook" if name == "train" else "loading"
        return pkgutil.resolve_name(f"hybridcast.{module}:{name}")
    raise AttributeError(f"module 'hybridcast' has no attribute {name!r}")
