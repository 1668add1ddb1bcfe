"""Made-up climates, whose cycle, trend and memory are known."""

import numpy as np
import xarray as xr

MEMORY = 0.8  # The anomalies' correlation from one step to the next.
WARMING = 0.3  # In K a year.
LATITUDE, LONGITUDE = np.array([-60.0, -30, -4, 4, 30, 60]), np.arange(0.0, 360, 45)


def climate(shape, steps, freq, calendar="standard", seed=0):
    """Return the times, and the (time, *shape) normals and anomalies. Each place has its own cycle and trend."""
    random = np.random.default_rng(seed)
    times = xr.date_range("1980-01-01", periods=steps, freq=freq, calendar=calendar)
    per_year = {"MS": 12, "YS": 1}.get(freq) or {"360_day": 360, "noleap": 365}.get(calendar, 365.2425) / int(freq[:-1])
    years = (np.arange(steps) / per_year).reshape(-1, *[1] * len(shape))
    size = 1 + np.arange(np.prod(shape)).reshape(shape) / np.prod(shape)
    normals = 280 + size * (10 + 8 * np.sin(2 * np.pi * years + size) + WARMING * years)
    anomalies = random.standard_normal((steps, *shape))
    for step in range(1, steps):
        anomalies[step] = MEMORY * anomalies[step - 1] + np.sqrt(1 - MEMORY**2) * anomalies[step]
    return times, normals, 0.5 * anomalies


def ocean(steps=360, freq="MS", calendar="standard"):
    """Return maps of `sst` with one cell of land on the equator, and their normals."""
    times, normals, anomalies = climate((len(LATITUDE), len(LONGITUDE)), steps, freq, calendar)
    normals[:, 2, 4] = np.nan
    coords = {"time": times, "latitude": LATITUDE, "longitude": LONGITUDE}
    sst = xr.DataArray((normals + anomalies).astype("f4"), coords, attrs={"units": "K"})
    return xr.Dataset({"sst": sst}, attrs={"simulated": "a cycle, a trend and red noise"}), sst.copy(data=normals)


def stations(steps=360, freq="MS", calendar="standard"):
    """Return series of `tas` at three sites, and their normals."""
    times, normals, anomalies = climate((3,), steps, freq, calendar)
    tas = xr.DataArray((normals + anomalies).T.astype("f4"), {"site": ["a", "b", "c"], "time": times})
    places = {"latitude": ("site", [0.0, 10, 50]), "longitude": ("site", [-150.0, 20, 10])}
    return xr.Dataset({"tas": tas.assign_attrs(units="K"), **places}), tas.copy(data=normals.T)


def area_mean(maps):
    """Average over the cells of `ocean` that the maps hold, whose edges lie halfway between their centres."""
    edges = np.radians([-75, -45, -17, 0, 17, 45, 75])
    area = xr.DataArray(np.diff(np.sin(edges)), {"latitude": LATITUDE})
    return maps.weighted(area.sel(latitude=maps["latitude"])).mean(("latitude", "longitude"))
