"""Several forcing products: how they are read, and how a missing one is filled in. The data is made up."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.io.sites import series
from tests.running import prepared, read_forecast, read_scores, refusal, saved, succeed

DAYS = pd.date_range("2001-01-01", periods=400)
SITES = ["alder", "birch"]
BOTH = ["gauge", "radar"]


def rivers():
    """The radar has twice the gauge's rain at alder, and at birch the gauge's of the day before."""
    random = np.random.default_rng(0)
    rain = random.gamma(0.8, 5.0, (2, len(DAYS))) * (random.random((2, len(DAYS))) < 0.5)
    warmth = random.normal(5, 8, rain.shape)
    variables = {
        "flow": 0.5 * rain + 0.3 * np.roll(rain, 1, axis=1),
        "rain_gauge": rain,
        "rain_radar": np.stack([2 * rain[0], np.roll(rain[1], 1)]),
        "temp_gauge": warmth,
        "temp_radar": warmth + np.array([[3], [-2]]),
    }
    return xr.Dataset(
        {name: (("site", "time"), each) for name, each in variables.items()}, {"site": SITES, "time": DAYS}
    )


def write_folders(root):
    for site in SITES:
        table = rivers().sel(site=site, drop=True).to_dataframe()
        parts = {each: table.filter(like=each).rename(columns=lambda name: name.partition("_")[0]) for each in BOTH}
        for folder, part in (parts | {"flows": table[["flow"]]}).items():
            (root / folder).mkdir(parents=True, exist_ok=True)
            part.to_csv(root / folder / f"{site}.csv")
    return root


def test_products_in_folders_are_told_apart(tmp_path):
    paths = [str(write_folders(tmp_path))]
    with pytest.raises(UserError, match=r"data\.product"):
        series.read(paths, ["flow", "rain"])
    ds = series.read(paths, ["flow", "rain", "temp_radar"], product=BOTH, units={"rain": "mm/day"})
    assert list(ds) == ["flow", "rain_gauge", "rain_radar", "temp_radar"]
    assert ds.rain_radar.units == "mm day-1"
    np.testing.assert_allclose(ds.to_dataarray(), rivers()[list(ds)].to_dataarray(), rtol=1e-6)
    np.testing.assert_allclose(series.read(paths, ["rain"], product="radar").rain, rivers().rain_radar, rtol=1e-6)
    with pytest.raises(UserError, match="names rader"):
        series.read(paths, ["rain"], product=["gauge", "rader"])


def test_a_record_that_each_products_file_repeats_keeps_its_name(tmp_path):
    for product in BOTH:
        rivers()[["flow", f"rain_{product}"]].rename({f"rain_{product}": "rain"}).to_netcdf(tmp_path / f"{product}.nc")
    assert set(series.read([str(tmp_path)], None, product=BOTH)) == {"flow", "rain_gauge", "rain_radar"}


def filled(dataset, **data):
    """The (site, time) values that a model is given, by name."""
    roles = {"forcings": list(rivers())[1:], "horizon": 0, "product": BOTH} | data
    _, datamodule = prepared(dataset, **roles)
    store = datamodule.store
    return dict(zip(store.index.roles.varying, store.values.T.reshape(-1, 2, len(DAYS)), strict=True))


def without(dataset, names, steps):
    dataset = dataset.copy(deep=True)
    for name in names:
        dataset[name][:, steps] = np.nan
    return dataset


def test_a_gap_is_filled_with_each_sites_own_bias_and_lag():
    truth, gap = rivers(), slice(300, 390)
    values = filled(without(truth, ["rain_radar", "temp_radar"], gap))
    # The other site counts for about a tenth.
    assert np.abs(values["temp_radar"] - truth.temp_radar).max() < 0.7
    errors = (values["rain_radar"] - truth.rain_radar)[:, gap]
    assert (errors.std("time") < 0.2 * truth.rain_radar.std("time")).all()
    dry = (truth.rain_gauge.rolling(time=2).sum() == 0).values[:, gap][:, 1:]
    assert (values["rain_radar"][:, gap][:, 1:][dry] == 0).all()


def test_filling_sees_no_later_step_and_learns_from_training_alone():
    gappy = without(rivers(), ["rain_gauge", "temp_gauge"], slice(200, 330))
    changed = filled(gappy + 1000 * (gappy.time > DAYS[320]))
    for name, values in filled(gappy).items():
        np.testing.assert_array_equal(values[:, :321], changed[name][:, :321])


def test_nothing_is_made_up_where_every_product_is_missing():
    values = filled(without(rivers(), list(rivers())[1:], slice(50, 60)))
    assert np.isnan(values["temp_radar"]).sum() == np.isnan(values["rain_gauge"]).sum() == 2 * 10


def test_what_is_known_ahead_is_not_filled_from_what_is_not():
    roles = {"inputs": ["rain_gauge"], "forcings": ["rain_radar"], "horizon": 3}
    values = filled(without(without(rivers(), ["rain_radar"], slice(50, 60)), ["rain_gauge"], slice(80, 90)), **roles)
    assert (np.isnan(values["rain_radar"]).sum(), np.isnan(values["rain_gauge"]).sum()) == (20, 0)


def test_a_model_goes_on_without_a_products_folder(here):
    line = "model=linear data=series data.product=[gauge,radar] data.targets=[flow] data.forcings=[rain,temp]"
    write_folders(here / "data")
    succeed(f"train {line} data.path=data data.history=8 data.horizon=0 rivals=[] report=false hydra.run.dir=run")
    shutil.rmtree("data/radar")
    assert "The product radar is missing, and is filled in" in succeed("evaluate checkpoint=run output=scored").err
    assert read_scores("scored")["test", "model", "flow", "median", 0, "nse"] > 0.9
    succeed("predict checkpoint=run data.path=data output=out.nc")
    assert read_forecast("out.nc").flow.notnull().all()
    shutil.rmtree("data/gauge")
    assert "data.path lacks every one of data.product" in refusal("predict checkpoint=run data.path=data output=no.nc")


def test_a_blend_with_a_hybrid_goes_on_without_a_product_and_gives_each_notice_once(here):
    statics = {"latitude": ("basin", [45.0, 46.0])}
    data = rivers().rename(site="basin").assign_coords(basin=["01022500", "01031500"])
    (here / "data").mkdir()
    for product, source in {"daymet": "gauge", "nldas": "radar"}.items():
        weather = xr.Dataset({"prcp": data[f"rain_{source}"], "tmean": data[f"temp_{source}"]} | statics)
        weather.to_netcdf(f"data/forcing_{product}.nc")
    data["flow"].rename("discharge").to_netcdf("data/discharge.nc")
    line = "model=auto model.networks=[lstm,hybrid] physics=hbv data=camels data.path=data data.sites=benchmark"
    line += " data.product=[daymet,nldas] data.forcings=[prcp,tmean] data.statics=[] data.history=16 data.warmup=8"
    trained = succeed(f"train {line} model.width=8 trainer.max_steps=1 rivals=[] report=false hydra.run.dir=run")
    for outcome in (trained, succeed("evaluate checkpoint=run")):
        assert outcome.err.count("The files have 2 of the benchmark's 531 basins") == 1
    whole = hybridcast.load("run").predict("data")["discharge"]
    (here / "data" / "forcing_nldas.nc").unlink()
    assert "The product nldas is missing" in succeed("predict checkpoint=run data.path=data output=out.nc").err
    assert xr.corr(read_forecast("out.nc")["discharge"].isel(site=0), whole.isel(site=0)) > 0.99


def test_folds_are_pooled_with_their_gaps_filled(here):
    saved(without(rivers(), ["rain_gauge", "temp_gauge"], slice(100, 160)), "data.nc")
    roles = "data.targets=[flow] data.forcings=[rain_gauge,rain_radar,temp_gauge] data.history=8 data.horizon=0"
    folds = "data.split.by=time data.split.folds=2 data.split.fold=all rivals=[] report=false"
    succeed(
        f"train model=linear data=series data.path=data.nc data.product=[gauge,radar] {roles} {folds} hydra.run.dir=run"
    )
    gap = {"time": DAYS[101:160]}
    pooled, alone = read_forecast(next(here.glob("run/*.nc"))), hybridcast.load(min(here.glob("run/**/model.ckpt")))
    np.testing.assert_allclose(pooled.flow.sel(gap), alone.predict("data.nc").flow.sel(gap), atol=1e-4)
