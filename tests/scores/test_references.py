import numpy as np
import pytest
import xarray as xr

import hybridcast
from tests.running import read_scores, refusal, saved, succeed


def as_weatherbench(data):
    """Long names, longitude first and from −180, latitude ascending, and more rows than the model has."""
    data = data.rename(msl="mean_sea_level_pressure", t2m="2m_temperature")
    data = data.assign_coords(longitude=(data["longitude"] + 180) % 360 - 180).sortby("longitude")
    return data.reindex(latitude=np.arange(-72.0, 73, 18), fill_value=0).transpose(..., "longitude", "latitude")


@pytest.mark.parametrize(
    ("run", "name"), [("map_run", "f.zarr"), ("forecast_run", "f.csv"), ("simulation_run", "f.nc")]
)
def test_a_models_own_forecast_file_scores_as_the_model_does(run, name, request, here):
    run = request.getfixturevalue(run)
    succeed(f"predict checkpoint={run} starts=all output={name}")
    succeed(f"evaluate checkpoint={run} baselines.same={name} output=scored")
    rmse = read_scores("scored")["test"].xs("rmse", level="metric")
    np.testing.assert_allclose(rmse["same"], rmse["model"], rtol=1e-5)
    np.testing.assert_allclose(rmse["model"], read_scores(run)["test", "model"].xs("rmse", level="metric"), rtol=1e-6)


def test_everything_is_scored_on_the_starts_and_leads_of_weatherbenchs_forecasts(map_run, here):
    data = xr.load_dataset(map_run.parent / "data.nc")
    leads = np.array([0, 12, 24], "timedelta64[h]").astype("timedelta64[ns]")
    members = xr.concat([data - 1, data + 1], "number").isel(time=slice(None, None, 2))
    as_weatherbench(members.expand_dims(prediction_timedelta=leads)).to_zarr("hres.zarr", zarr_format=2)
    outcome = succeed(f"evaluate checkpoint={map_run} baselines.hres=hres.zarr output=scored report=true")
    assert "hres has 8 of the 16 windows" in outcome.err
    assert "lack 66.7% of the values" in outcome.err
    assert "could not be made" not in outcome.err
    rmse = read_scores("scored")["test"].xs("rmse", level="metric")
    np.testing.assert_allclose(rmse["hres"], rmse["persistence"], rtol=1e-5)
    assert set(rmse["model"].index.get_level_values("lead")) == {0, 2}


def test_an_outside_climatology_is_the_baseline_and_the_reference_of_the_acc(map_run, here):
    data, model = xr.load_dataset(map_run.parent / "data.nc"), hybridcast.load(map_run)
    table = data.drop_vars("time").coarsen(time=4).construct(time=("dayofyear", "hour"), keep_attrs=True) + 2
    table = table.assign_coords(dayofyear=np.arange(1, 31), hour=[0, 6, 12, 18]).transpose("hour", ...)
    scores = model.evaluate(climatology=saved(as_weatherbench(table), "usual.nc")).sel(variable="t2m", lead=1)
    assert scores["bias"].sel(forecast="climatology") == pytest.approx(2, rel=1e-4)
    own = scores.sel(forecast="model")  # The truth's anomaly is −2 everywhere, and the forecast's its error less 2.
    assert own["acc"] == pytest.approx(float((2 - own["bias"]) / (own["rmse"] ** 2 - 4 * own["bias"] + 4) ** 0.5), 1e-3)


def test_sites_take_a_monthly_climatology(simulation_run, here):
    data = xr.load_dataset(simulation_run.parent / "data.nc")
    usual = data[["flow"]].groupby("time.month").mean().isel(site=slice(None, None, -1))
    scores = hybridcast.load(simulation_run).evaluate(data, climatology=saved(usual, "usual.nc"))
    errors = (data["flow"].groupby("time.month") - usual["flow"]).sel(site="007")[8:]
    assert scores["mae"].sel(forecast="climatology", site="007").item() == pytest.approx(
        float(abs(errors).mean()), 1e-5
    )


def test_a_file_in_other_units_is_converted_and_says_so_once(map_run, here):
    forecast = hybridcast.load(map_run).predict(map_run.parent / "data.nc", starts="all")
    hectopascals = (forecast["msl"] / 100).assign_attrs(units="hPa")
    saved(forecast.assign(msl=hectopascals, t2m=(forecast["t2m"] - 273.15).assign_attrs(units="deg C")), "other.nc")
    outcome = succeed(f"evaluate checkpoint={map_run} baselines.other=other.nc output=scored")
    assert outcome.err.count("msl is converted from hPa to Pa") == 1
    rmse = read_scores("scored")["test"].xs("rmse", level="metric")
    np.testing.assert_allclose(rmse["other"], rmse["model"], rtol=1e-4)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda file: file.drop_vars("t2m"), "lacks t2m"),
        (lambda file: file.assign(msl=file["msl"].assign_attrs(units="K")), "msl in K"),
        (lambda file: file.isel(longitude=slice(4)), "doesn't cover 20 of the cells"),
        (lambda file: file.isel(init_time=slice(5)), "shares no forecast"),
        (lambda file: file.assign_coords(lead_time=file["lead_time"] * 10), "none of the model's leads"),
        (lambda file: file.isel(lead_time=0, drop=True), "must have a start"),
    ],
)
def test_a_file_that_does_not_fit_is_named(map_run, here, change, expected):
    saved(change(hybridcast.load(map_run).predict(map_run.parent / "data.nc", starts="all")), "other.nc")
    message = refusal(f"evaluate checkpoint={map_run} baselines.other=other.nc")
    assert "baselines.other" in message
    assert expected in message
