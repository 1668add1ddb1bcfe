"""Made-up basins, and untrained hybrid models of them in which every weight has a value."""

import tempfile
from functools import cache
from pathlib import Path

import xarray as xr

import hybridcast
from hybridcast.core.cache import current_cache
from hybridcast.io.synthetic.sites import simulate_catchments
from tests.running import saved, stirred

HBV = (
    "physics=hbv model.network.kind=mlp model.network.width=8 physics.components=2 "
    "physics.parameters.beta.kind=neural physics.parameters.routing_time.kind=neural physics.predictors=[pet:9,site]"
)
COMMON = "model=hybrid data=series data.targets=[discharge] data.history=40 data.warmup=20 trainer=cpu"


@cache
def basins():
    """Two basins through a winter and a summer, with a gap in the discharge."""
    data = simulate_catchments().sel(site=["larch", "rowan"], time=slice("2014-11-01", "2015-09-06"))
    data = data.drop_vars("longitude").reset_coords()[["discharge", "prcp", "tmean", "pet", "latitude"]]
    data["discharge"][0, 100:104] = float("nan")
    swe = (data.prcp * (data.tmean < 0)).rolling(time=20, min_periods=1).sum() / 1000
    return data.assign(swe=swe.drop_attrs().assign_attrs(units="m"))


@cache
def hybrid(line):
    """Return the task and the datamodule of these settings."""
    path = saved(basins(), Path(tempfile.mkdtemp(dir=current_cache().folder), "data.nc"))
    datamodule = hybridcast.make_datamodule(hybridcast.compose(*f"{COMMON} {line}".split()), path)
    return stirred(hybridcast.make_task(datamodule)), datamodule


def model(line):
    return hybridcast.Forecaster(hybrid(line)[0])


def by_valid_time(series: xr.DataArray, forecast: xr.Dataset) -> xr.DataArray:
    return series.sel(time=forecast.valid_time).drop_vars("time")
