"""Numbers of steps as lengths of time."""

import numpy as np
import xarray as xr

from hybridcast.data.clock import DAY, Clock


def durations(dimension: str, steps: np.ndarray, clock: Clock, **attributes: str) -> xr.Variable:
    """Plain numbers in the unit that suits the step, since a timedelta can't hold months."""
    if clock.months:
        unit, step = ("months", clock.months / 1) if clock.months % 12 else ("years", clock.months / 12)
    elif not clock.seconds % DAY:
        unit, step = "days", clock.seconds / DAY
    elif not clock.seconds % 900:
        unit, step = "hours", clock.seconds / 3600
    else:
        unit, step = ("seconds", clock.seconds / 1) if clock.seconds % 60 else ("minutes", clock.seconds / 60)
    return xr.Variable(dimension, steps * step, {**attributes, "units": unit, "step": step}, {"_FillValue": None})


def in_words(duration: xr.DataArray) -> str:
    value, unit = float(duration), duration.attrs["units"]
    return f"{value:g} {unit.removesuffix('s') if abs(value) == 1 else unit}"
