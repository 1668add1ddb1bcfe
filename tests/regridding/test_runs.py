"""Predicting and scoring from other grids, and outside forecasts on them."""

import numpy as np
import pytest
import xarray as xr

import hybridcast
from tests.conventions import cf_complaints
from tests.regridding import fields
from tests.running import MAPS, prepared, read_scores, refusal, saved, succeed, train

AROUND = {"south": 37.2, "north": 49.2, "west": -7.1, "east": 8}


def perfect_forecasts(size):
    maps = fields.weather(size, **AROUND)[["t2m", "sp"]]
    leads = xr.DataArray(np.array([6, 12], "timedelta64[h]").astype("timedelta64[ns]"), dims="lead_time")
    starts = xr.DataArray(fields.TIMES[:-2], dims="init_time")
    return maps.sel(time=starts + leads).drop_vars("time").assign_coords(init_time=starts, lead_time=leads)


def test_a_model_forecasts_on_its_own_grid_from_any_that_covers_it(regional_run, here):
    model = hybridcast.load(regional_run)
    expected = model.predict(fields.weather())
    assert "regridded" not in expected.attrs
    other = fields.weather(0.4, **AROUND).rename(latitude="lat", longitude="lon").sortby("lat")
    told = succeed(f"predict checkpoint={regional_run} data.path={saved(other, 'other.nc')} output=out.nc").err
    assert "to 8 × 10 cells" in told
    assert not cf_complaints("out.nc")
    xr.testing.assert_allclose(forecast := model.predict(other), expected, rtol=1e-6)
    assert "t2m, sp, orog bilinearly" in forecast.attrs["regridded"]
    xr.testing.assert_equal(model.predict(fields.weather(south=30, east=9)), expected)


def test_far_coarser_maps_are_taken_only_if_a_method_is_stated(regional_run, here):
    line = (
        f"predict checkpoint={regional_run} data.path={saved(fields.weather(4, **AROUND), 'coarse.nc')} output=out.nc"
    )
    assert "4 times as wide" in refusal(line)
    assert "no detail is gained" in succeed(line, "data.regrid=bilinear").err


def test_scores_from_another_grid_are_the_same_and_a_region_may_be_chosen(regional_run):
    model = hybridcast.load(regional_run)
    for options in ({}, {"region": {"latitude": [42, 44]}}):
        ours, expected = (
            model.evaluate(each, options=options) for each in (fields.weather(0.4, **AROUND), fields.weather())
        )
        xr.testing.assert_allclose(ours["rmse"], expected["rmse"], rtol=1e-3)


def test_an_outside_baseline_is_regridded_with_one_notice(regional_run, here):
    files = f"data.path={saved(fields.weather(), 'data.nc')} baselines.other={saved(perfect_forecasts(2), 'other.nc')}"
    told = succeed(f"evaluate checkpoint={regional_run} {files} output=.")
    assert told.err.count("baselines.other: Regridded from 7 × 9 cells") == 1
    assert read_scores(here)["all", "other", "t2m", "", 0, "rmse"] < 1e-4


def test_an_archive_may_change_its_grid(here):
    saved(perfect_forecasts(2).isel(init_time=slice(20)), "old.nc")
    saved(perfect_forecasts(0.4).isel(init_time=slice(20, None)), "new.nc")
    keys = {"targets": ["sp"], "forcings": ["t2m"], "horizon": 2, "region": {"latitude": [41, 44]}}
    data = fields.weather()
    store = prepared(data, forecasts=["old.nc", "new.nc"], legacy_reading=False, **keys)[1].store
    expected = data["t2m"].sel(latitude=[41, 42, 43, 44])[2:]
    np.testing.assert_allclose(store.forecasts.values[0, :, -1, 1], expected, atol=1e-4)


def test_a_coarser_training_grid_takes_one_key_and_land_stays_missing(here):
    sea = fields.weather()[["t2m"]].where(lambda maps: (maps["latitude"] < 46) | (maps["longitude"] > -1))
    assert "to 4 × 5 cells" in train("run", saved(sea, "sea.nc"), f"{MAPS} data.grid=2", steps=1).err
    model = hybridcast.load("run")
    forecast = model.predict(sea)["t2m"]
    assert forecast["latitude"].to_numpy().tolist() == [46.5, 44.5, 42.5, 40.5]
    everywhere = model.predict(fields.weather(0.4, **AROUND))["t2m"]
    assert forecast[0, 0].isnull().sum() == 2
    np.testing.assert_array_equal(everywhere.isnull(), forecast.isnull())
    assert "data.grid can't change" in refusal("evaluate checkpoint=run data.grid=3")
    with pytest.raises(hybridcast.UserError, match="doesn't cover"):
        model.predict(sea.isel(longitude=slice(5)))
