"""The variable `potential_radiation`, which tells a model the season alike in both hemispheres."""

from collections.abc import Collection
from functools import partial
from types import ModuleType
from typing import Any

import dask.array
import numpy as np
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.core.time_axis import DAY, TimeAxis, to_seconds
from hybridcast.io.reader import Reader

NAME = "potential_radiation"
ATTRIBUTES = {
    "units": "W m-2",
    "long_name": "daily mean of the sunshine at the top of the atmosphere",
    "cell_methods": "time: mean",
}
SOLAR_CONSTANT = 1366.7  # W m-2, as in FAO-56
BLOCK_VALUES = 2**20


def daily_mean(latitude: Any, time_of_year: Any, library: ModuleType = np) -> Any:
    """Return the day's mean in W m-2, by equations 21 to 25 of FAO-56 (Allen et al. 1998).

    The arguments broadcast, and are arrays of the `library`, which is NumPy or torch.
    """
    sin, cos, tan = library.sin, library.cos, library.tan
    angle, phi = 2 * np.pi * (time_of_year + 1 / 365), library.deg2rad(latitude)
    declination = 0.409 * sin(angle - 1.39)
    sunset = library.arccos(library.clip(-tan(phi) * tan(declination), -1, 1))
    height = sunset * sin(phi) * sin(declination) + cos(phi) * cos(declination) * sin(sunset)
    return SOLAR_CONSTANT / np.pi * (1 + 0.033 * cos(angle)) * height


def potential_radiation(latitude: np.ndarray, time_of_year: np.ndarray) -> np.ndarray:
    return daily_mean(latitude, time_of_year).astype(np.float32)


def middle_days(times: Any, step: int) -> Any:
    """Return the start of each time's day, in seconds. A `step` of several days takes its middle one."""
    return times - times % DAY + max(0, step - DAY) // 2


def _times_of_year(tidy: xr.Dataset) -> np.ndarray:
    """Return how far through the year each time's day is."""
    times, calendar = to_seconds(tidy["time"].to_numpy())
    step = int(np.median(np.diff(times))) if len(times) > 1 else DAY
    return TimeAxis(calendar, DAY).phases(middle_days(times, step))[:, 1]


def _computed(tidy: xr.Dataset) -> xr.Variable:
    latitude, time_of_year = tidy["latitude"].variable, _times_of_year(tidy)
    if "site" in tidy.dims:
        values = potential_radiation(latitude.to_numpy()[:, None], time_of_year)
        return xr.Variable(("site", "time"), np.where(tidy["recorded"], values, np.nan), ATTRIBUTES)
    blocks = dask.array.from_array(time_of_year[:, None, None], chunks=(max(1, BLOCK_VALUES // latitude.size), 1, 1))
    chunks = (blocks.chunks[0], *((size,) for size in latitude.shape))
    maps = blocks.map_blocks(partial(potential_radiation, latitude.to_numpy()), chunks=chunks, dtype=np.float32)
    return xr.Variable(("time", *latitude.dims), maps, ATTRIBUTES)


def with_potential_radiation(read: Reader) -> Reader:
    """Wrap a reader so that it computes the variable from latitude and date, where the files lack it."""

    def extended(names: Collection[str] | None) -> xr.Dataset:
        if names is None or NAME not in names:
            return read(names)
        tidy = read(list(dict.fromkeys([*names, "latitude"])))
        if NAME not in tidy and "time" in tidy.coords:
            if "latitude" not in tidy.variables or "time" in tidy["latitude"].dims:
                raise UserError(
                    f"{NAME} is computed from the latitude, which the files lack. Give the sites a column latitude in "
                    "a table data.attributes, or one site its data.position."
                )
            tidy[NAME] = _computed(tidy)
        is_unasked = "latitude" in tidy.data_vars and "latitude" not in names
        return tidy.drop_vars("latitude") if is_unasked else tidy

    return extended
