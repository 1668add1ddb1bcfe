import re
from pathlib import Path

import numpy as np
import xarray as xr

from hybridcast.data.maps.showers import simulate_showers
from tests import simulated
from tests.running import TINY, read_scores, succeed

RECIPES = Path(__file__).parents[1] / "docs" / "recipes.md"


def make_files():
    hourly = simulate_showers(days=30).isel(latitude=slice(8), longitude=slice(12))
    hourly.to_netcdf("hourly.nc")
    fine = hourly[["tcwv"]].isel(valid_time=slice(None, None, 6)).rename(valid_time="time")
    fine.to_netcdf("fine.nc")
    fine.coarsen(latitude=2, longitude=2).mean().to_netcdf("coarse.nc")
    fine.groupby("time.dayofyear").mean().to_netcdf("climatology.nc")
    fine.expand_dims(prediction_timedelta=np.array([6, 12], "timedelta64[h]")).to_zarr("hres.zarr", zarr_format=2)
    sites = simulated.sites(800, ids=list("abcdef"))
    towers = xr.Dataset({"temperature (degC)": 4 * sites["wind"], "wetness": sites["level"] / 400})
    towers.assign(respiration=1.5 ** (sites["wind"] / 2.5)).to_dataframe().to_csv("towers.csv")
    land = xr.Dataset({"t2m": (4 * sites["wind"] + 273.15).assign_attrs(units="K"), "swvl1": towers["wetness"]})
    simulated.on_a_grid(land.assign(swvl1=land["swvl1"].drop_attrs()), (2, 3)).to_netcdf("land.nc")


def test_every_recipe_runs(here):
    make_files()
    commands = re.findall(r"^hybridcast (.*)", RECIPES.read_text(encoding="utf-8"), re.M)
    for command in commands:
        size = TINY.replace("model.", "model.network.") if "model=hybrid" in command else TINY
        succeed(f"{command} {size} trainer.max_steps=3" if command.startswith("train") else command)
    assert ("test", "persistence", "tp", "", 1, "fss_0.001_9") in read_scores("runs/rain")
    assert ("test", "interpolation", "tcwv", "", 0, "rmse") in read_scores("runs/threefold")
    assert xr.load_dataset("downscaled.nc")["tcwv"].shape == (120, 8, 12)
    assert xr.load_dataset("respiration.nc")["rb"].dims == ("time", "latitude", "longitude")
    assert ("test", "hres", "tcwv", "", 2, "acc") in read_scores(max(here.glob("evaluations/*")))
