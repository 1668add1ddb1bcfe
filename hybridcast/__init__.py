"""Transformers and hybrid models for geoscience forecasting.

The public Python interface is `load`, the `Forecaster` that it returns, and `UserError`.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from hybridcast.errors import UserError

if TYPE_CHECKING:
    from hybridcast.forecasting.forecaster import Forecaster, load

__all__ = ["Forecaster", "UserError", "load"]


def __getattr__(name: str) -> Any:
    """Importing torch takes seconds, which `hybridcast --help` should not wait for."""
    if name in __all__:
        return pkgutil.resolve_name(f"hybridcast.forecasting.forecaster:{name}")
    raise AttributeError(f"module 'hybridcast' has no attribute {name!r}")
