"""One made-up archive, which the tests write in many shapes, and the reading of it."""

import numpy as np
import pandas as pd
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.settings import parse
from hybridcast.data.forecasts.source import ForecastSource
from hybridcast.data.roles import names_to_read
from hybridcast.data.sources import Source
from hybridcast.io.containers import closing_files

SITES = ["007", "Elbe"]
ISSUES = pd.date_range("2021-03-01", periods=14)
LEADS = pd.to_timedelta([1, 2, 3], unit="D")


def made_up(sites=SITES):
    """Forecasts `t2m` of five members, and the observations `obs` at their valid times."""
    random, times = np.random.default_rng(0), pd.date_range(ISSUES[1], periods=len(ISSUES) + 2)
    coords = {"site": sites, "issue_time": ISSUES, "lead": LEADS, "member": np.arange(1, 6), "time": times}
    t2m = random.normal(10, 3, (len(sites), len(ISSUES), len(LEADS), 5)).round(2)
    obs = random.normal(10, 3, (len(sites), len(times))).round(2)
    return xr.Dataset({"t2m": (("site", "issue_time", "lead", "member"), t2m), "obs": (("site", "time"), obs)}, coords)


def long_table(archive):
    """A row for each site, issue, lead and member, with the `valid` time and the lead in `hours`."""
    valid = archive.issue_time + archive.lead
    table = archive.assign(obs=archive.obs.sel(time=valid).drop_vars("time"), valid=valid).drop_dims("time")
    table = table.to_dataframe().reset_index()
    return table.assign(hours=table.lead // pd.Timedelta("1h")).drop(columns="lead")


def settings(path, observations=None, targets=(), data=None, **keys):
    given = {"source": "series", "history": 4, "horizon": 3, "legacy_reading": False, "targets": list(targets)}
    given |= {"path": [str(observations)] if observations else [], "forecasts": path and {"path": str(path), **keys}}
    return parse(DataSettings, given | (data or {}), "data.")


def forecasts(path, observations=None, targets=(), data=None, **keys):
    with closing_files():
        return ForecastSource(settings(path, observations, targets, data, **keys)).read().load()


def observed(path, archive, targets=(), **keys):
    data = settings(archive, path, targets, **keys)
    with closing_files():
        return Source(data).read(names_to_read(data))


def assert_same(read, expected):
    """The same values, under the same sites, issue times and leads."""
    assert read.dims == expected.dims
    for dim in set(read.dims) - {"member"}:
        np.testing.assert_array_equal(read[dim].values, expected[dim].values)
    np.testing.assert_allclose(read.values, expected.values, rtol=1e-6)
