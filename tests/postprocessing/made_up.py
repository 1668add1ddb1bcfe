"""Made-up observations beside a biased and overconfident ensemble that forecasts them, 1 and 2 days ahead."""

import numpy as np
import pandas as pd
import xarray as xr

from tests import synthetic

LEADS = pd.to_timedelta([1, 2], "D")
FORECAST = ("issue_time", "lead")


def _ahead(values):
    """Turn (time, ...) values into the (issue_time, lead, ...) ones that follow each day."""
    return np.stack([np.roll(values, -lead, axis=0) for lead in (1, 2)], axis=1)


def _dataset(variables, days, members, coords):
    times = pd.date_range("2001-01-01", periods=days)
    coords = coords | {"time": times, "issue_time": times, "lead": LEADS, "member": np.arange(members)}
    variables = {
        name: (dims, np.float32(values), {"units": units}) for name, (dims, values, units) in variables.items()
    }
    return xr.Dataset(variables, coords, {"simulated": "a biased ensemble"})


def stations(days=500, members=5):
    """Temperature and rain at three sites, a fifth of whose days are missing.

    Each site has its own bias of temperature, and the error grows with the size of `wind`, which no line follows.
    """
    random, shape = np.random.default_rng(0), (days, 3)
    warmth, wind, wetness = random.normal(10, 5, shape), random.normal(0, 1, shape), random.normal(0, 1.5, shape)
    temperature = warmth + np.array([2.0, -1.0, 4.0]) + 2 * np.abs(wind) + random.normal(0, 0.7, shape)
    rain = (wetness + random.normal(0, 0.7, shape)).clip(min=0) ** 2
    temperature[random.random(shape) < 0.2] = np.nan

    def ensemble(values, spread):
        return _ahead(values)[..., None] + random.normal(0, spread, (days, 2, 3, members))

    variables = {
        "t2m_obs": (("time", "site"), temperature, "degC"),
        "rain_obs": (("time", "site"), rain, "mm"),
        "t2m_ens": ((*FORECAST, "site", "member"), ensemble(warmth, 0.3), "degC"),
        "t2m_hres": ((*FORECAST, "site"), ensemble(warmth, 0.3)[..., 0], "degC"),
        "rain_ens": ((*FORECAST, "site", "member"), ensemble(wetness + 0.8, 0.2).clip(min=0) ** 2, "mm"),
        "wind": ((*FORECAST, "site"), ensemble(wind, 0.1)[..., 0], "m s-1"),
    }
    return _dataset(variables, days, members, {"site": list(synthetic.SITES[:3])})


def maps(days=150, members=4):
    """Temperature on 5 × 8 cells, each of which has a bias of its own. One cell is never observed."""
    random, field = np.random.default_rng(0), synthetic.maps(days, "1D")["t2m"]
    observed = field.to_numpy() + random.normal(2, 2, (5, 8)) + random.normal(0, 1, field.shape)
    observed[:, 0, 0] = np.nan
    ensemble = _ahead(field.to_numpy())[:, :, None] + random.normal(0, 0.3, (days, 2, members, 5, 8))
    variables = {
        "t2m_obs": (field.dims, observed, "K"),
        "t2m_ens": ((*FORECAST, "member", *field.dims[1:]), ensemble, "K"),
    }
    return _dataset(variables, days, members, {name: field[name] for name in field.dims[1:]})
