"""Which inputs matter most for one target, and by how much."""

import numpy as np
import xarray as xr


def measure_of(importance: xr.Dataset) -> str:
    """Without observations there is no error to increase."""
    return "rmse_increase" if importance["rmse"].notnull() else "change"


def effective(importance: xr.Dataset) -> xr.Dataset:
    """As `ranked`, without those that the output doesn't depend on at all."""
    every = ranked(importance)
    return every.isel(variable=(every["change"] > 0).to_numpy())


def ranked(importance: xr.Dataset) -> xr.Dataset:
    """The variables that could be measured, the most important first."""
    values = importance[measure_of(importance)].to_numpy()
    return importance.isel(variable=np.argsort(-values, kind="stable")[: np.isfinite(values).sum()])


def rounded(value: float, digits: int = 3) -> str:
    """As 1400, where Python's own format gives 1.4e+03."""
    return f"{float(f'{value:.{digits}g}'):g}"
