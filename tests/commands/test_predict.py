import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests import running, synthetic
from tests.conventions import cf_complaints
from tests.running import read_scores, refusal, saved, succeed


def predict(run, line="", path=None, output="out.nc"):
    succeed(f"predict {line}", f"checkpoint={run}", f"data.path={path or run.parent / 'data.nc'}", f"output={output}")
    return pd.read_csv(output, dtype={"site": str}) if output.endswith(".csv") else xr.load_dataset(output)


def test_a_checkpoint_and_one_file_give_a_cf_forecast_with_the_rmse_of_scores_csv(map_run, here, monkeypatch):
    monkeypatch.setenv("HYBRIDCAST_CACHE", str(here / ".cache"))
    shutil.copy(map_run / "model.ckpt", here)
    truth = xr.load_dataset(saved(synthetic.maps(), here / "one.nc"))
    # The test split is the last 18 of the 120 steps.
    first, last = (str(time)[:16] for time in truth.time.values[[101, 116]])
    succeed(f"predict checkpoint=model.ckpt data.path=one.nc output=out.nc starts=[{first},{last}]")
    assert not cf_complaints("out.nc")
    forecast, scores = xr.load_dataset("out.nc"), read_scores(map_run)
    area = xr.DataArray(-np.diff(np.sin(np.deg2rad([90, 54, 18, -18, -54, -90]))), dims="latitude")
    for name in ("msl", "t2m"):
        assert forecast[name].dims == ("init_time", "lead_time", "latitude", "longitude")
        assert truth[name].attrs.items() <= forecast[name].attrs.items()
        error = forecast[name].astype(float) - truth[name].sel(time=forecast.valid_time)
        rmse = np.sqrt((error**2).weighted(area).mean(["init_time", "latitude", "longitude"]))
        listed = [scores["test", "model", name, "", lead, "rmse"] for lead in (1, 2, 3)]
        np.testing.assert_allclose(rmse, listed, rtol=1e-5)
    assert forecast.attrs["simulated"] == "true"


def test_the_default_start_is_the_last_time_and_a_map_rolls_out_to_any_horizon(map_run, here):
    end = synthetic.maps().time.values[-1]
    usual, long = predict(map_run), predict(map_run, "horizon=200")
    assert list(usual.init_time.values) == [end]
    np.testing.assert_array_equal(long.lead_time, pd.to_timedelta(6 * np.arange(1, 201), "h"))
    np.testing.assert_array_equal(long.valid_time[0], end + long.lead_time.values)
    xr.testing.assert_equal(long.isel(lead_time=slice(3)), usual)
    assert abs(long.t2m - 280).max() < 10 * 7, "a long rollout stays within ten deviations"


@pytest.mark.parametrize("run", ["map_run", "forecast_run", "simulation_run"])
def test_netcdf_and_zarr_hold_the_same_and_can_be_written_again(run, request, here):
    run = request.getfixturevalue(run)
    as_netcdf = predict(run, "starts=all")
    assert not cf_complaints("out.nc")
    predict(run, "starts=2001-01-25", output="out.zarr")
    xr.testing.assert_equal(predict(run, "starts=all", output="out.zarr"), as_netcdf)


def test_a_forecast_does_not_inherit_the_inputs_packing(map_run, here):
    packing = {"dtype": "int16", "scale_factor": 0.5, "add_offset": 280.0, "_FillValue": -32767}
    synthetic.maps(2).to_netcdf("packed.nc", encoding={"t2m": packing})
    forecast = predict(map_run, path="packed.nc").t2m
    assert forecast.encoding["dtype"] == np.float32
    assert "scale_factor" not in forecast.encoding
    assert (forecast % 0.5).any()


def test_all_starts_are_those_with_a_whole_history(map_run, here):
    forecast = predict(map_run, "starts=all")
    np.testing.assert_array_equal(forecast.init_time, synthetic.maps().time[1:])
    day = predict(map_run, "starts=2001-01-09")
    xr.testing.assert_allclose(day, forecast.sel(init_time="2001-01-09"))
    assert day.sizes["init_time"] == 4


def test_a_forecast_of_sites_as_a_table(forecast_run, here):
    line = "starts=[2001-03-01,2001-03-02] horizon=2"
    table, forecast = predict(forecast_run, line, output="out.csv"), predict(forecast_run, line)
    assert forecast.flow.dims == ("init_time", "lead_time", "site")
    assert list(table) == ["site", "init_time", "lead_time", "valid_time", "flow"]
    assert list(table.site) == list(np.repeat(synthetic.SITES, 4))
    assert list(table.valid_time[:4]) == ["2001-03-02", "2001-03-03", "2001-03-03", "2001-03-04"]
    np.testing.assert_array_equal(pd.to_timedelta(table.lead_time[:2]), forecast.lead_time)
    np.testing.assert_allclose(table.flow, forecast.flow.transpose("site", ...).values.ravel(), rtol=1e-6)


def test_a_new_site_needs_no_observations(simulation_run, here):
    data = synthetic.sites().sel(site=["birch"]).assign_coords(site=["oak"])
    observed = predict(simulation_run, path=saved(data, "oak.nc")).sel(site="oak")
    data.isel(site=0, drop=True)[["rain", "rate"]].to_dataframe().to_csv("00042.csv")
    new = predict(simulation_run, path="00042.csv", output="out.csv")
    assert list(new) == ["site", "time", "flow"]
    assert set(new.site) == {"00042"}
    assert new.time[0] == "2001-01-09", "the warm-up has no values"
    np.testing.assert_allclose(new.flow, observed.flow, atol=1e-4)


