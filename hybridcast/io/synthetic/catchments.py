"""Synthetic catchments for `data=demo_sites`: random weather through snow, soil and two linear stores."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.cache import cache_folder
from hybridcast.core.writing import atomically

# Raise it whenever the simulation changes, so that no cache keeps the old one.
VERSION = 1
STATICS = {
    "latitude": ([38.0, 42.0, 45.0, 48.0, 52.0, 56.0], "degrees_north", "latitude"),
    "longitude": ([-4.0, 13.0, 2.0, 16.0, 7.0, 12.0], "degrees_east", "longitude"),
    "soil_capacity": ([120.0, 300.0, 80.0, 220.0, 160.0, 260.0], "mm", "water that the soil can hold"),
    "baseflow_fraction": ([0.3, 0.6, 0.2, 0.5, 0.7, 0.4], "1", "share of runoff that passes through groundwater"),
    "recession_time": ([2.0, 5.0, 3.0, 6.0, 2.5, 4.0], "day", "residence time of the quick store"),
}
FIRST_YEARS = (2008, 2010, 2008, 2012, 2009, 2011)
LAST_YEAR = 2019
SERIES = {
    "prcp": ("mm day-1", "precipitation"),
    "tmean": ("degC", "mean air temperature"),
    "pet": ("mm day-1", "potential evapotranspiration"),
    "discharge": ("mm day-1", "discharge"),
}
MELT_RATE = 3.0  # mm a day and degree
GROUNDWATER_DAYS = 45.0


def red_noise(rng: np.random.Generator, shape: tuple[int, int], autocorrelation: float) -> np.ndarray:
    """Draw a first-order autoregressive process of unit variance, with shape (time, site)."""
    noise = rng.standard_normal(shape)
    for day in range(1, len(noise)):
        noise[day] = autocorrelation * noise[day - 1] + np.sqrt(1 - autocorrelation**2) * noise[day]
    return noise


def _weather(rng: np.random.Generator, days: pd.DatetimeIndex, latitude: np.ndarray) -> dict[str, np.ndarray]:
    shape = (len(days), len(latitude))
    summer = -np.cos(2 * np.pi * (days.day_of_year.to_numpy()[:, None] - 15) / 365.25)
    tmean = 38 - 0.6 * latitude + 0.2 * latitude * summer + 3 * red_noise(rng, shape, 0.8)
    wet = red_noise(rng, shape, 0.6) > 0.25 + 0.2 * summer
    prcp = wet * rng.gamma(0.9, 8.0, shape)
    # The form of Oudin et al. (2005), with a sinusoid for the radiation in MJ m-2 day-1.
    pet = (45 - 0.42 * latitude + 0.32 * latitude * summer) / 2.45 * np.maximum(tmean + 5, 0) / 100
    return {"prcp": prcp, "tmean": tmean, "pet": pet}


def _discharge(weather: dict[str, np.ndarray], statics: dict[str, np.ndarray]) -> np.ndarray:
    capacity, slow_share = statics["soil_capacity"], statics["baseflow_fraction"]
    snow, quick, slow = np.zeros((3, len(capacity)))
    soil = capacity / 2
    flows = []
    for prcp, tmean, pet in zip(weather["prcp"], weather["tmean"], weather["pet"], strict=True):
        snowfall = prcp * (tmean < 0)
        melt = np.minimum(snow, MELT_RATE * np.maximum(tmean, 0))
        snow = snow + snowfall - melt
        water = prcp - snowfall + melt
        runoff = np.maximum(water * (soil / capacity) ** 2, soil + water - capacity)
        soil = (soil + water - runoff) * (1 - pet / capacity)
        quick, slow = quick + (1 - slow_share) * runoff, slow + slow_share * runoff
        quick_flow, slow_flow = quick / statics["recession_time"], slow / GROUNDWATER_DAYS
        quick, slow = quick - quick_flow, slow - slow_flow
        flows.append(quick_flow + slow_flow)
    return np.array(flows)


def simulate_catchments(seed: int = 0) -> xr.Dataset:
    """Simulate the catchments as a CF station Dataset. The gauges have 3% noise, and a few outages."""
    rng = np.random.default_rng(seed)
    # The first year fills the stores, and is dropped.
    days = pd.date_range(f"{min(FIRST_YEARS) - 1}-01-01", f"{LAST_YEAR}-12-31")
    statics = {name: np.array(values) for name, (values, _, _) in STATICS.items()}
    series = _weather(rng, days, statics["latitude"])
    flow = _discharge(series, statics)
    series["discharge"] = flow * rng.lognormal(0, 0.03, flow.shape)
    for site, first_year in enumerate(FIRST_YEARS):
        first_day = int((days.year < first_year).sum())
        for start in rng.integers(first_day + 30, len(days) - 120, 4):
            series["discharge"][start : start + rng.integers(1, 15), site] = np.nan
        for values in series.values():
            values[:first_day, site] = np.nan
    ids = ["alder", "birch", "cedar", "hazel", "larch", "rowan"]
    ds = xr.Dataset(
        coords={"site": ("site", ids, {"cf_role": "timeseries_id"}), "time": ("time", days, {"standard_name": "time"})},
        attrs={"Conventions": "CF-1.8", "featureType": "timeSeries", "simulated": "These are not observations."},
    )
    for name, (units, long_name) in SERIES.items():
        ds[name] = ("site", "time"), series[name].T.astype(np.float32), {"units": units, "long_name": long_name}
    for name, (_, units, long_name) in STATICS.items():
        ds[name] = "site", statics[name], {"units": units, "long_name": long_name}
    return ds.set_coords(["latitude", "longitude"]).sel(time=slice(str(min(FIRST_YEARS)), None))


def demo_file() -> Path:
    """Return the path of the catchments' NetCDF file in the cache, and write it on first use."""
    file = cache_folder() / "demo" / f"catchments-v{VERSION}.nc"
    if not file.exists():
        with atomically(file) as draft:
            simulate_catchments().to_netcdf(draft)
    return file
