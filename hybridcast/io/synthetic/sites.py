"""Synthetic sites: the catchments of `data=demo_sites`, and the meadow of `data=demo_respiration`."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import NonNegativeInt, PositiveFloat

from hybridcast.core.cache import current_cache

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
SOLAR_CONSTANT = 1361.0  # W m-2
SMOOTHING_HOURS = 240
FLUX_NOISE = 0.2


def station_dataset(ids: list[str], time: pd.DatetimeIndex, variables: dict[str, tuple]) -> xr.Dataset:
    """Build a CF station Dataset from each variable's (values, units, long name). Series are (time, site)."""
    ds = xr.Dataset(
        coords={"site": ("site", ids, {"cf_role": "timeseries_id"}), "time": ("time", time, {"standard_name": "time"})},
        attrs={"Conventions": "CF-1.8", "featureType": "timeSeries", "simulated": "These are not observations."},
    )
    for name, (values, units, long_name) in variables.items():
        array = ("site", values) if np.ndim(values) == 1 else (("site", "time"), values.T.astype(np.float32))
        ds[name] = *array, {"units": units, "long_name": long_name}
    return ds


def red_noise(rng: np.random.Generator, shape: tuple[int, int], autocorrelation: float) -> np.ndarray:
    """Draw a first-order autoregressive process of unit variance, with shape (time, site)."""
    noise = rng.standard_normal(shape)
    for step in range(1, len(noise)):
        noise[step] = autocorrelation * noise[step - 1] + np.sqrt(1 - autocorrelation**2) * noise[step]
    return noise


def simulate_weather(rng: np.random.Generator, days: pd.DatetimeIndex, latitude: np.ndarray) -> dict[str, np.ndarray]:
    shape = (len(days), len(latitude))
    summer = -np.cos(2 * np.pi * (days.day_of_year.to_numpy()[:, None] - 15) / 365.25)
    tmean = 38 - 0.6 * latitude + 0.2 * latitude * summer + 3 * red_noise(rng, shape, 0.8)
    wet = red_noise(rng, shape, 0.6) > 0.25 + 0.2 * summer
    prcp = wet * rng.gamma(0.9, 8.0, shape)
    # The form of Oudin et al. (2005), with a sinusoid for the radiation in MJ m-2 day-1.
    pet = (45 - 0.42 * latitude + 0.32 * latitude * summer) / 2.45 * np.maximum(tmean + 5, 0) / 100
    return {"prcp": prcp, "tmean": tmean, "pet": pet}


def simulate_discharge(weather: dict[str, np.ndarray], statics: dict[str, np.ndarray]) -> np.ndarray:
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
    """Route random weather through snow, soil and two linear stores. The gauges have 3% noise, and a few outages."""
    rng = np.random.default_rng(seed)
    # The first year fills the stores, and is dropped.
    days = pd.date_range(f"{min(FIRST_YEARS) - 1}-01-01", f"{LAST_YEAR}-12-31")
    statics = {name: np.array(values) for name, (values, _, _) in STATICS.items()}
    series = simulate_weather(rng, days, statics["latitude"])
    flow = simulate_discharge(series, statics)
    series["discharge"] = flow * rng.lognormal(0, 0.03, flow.shape)
    for site, first_year in enumerate(FIRST_YEARS):
        first_day = int((days.year < first_year).sum())
        for start in rng.integers(first_day + 30, len(days) - 120, 4):
            series["discharge"][start : start + rng.integers(1, 15), site] = np.nan
        for values in series.values():
            values[:first_day, site] = np.nan
    ids = ["alder", "birch", "cedar", "hazel", "larch", "rowan"]
    ds = station_dataset(ids, days, {name: (series[name], *SERIES[name]) for name in SERIES} | STATICS)
    return ds.set_coords(["latitude", "longitude"]).sel(time=slice(str(min(FIRST_YEARS)), None))


def catchments_file() -> Path:
    name = f"catchments-v{VERSION}.nc"
    return current_cache().entry("demo", name, lambda draft: simulate_catchments().to_netcdf(draft))


def course_of_the_sun(times: pd.DatetimeIndex) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the angle of the year, the angle from noon, and the potential radiation in W m-2 at 47° north."""
    hour = (times.hour + times.minute / 60).to_numpy()
    year = 2 * np.pi * (times.day_of_year.to_numpy() + hour / 24) / 365.25
    day = 2 * np.pi * (hour - 12) / 24
    declination = 0.409 * np.sin(year - 1.39)
    latitude = np.radians(47.0)
    height = np.sin(latitude) * np.sin(declination) + np.cos(latitude) * np.cos(declination) * np.cos(day)
    return year, day, SOLAR_CONSTANT * height.clip(0)


def simulate_respiration(q10: float, seed: int = 0) -> xr.Dataset:
    """Simulate four years of R = rb · Q10^((T − 15) / 10), after the experiment of Reichstein et al. (2022)."""
    rng = np.random.default_rng(seed)
    hours = pd.date_range("2015-12-01", "2019-12-31 23:00", freq="h")
    year, day, potential = course_of_the_sun(hours)
    light = pd.Series(potential).rolling(SMOOTHING_HOURS).mean().to_numpy()
    trend = (light - np.roll(light, SMOOTHING_HOURS)) * 24 / SMOOTHING_HOURS
    weather = 3.5 * red_noise(rng, (len(hours), 1), np.exp(-1 / 72))[:, 0]
    temperature = 8 - 10 * np.cos(year - 0.35) + 4 * np.cos(day - 0.7) + weather
    rb = 1.2 + 0.007 * light + 0.25 * trend
    flux = rb * q10 ** ((temperature - 15) / 10) * (1 + FLUX_NOISE * rng.standard_normal(len(hours)))
    series = {
        "respiration": (flux, "umol m-2 s-1", "respiration"),
        "temperature": (temperature, "degC", "air temperature"),
        "light": (light, "W m-2", "potential radiation over the last ten days"),
        "light_trend": (trend, "W m-2 day-1", "rate of change of the smoothed potential radiation"),
        "true_rb": (rb, "umol m-2 s-1", "the simulation's respiration at 15 degrees"),
    }
    at_one_site = {name: (values[:, None], *attrs) for name, (values, *attrs) in series.items()}
    return station_dataset(["meadow"], hours, at_one_site).sel(time=slice("2016", None))


def respiration_file(
    #: The true Q10 of the simulated respiration.
    q10: PositiveFloat = 1.5,
    #: The seed of the simulated weather and noise.
    seed: NonNegativeInt = 0,
) -> Path:
    name = f"respiration-{q10}-{seed}-v{VERSION}.nc"
    return current_cache().entry("demo", name, lambda draft: simulate_respiration(q10, seed).to_netcdf(draft))
