"""Made-up fields that are linear in latitude and longitude, so that their right value is known anywhere."""

import numpy as np
import xarray as xr

STEPS = 48
TIMES = xr.date_range("2001-01-01", periods=STEPS, freq="6h")
WAVE = xr.DataArray(3 * np.sin(np.arange(STEPS) / 2), {"time": TIMES})


def axes(size, south=40, north=47, west=-4, east=5):
    """Coordinates with ERA5's descending latitudes."""
    return xr.Dataset(
        coords={
            "latitude": ("latitude", np.arange(north, south - size / 2, -size), {"units": "degrees_north"}),
            "longitude": ("longitude", np.arange(west, east + size / 2, size), {"units": "degrees_east"}),
        }
    )


def temperature(latitude, longitude):
    return (300 + WAVE - 0.5 * latitude + 0.25 * longitude).assign_attrs(units="K")


def pressure(latitude, longitude):
    return (95_000 - 40 * WAVE + 30 * latitude + 10 * longitude).assign_attrs(units="Pa")


def height(latitude, longitude):
    return (20 * (latitude - 30) + 10 * longitude).assign_attrs(units="m")


def weather(size=1.0, **box):
    place = axes(size, **box).coords.values()
    return xr.Dataset({"t2m": temperature(*place), "sp": pressure(*place), "orog": height(*place)}).astype("f4")


def showers(grid, steps=3):
    shape = steps, *grid.sizes.values()
    values = np.random.default_rng(0).gamma(0.5, 1e-3, shape).astype("f4")
    return grid.assign(tp=(("time", *grid.dims), values, {"units": "m"})).assign_coords(time=TIMES[:steps])
