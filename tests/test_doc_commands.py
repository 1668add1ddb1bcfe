import re
import shutil
import sys
import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.io.synthetic.showers import simulate_showers
from hybridcast.io.synthetic.soils import simulate_soils
from tests import synthetic
from tests.manual import ROOT, TUTORIALS, commands_of, figures_of, follow, run_small
from tests.postprocessing import made_up
from tests.regridding import fields
from tests.running import read_scores, succeed
from tests.weather.archives import noisy

PAGES, RECIPES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ROOT / "docs" / "recipes.md"
TESTED_APART = [
    RECIPES,
    ROOT / "docs" / "export.md",
    *(ROOT / "docs" / name for name in ("morning-run.md", "forecast-files.md", "climate-runs.md")),
]
# The keys with which a tutorial trains and scores on a part of its data, to save time.
LESS_DATA = {
    "map-forecast": "data.start_hours=[0]",
    "post-processing": "data.sites=[alder,cedar]",
    "river-forecast": "data.sites=[alder,cedar]",
}
SAVED_FILE = r"Save\s(?:this|it)\sas\s`([^`]*)`:\n\n```python\n(.*?)```"


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    """The manual's commands fit trees to the whole of the demo data, which would take most of these tests' time."""
    monkeypatch.setattr("hybridcast.tasks.rivals.trees.CELLS", 5e5)
    monkeypatch.setattr("hybridcast.tasks.gaps.trees.MOST_WINDOWS", 200)
    monkeypatch.setattr("hybridcast.tasks.gaps.trees.MOST_TREES", 30)


def make_files():
    hourly = simulate_showers(days=30).isel(latitude=slice(8), longitude=slice(12))
    hourly.to_netcdf("hourly.nc")
    fine = hourly[["tcwv"]].isel(valid_time=slice(None, None, 6)).rename(valid_time="time")
    fine.to_netcdf("fine.nc")
    fine.coarsen(latitude=2, longitude=2).mean().to_netcdf("coarse.nc")
    fine.groupby("time.dayofyear").mean().to_netcdf("climatology.nc")
    fine.expand_dims(prediction_timedelta=np.array([6, 12], "timedelta64[h]")).to_zarr("hres.zarr", zarr_format=2)
    sites = synthetic.sites(800, ids=list("abcdef"))
    towers = xr.Dataset({"temperature (degC)": 4 * sites["wind"], "wetness": sites["level"] / 400})
    towers["igbp"] = "site", ["ENF", "GRA"] * 3
    towers["lat"], towers["lon"] = ("site", 40.0 + np.arange(6)), ("site", np.zeros(6))
    towers.assign(respiration=1.5 ** (sites["wind"] / 2.5)).to_dataframe().to_csv("towers.csv")
    land = xr.Dataset({"t2m": (4 * sites["wind"] + 273.15).assign_attrs(units="K"), "swvl1": towers["wetness"]})
    land["igbp"] = "site", [1, 10] * 3
    synthetic.on_a_grid(land.assign(swvl1=land["swvl1"].drop_attrs()), (2, 3)).to_netcdf("land.nc")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, map_run, simulation_run):
    """A folder with simulated files and runs, under the names that the manual uses."""
    folder, maps = tmp_path_factory.mktemp("manual"), synthetic.maps()
    for name in ("data/era5", "era5", "stations", "new-basins"):
        (folder / name).mkdir(parents=True)
    for name in ("data/era5/a.nc", "era5/a.nc", "era5.nc", "new.nc"):
        maps.to_netcdf(folder / name)
    synthetic.sites(400).to_netcdf(folder / "new-basins/a.nc")
    synthetic.sites(400).to_netcdf(folder / "rivers.nc")
    noisy(synthetic.sites(400)["rain"], slice(200, None)).to_netcdf(folder / "rain-forecasts.nc")
    made_up.stations(150).to_netcdf(folder / "stations.nc")
    synthetic.stations(60, 12).to_netcdf(folder / "network.nc")
    synthetic.mesh(60, 40).to_netcdf(folder / "mesh.nc")
    fields.weather().to_netcdf(folder / "europe.nc")
    (folder / "points.csv").write_text("station,lat,lon,elevation\n07156,44,2,75\n")
    fields.temperature(44, 2).to_dataframe("t2m (K)").assign(station="07156").to_csv(folder / "observed.csv")
    maps.to_zarr(folder / "store.zarr", zarr_format=2)
    for name in ("stations/a.csv", "new.csv"):
        synthetic.sites(400).to_dataframe().to_csv(folder / name)
    maps["msl"][::4, 0, 0].reset_coords(drop=True).rename("nao").to_dataframe().to_csv(folder / "nao.csv")
    soil = simulate_soils(1.8, 120)
    soil.to_csv(folder / "soil.csv", index=False)
    layers = soil.iloc[:12, 4:11].rename(columns=lambda name: name.partition(" ")[0])
    layers.set_index(
        pd.MultiIndex.from_product([[50.0, 51, 52], [5.0, 6, 7, 8]], names=["lat", "lon"])
    ).to_xarray().to_netcdf(folder / "layers.nc")
    for name in ("land-cover", "new"):
        synthetic.pictures(folder / name, 4)
    synthetic.reports().rename(columns={"text": "NARRATIVE", "kind": "TYPE"}).to_csv(folder / "storms.csv")
    with zipfile.ZipFile(folder / "deu-eng.zip", "w") as archive:
        archive.writestr("deu.txt", synthetic.sentences())
    for name in ("RUN", "runs/RUN", "runs/a", "runs/b", "runs/era5"):
        shutil.copytree(map_run, folder / name)
    for name in ("runs/flow", "runs/old"):
        shutil.copytree(simulation_run, folder / name)
    shutil.copy(map_run / "model.ckpt", folder)
    return folder


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page not in TESTED_APART and commands_of(page)], ids=lambda page: page.name
)
def test_a_pages_commands_run(page, stand_ins, here, monkeypatch):
    shutil.copytree(stand_ins, here, dirs_exist_ok=True)
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name, code in re.findall(SAVED_FILE, page.read_text("utf-8"), re.S):
        (here / name).write_text(code, encoding="utf-8")
    for command in commands_of(page):
        if re.search("slurm|optuna|camels|-m ", command):  # Other tests run these.
            assert "kind:" in succeed(f"{command.partition(' -m ')[0]} --cfg job").out
        elif "--config-dir" not in command:  # Each of these has a test that writes its files too.
            run_small(command)


def test_every_recipe_runs(here):
    make_files()
    for command in commands_of(RECIPES):
        run_small(command)
    assert ("test", "persistence", "tp", "", 1, "fss_0.001_9") in read_scores("runs/rain")
    assert ("test", "interpolation", "tcwv", "", 0, "rmse") in read_scores("runs/threefold")
    assert xr.load_dataset("downscaled.nc")["tcwv"].shape == (120, 8, 12)
    assert xr.load_dataset("respiration.nc")["rb"].dims == ("time", "latitude", "longitude")
    assert ("test", "hres", "tcwv", "", 2, "acc") in read_scores(max(here.glob("evaluations/*")))


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_runs_in_an_empty_folder_and_draws_its_figures(page, here):
    extra = f"trainer.max_steps=1 trainer.limit_val_batches=1 {LESS_DATA.get(page.stem, '')}"
    follow(page, partial(run_small, extra=extra))
    figures = figures_of(page)
    assert figures
    assert set(figures) <= {path.name for path in here.glob("*.png")}
