"""Transformers and hybrid models for geoscience forecasting.

The public Python interface is `train` and `load`, the `Forecaster` or `Predictor` that they return, and `UserError`.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from hybridcast.core.errors import UserError

if TYPE_CHECKING:
    from hybridcast.api.forecaster import Forecaster, Predictor, load
    from hybridcast.commands.composition import compose
    from hybridcast.commands.notebook import train

__all__ = ["Forecaster", "Predictor", "UserError", "compose", "load", "train"]
_MODULES = {
    "Forecaster": "api.forecaster",
    "Predictor": "api.predictor",
    "compose": "commands.composition",
    "load": "api.forecaster",
    "train": "commands.notebook",
}


def __getattr__(name: str) -> Any:
    """Import a public name on first use. Importing torch takes seconds, which `--help` should not wait for."""
    if name not in _MODULES:
        raise AttributeError(f"module 'hybridcast' has no attribute {name!r}")
    return pkgutil.resolve_name(f"hybridcast.{_MODULES[name]}:{name}")
