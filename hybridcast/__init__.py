"""Transformers and hybrid models for geoscience forecasting.

The public Python interface is `train` and `load`, the `Forecaster` or `Predictor` that they return, and `UserError`.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from hybridcast.core.errors import UserError

if TYPE_CHECKING:
    from hybridcast.api.forecaster import Forecaster
    from hybridcast.api.loading import load
    from hybridcast.api.predictor import Predictor
    from hybridcast.commands.notebook import train

__all__ = ["Forecaster", "Predictor", "UserError", "load", "train"]


def __getattr__(name: str) -> Any:
    """Importing torch takes seconds, which `hybridcast --help` should not wait for."""
    if name in __all__:
        module = "commands.notebook" if name == "train" else "api.loading"
        return pkgutil.resolve_name(f"hybridcast.{module}:{name}")
    raise AttributeError(f"module 'hybridcast' has no attribute {name!r}")