def test_a_new_site_with_its_own_statics_is_told_how_to_drop_trainings_table(here):
    data = synthetic.sites(60)
    data.rate.to_dataframe().to_csv("statics.csv")
    line = f"model=lstm {running.SIMULATION} data.attributes=statics.csv"
    running.train("run", saved(data.drop_vars("rate"), "data.nc"), line, steps=0)
    command = f"predict checkpoint=run output=out.nc data.path={saved(synthetic.sites(30, ids=['elm']), 'new.nc')}"
    assert "data.attributes=FILE, or null" in refusal(command)
    succeed(f"{command} data.attributes=null")


def test_future_forcings_are_rows_after_the_last_observation(forecast_run, here):
    data = synthetic.sites()
    expected = predict(forecast_run, "starts=2001-07-16")
    data["flow"][:, -3:] = np.nan
    xr.testing.assert_allclose(predict(forecast_run, path=saved(data, here / "ahead.nc")), expected)


@pytest.mark.parametrize(
    ("observed", "dates"), [(200, "2001-07-20 to 2001-07-22"), (198, "2001-07-20."), (199, "2001-07-20 to 2001-07-21")]
)
def test_missing_future_forcings_are_named_with_their_dates(forecast_run, here, observed, dates):
    data = synthetic.sites()
    data["flow"][:, observed:] = np.nan
    message = refusal(f"predict output=out.nc data.path={saved(data, 'in.nc')}", f"checkpoint={forecast_run}")
    assert f"rain for {dates}" in message
    assert not (here / "out.nc").exists()


@pytest.mark.parametrize(
    ("run", "line", "expected"),
    [
        ("map_run", "", "output is needed"),
        ("map_run", "output=out.csv", "must end in .nc or .zarr"),
        ("map_run", "output=out.nc horizon=0", "horizon=0"),
        ("map_run", "output=out.nc horizon=1000000000000000", "horizon=1000000000000000 needs"),
        ("map_run", "output=out.nc starts=[]", "last, all"),
        ("map_run", "output=out.nc data=era5", "data"),
        ("map_run", "output=out.nc horizn=2", "Did you mean horizon?"),
        ("map_run", "output=out.nc data.horizon=9", "horizon="),
        ("map_run", "output=out.nc data.regoin=1", "Did you mean region?"),
        ("map_run", "output=out.nc starts=[1990,1991]", "2001-01-01T00:00 to 2001-01-30T18:00"),
        ("map_run", "output=out.nc starts=[2001-01-09,2001-01-02]", "ends before it starts"),
        ("map_run", "output=out.nc starts=[2001,2002,2003]", "[first,last]"),
        ("map_run", "output=out.nc starts=latest", "last, all"),
        ("map_run", "output=out.nc starts=2001-01-01T00:00", "2 steps of 6 h"),
        ("map_run", "output=out.nc data.path=nowhere", "nowhere"),
        ("forecast_run", "output=out.nc horizon=4", "1 to 3"),
        ("forecast_run", "output=out.nc data.sites=[brich]", "birch"),
        ("simulation_run", "output=out.nc horizon=2", "Leave horizon out"),
    ],
)
def test_mistakes(run, line, expected, request, here):
    assert expected in refusal(f"predict {line}", f"checkpoint={request.getfixturevalue(run)}")
    assert not list(here.iterdir())


def test_data_of_the_other_kind_is_refused(map_run, forecast_run, here):
    for run, other, expected in [(map_run, forecast_run, "data.nc"), (forecast_run, map_run, "which the maps lack")]:
        assert expected in refusal("predict output=out.nc", f"checkpoint={run}", f"data.path={other.parent}/data.nc")


@pytest.mark.parametrize(
    ("path", "output"),
    [
        ("in/data.nc", "in/data.nc"),
        ("in/data.nc", "in/../in/data.nc"),
        ("in/data.nc", "link/data.nc"),
        ("in", "in/data.nc"),
        ("in/*.nc", "in/data.nc"),
        ("[store.zarr,in/data.nc]", "in/data.nc"),
        ("store.zarr", "store.zarr"),
        ("store.zarr", "store.zarr/out.nc"),
    ],
)
def test_no_input_is_overwritten(map_run, here, path, output):
    (here / "in").mkdir()
    (here / "link").symlink_to("in")
    saved(synthetic.maps(4), here / "in" / "data.nc")
    synthetic.maps(4).to_zarr("store.zarr", zarr_format=2)
    before = running.contents(here)
    assert "overwrite" in refusal(f"predict data.path={path} output={output}", f"checkpoint={map_run}")
    assert running.contents(here) == before


@pytest.mark.parametrize(("run", "output"), [("map_run", ".nc"), ("map_run", ".zarr"), ("simulation_run", ".nc")])
def test_a_forecast_beside_the_data_never_passes_for_data(run, output, request, here):
    run = request.getfixturevalue(run)
    shutil.copy(run.parent / "data.nc", here)
    first = predict(run, path=".", output=f"first{output}")
    xr.testing.assert_equal(predict(run, path=".", output=f"second{output}"), first)
    xr.testing.assert_equal(predict(run, path=".", output=f"first{output}"), first)
    assert "overwrite" in refusal(f"predict data.path=first{output} output=first{output}", f"checkpoint={run}")


def test_a_table_cannot_be_told_from_data_so_writing_it_among_them_gets_a_notice(simulation_run, here):
    shutil.copy(simulation_run.parent / "data.nc", here)
    assert "read as data" in succeed("predict data.path=. output=out.csv", f"checkpoint={simulation_run}").err
