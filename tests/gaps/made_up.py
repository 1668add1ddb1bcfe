"""Made-up records with gaps."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

ROLES = "data=series data.gaps=true data.targets=[flow,head] data.forcings=[rain,tmean]"


def whole_rivers(days=1096):
    """Two rivers that store the rain, and a head beside each. They have every value."""
    random, times = np.random.default_rng(0), pd.date_range("2001-01-01", periods=days)
    rain = random.exponential(6, (2, days)) * (random.random((2, days)) < 0.35)
    tmean = 10 - 9 * np.cos(2 * np.pi * np.arange(days) / 365) + lfilter([1], [1, -0.8], random.normal(size=(2, days)))
    flow = lfilter([0.2], [1, -0.8], rain) + 0.5 + 0.05 * random.normal(size=(2, days))
    head = np.array([[20], [300]]) + lfilter([0.004], [1, -0.98], rain)
    units = {"rain": "mm", "tmean": "degC", "flow": "mm day-1", "head": "m"}
    values = {"rain": rain, "tmean": tmean, "flow": flow, "head": head}
    variables = {name: (("site", "time"), each.astype("f4"), {"units": units[name]}) for name, each in values.items()}
    return xr.Dataset(variables, {"site": ["007", "birch"], "time": times})


def rivers():
    """The same with gaps: short ones, one of over two years, at both ends, and in a driver."""
    data = whole_rivers()
    data["flow"][0, :5] = data["flow"][0, 200:225] = data["flow"][:, 500::37] = data["flow"][1, -8:] = np.nan
    data["head"][0, 100:1000] = data["tmean"][1, 300:304] = np.nan
    return data


def tower(days=60):
    """A flux by the half hour that follows light of changing strength, with a little noise."""
    random, times = np.random.default_rng(1), pd.date_range("2001-05-01", periods=48 * days, freq="30min")
    sun = np.sin(2 * np.pi * (np.arange(len(times)) / 48 - 0.25)).clip(min=0)
    light = 800 * sun * random.uniform(0.2, 1, days).repeat(48)
    nee = 3 - 20 * light / (light + 400) + 0.1 * random.normal(size=len(times))
    values = {"nee": (nee, "umol m-2 s-1"), "sw_in": (light, "W m-2"), "wind": (random.random(len(times)), "m s-1")}
    variables = {name: (("site", "time"), [each], {"units": units}) for name, (each, units) in values.items()}
    return xr.Dataset(variables, {"site": ["tower"], "time": times})
