"""Simulated hourly showers, for `data=demo_rain`. It rains where a drifting field of moisture passes a threshold."""

from pathlib import Path

import numpy as np
import xarray as xr

from hybridcast.core.cache import current_cache

# Raise it whenever the simulation changes, so that no cache keeps the old one.
VERSION = 1
SHAPE = (16, 24)
# The moisture lives on a torus twice the map's size, so that showers come in over the edges.
TORUS = (32, 48)
SHOWER_CELLS, MOISTURE_HOURS, WIND_HOURS = 2.0, 48, 120


def simulate_showers(days: int = 365, seed: int = 0) -> xr.Dataset:
    """Simulate `tp`, `tcc` and `tcwv` in ERA5's units. About one value of `tp` in six is above zero."""
    random = np.random.default_rng(seed)
    waves = 2 * np.pi * np.stack(np.meshgrid(np.fft.fftfreq(TORUS[0]), np.fft.rfftfreq(TORUS[1]), indexing="ij"))
    spectrum = np.exp(-0.5 * SHOWER_CELLS**2 * (waves**2).sum(0))
    # Moisture and wind are first-order autoregressive processes with these hourly correlations.
    rho, wind_rho = np.exp(-1 / MOISTURE_HOURS), np.exp(-1 / WIND_HOURS)
    state = np.fft.rfft2(random.standard_normal(TORUS))
    gust = np.zeros(2)
    fields = []
    for _ in range(24 * days):
        gust = wind_rho * gust + np.sqrt(1 - wind_rho**2) * random.standard_normal(2)
        drift = np.exp(-1j * np.tensordot([0.0, 0.3] + 0.12 * gust, waves, 1))  # In cells an hour.
        state = rho * drift * state + np.sqrt(1 - rho**2) * np.fft.rfft2(random.standard_normal(TORUS))
        fields.append(np.fft.irfft2(state * spectrum)[: SHAPE[0], : SHAPE[1]])
    moisture = (np.array(fields) / np.std(fields)).astype(np.float32)
    maps = {
        "tp": (2e-3 * (moisture - 1).clip(0) ** 1.5, "m", "total precipitation"),
        "tcc": ((0.5 + 0.6 * moisture).clip(0, 1), "(0 - 1)", "total cloud cover"),
        "tcwv": (25 + 4 * moisture, "kg m**-2", "total column water vapour"),
    }
    dims = ("valid_time", "latitude", "longitude")
    times = np.datetime64("2001-01-01T01", "ns") + np.arange(len(fields)) * np.timedelta64(1, "h")
    return xr.Dataset(
        {
            name: (dims, values, {"units": units, "long_name": f"Simulated {meaning}"})
            for name, (values, units, meaning) in maps.items()
        },
        {"valid_time": times, "latitude": 45 + 0.25 * np.arange(SHAPE[0]), "longitude": 0.25 * np.arange(SHAPE[1])},
        {"simulated": "showers in a drifting random field"},
    )


def demo_file() -> Path:
    name = f"simulated_showers_v{VERSION}.nc"
    return current_cache().entry("demo", name, lambda draft: simulate_showers().to_netcdf(draft, engine="netcdf4"))
