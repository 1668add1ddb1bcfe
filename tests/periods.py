"""Small files for the tests of time, and reading them as a new run does."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.data.reading import read_dataset

HOURS = pd.date_range("2021-06-01", periods=240, freq="h")


def table(times, path="table.csv", **columns):
    Path(path).parent.mkdir(exist_ok=True)
    pd.DataFrame({"time": times} | {name: np.asarray(each)[()] for name, each in columns.items()}).to_csv(
        path, index=False
    )
    return path


def station(times, **variables):
    """One site, whose variables are given as (values, attributes)."""
    return xr.Dataset(
        {name: ("time", np.float32(each[0]), each[1]) for name, each in variables.items()}, {"time": times}
    )


def as_maps(site):
    """The site's values in each of 2 × 3 cells."""
    return site.expand_dims(latitude=[50.0, 51], longitude=[7.0, 8, 9]).transpose("time", ...)


def read(data, **keys):
    """Read a path, or a Dataset by way of a file, with some `data.*` keys."""
    if isinstance(data, xr.Dataset):
        data.to_netcdf("dataset.nc")
        data, keys = "dataset.nc", {"source": "grid" if "latitude" in data.dims else "series"} | keys
    return read_dataset(
        DataSettings(**{"source": "series", "history": 1, "horizon": 1, "legacy_reading": False} | keys, path=data)
    )
