"""Synthetic hourly respiration with a known Q10, for `data=demo_respiration`."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import PositiveFloat

from hybridcast.core.cache import cache_folder
from hybridcast.core.writing import atomically
from hybridcast.io.synthetic.catchments import red_noise

# Raise it whenever the simulation changes, so that no cache keeps the old one.
VERSION = 1
LATITUDE = np.radians(47.0)
SOLAR_CONSTANT = 1361.0  # W m-2
SMOOTHING_HOURS = 240
NOISE = 0.2


def simulate_respiration(q10: float, seed: int = 0) -> xr.Dataset:
    """Simulate four years of R = rb · Q10^((T − 15) / 10), after the experiment of Reichstein et al. (2022)."""
    rng = np.random.default_rng(seed)
    hours = pd.date_range("2015-12-01", "2019-12-31 23:00", freq="h")
    year = 2 * np.pi * (hours.day_of_year + hours.hour / 24).to_numpy() / 365.25
    day = 2 * np.pi * (hours.hour.to_numpy() - 12) / 24
    declination = 0.409 * np.sin(year - 1.39)
    height = np.sin(LATITUDE) * np.sin(declination) + np.cos(LATITUDE) * np.cos(declination) * np.cos(day)
    light = pd.Series(SOLAR_CONSTANT * height.clip(0)).rolling(SMOOTHING_HOURS).mean().to_numpy()
    trend = (light - np.roll(light, SMOOTHING_HOURS)) * 24 / SMOOTHING_HOURS
    weather = 3.5 * red_noise(rng, (len(hours), 1), np.exp(-1 / 72))[:, 0]
    temperature = 8 - 10 * np.cos(year - 0.35) + 4 * np.cos(day - 0.7) + weather
    rb = 1.2 + 0.007 * light + 0.25 * trend
    flux = rb * q10 ** ((temperature - 15) / 10) * (1 + NOISE * rng.standard_normal(len(hours)))
    series = {
        "respiration": (flux, "umol m-2 s-1", "respiration"),
        "temperature": (temperature, "degC", "air temperature"),
        "light": (light, "W m-2", "potential radiation over the last ten days"),
        "light_trend": (trend, "W m-2 day-1", "rate of change of the smoothed potential radiation"),
        "true_rb": (rb, "umol m-2 s-1", "the simulation's respiration at 15 degrees"),
    }
    return xr.Dataset(
        {
            name: (("site", "time"), values[None].astype(np.float32), {"units": units, "long_name": long_name})
            for name, (values, units, long_name) in series.items()
        },
        {"site": ("site", ["meadow"], {"cf_role": "timeseries_id"}), "time": hours},
        {"Conventions": "CF-1.8", "featureType": "timeSeries", "simulated": "These are not observations."},
    ).sel(time=slice("2016", None))


def demo_file(q10: PositiveFloat = 1.5) -> Path:
    """Return the path of the simulation's NetCDF file in the cache, and write it on first use."""
    file = cache_folder() / "demo" / f"respiration-{q10}-v{VERSION}.nc"
    if not file.exists():
        with atomically(file) as draft:
            simulate_respiration(q10).to_netcdf(draft)
    return file
