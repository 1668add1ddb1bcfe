"""Numbers of steps as lengths of time."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from hybridcast.core.time_axis import DAY, TimeAxis
from hybridcast.data.windows import WindowSpec


def durations(dimension: str, steps: np.ndarray, time_axis: TimeAxis, **attributes: str) -> xr.Variable:
    """Plain numbers in the unit that suits the step, since a timedelta can't hold months."""
    if time_axis.months:
        unit, step = ("months", time_axis.months / 1) if time_axis.months % 12 else ("years", time_axis.months / 12)
    elif not time_axis.seconds % DAY:
        unit, step = "days", time_axis.seconds / DAY
    elif not time_axis.seconds % 900:
        unit, step = "hours", time_axis.seconds / 3600
    else:
        unit, step = (
            ("seconds", time_axis.seconds / 1) if time_axis.seconds % 60 else ("minutes", time_axis.seconds / 60)
        )
    return xr.Variable(dimension, steps * step, {**attributes, "units": unit, "step": step}, {"_FillValue": None})


def in_words(duration: xr.DataArray) -> str:
    value, unit = float(duration), duration.attrs["units"]
    return f"{value:g} {unit.removesuffix('s') if abs(value) == 1 else unit}"


@dataclass(frozen=True)
class Timeline:
    """The steps of windows that hold `length` of them, which only in a short simulation is fewer than their frame's."""

    window: WindowSpec
    time_axis: TimeAxis
    length: int

    def kept(self, last: np.ndarray) -> np.ndarray:
        """A forecast's last token may reach beyond the horizon. A simulation's that do are padding."""
        return (last < self.length) | (self.window.horizon > 0)

    def coordinates(self, dimension: str, last: np.ndarray, patch: int) -> dict[str, xr.Variable]:
        origin = min(self.length, self.window.history)
        ends = {dimension: (last, "last"), f"{dimension}_first": (last - patch + 1, "first")}
        return {
            name: durations(
                dimension,
                steps.clip(0, self.length - 1) + 1 - origin,
                self.time_axis,
                long_name=f"token's {end} step",
                origin=self.window.origin,
            )
            for name, (steps, end) in ends.items()
        }
