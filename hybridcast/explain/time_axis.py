"""Numbers of steps as lengths of time."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from hybridcast.core.time_axis import DAY, Clock
from hybridcast.data.windows import Frame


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


@dataclass(frozen=True)
class Timeline:
    """The steps of windows that hold `length` of them, which only in a short simulation is fewer than their frame's."""

    frame: Frame
    clock: Clock
    length: int

    def kept(self, last: np.ndarray) -> np.ndarray:
        """A forecast's last token may reach beyond the horizon. A simulation's that do are padding."""
        return (last < self.length) | (not self.frame.simulates)

    def coordinates(self, dimension: str, last: np.ndarray, patch: int) -> dict[str, xr.Variable]:
        frame = self.frame
        origin, since = (self.length, "the window's end") if frame.simulates else (frame.past, "the forecast's start")
        ends = {dimension: (last, "last"), f"{dimension}_first": (last - patch + 1, "first")}
        return {
            name: durations(
                dimension,
                steps.clip(0, self.length - 1) + 1 - origin,
                self.clock,
                long_name=f"token's {end} step",
                origin=since,
            )
            for name, (steps, end) in ends.items()
        }
