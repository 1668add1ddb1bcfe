"""The simulated flux tower of `data=demo_tower`: a meadow's half-hourly net exchange of CO₂, with a tower's gaps."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.cache import current_cache
from hybridcast.io.synthetic.sites import course_of_the_sun, red_noise, station_dataset

# Raise it whenever the simulation changes, so that no cache keeps the old one.
VERSION = 1
STEPS_A_DAY = 48
REGROWTH_DAYS = 14.0
MOWN = ("2021-06-08", "2021-08-17", "2022-05-30", "2022-08-09")
# The first day of each failure of the instrument, and the days that it lasts.
OUTAGES = {"2021-02-10": 18, "2021-09-20": 5, "2022-04-02": 9, "2022-07-11": 4, "2022-11-14": 12}
SERIES = {
    "nee": ("umol m-2 s-1", "net ecosystem exchange of CO2"),
    "true_nee": ("umol m-2 s-1", "net ecosystem exchange of CO2 without the gaps"),
    "sw_in": ("W m-2", "incoming shortwave radiation"),
    "ta": ("degC", "air temperature"),
    "vpd": ("hPa", "vapour pressure deficit"),
}


def demo_file() -> Path:
    return current_cache().entry("demo", f"tower-v{VERSION}.nc", lambda draft: simulate_tower().to_netcdf(draft))


def simulate_tower(seed: int = 0) -> xr.Dataset:
    """Simulate two years. Mowing and the state of the soil move the flux too, and no driver tells of them."""
    rng = np.random.default_rng(seed)
    times = pd.date_range("2021-01-01", "2022-12-31 23:30", freq="30min")

    def noise(days: float) -> np.ndarray:
        return red_noise(rng, (len(times), 1), np.exp(-1 / (days * STEPS_A_DAY)))[:, 0]

    year, day, potential = course_of_the_sun(times)
    clearness = 0.5 + 0.25 * np.tanh(noise(1.5) + 0.5 * noise(0.05))
    sw_in = potential * clearness
    dew_point = 4 - 8 * np.cos(year - 0.35) + 3 * noise(4)
    ta = dew_point + clearness * (7 - 3 * np.cos(year)) * (1 + np.cos(day - 0.7))
    vpd = _saturation_pressure(ta) - _saturation_pressure(dew_point)

    leaves = (0.55 - 0.45 * np.cos(year - 0.1)) * np.exp(0.2 * noise(10))
    for date in MOWN:
        days_since = ((times - pd.Timestamp(date)) / pd.Timedelta(days=1)).to_numpy()
        leaves *= 1 - 0.8 * (days_since >= 0) * np.exp(-np.abs(days_since) / REGROWTH_DAYS)
    # The light response of Lasslop et al. (2010), whose capacity falls in air that is drier than 10 hPa.
    capacity = 40 * np.exp(-0.04 * (vpd - 10).clip(0))
    gpp = leaves * 0.08 * sw_in * capacity / (0.08 * sw_in + capacity)
    respiration = (2.2 + 2.4 * leaves) * np.exp(0.15 * noise(3)) * 2 ** ((ta - 15) / 10)
    flux = respiration - gpp
    # The error of eddy covariance has long tails, and grows with the flux.
    true_nee = flux + rng.laplace(0, 0.4 + 0.05 * np.abs(flux))

    missing = ((sw_in == 0) & (noise(0.2) < -0.3)) | (rng.random(len(times)) < 0.05)  # Calm nights, and spikes.
    for date, days in OUTAGES.items():
        missing |= (times >= date) & (times < pd.Timestamp(date) + pd.Timedelta(days=days))
    series = {"nee": np.where(missing, np.nan, true_nee), "true_nee": true_nee, "sw_in": sw_in, "ta": ta, "vpd": vpd}
    return station_dataset(["meadow"], times, {name: (series[name][:, None], *SERIES[name]) for name in SERIES})


def _saturation_pressure(celsius: np.ndarray) -> np.ndarray:
    """Return the saturation pressure of water vapour in hPa, by the Magnus formula."""
    return 6.112 * np.exp(17.62 * celsius / (243.12 + celsius))
