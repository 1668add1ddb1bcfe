"""A forecast file scores as the model that wrote it did, in any layout and calendar."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scores.probability import crps_for_ensemble

import hybridcast
from hybridcast.api.forecaster import Forecaster
from hybridcast.inference.output import write_forecast
from tests import synthetic
from tests.running import prepared, read_scores, saved, stirred, succeed

LEAP_DAY = "2004-02-20"  # The scored records run across the end of this February.
MODELS = {
    "maps": (synthetic.maps, {}, {}),
    "map members": (synthetic.maps, {"members": 3}, {}),
    "sites": (synthetic.sites, {}, {}),
    "site members": (synthetic.sites, {"members": 4}, {}),
    "site quantiles": (synthetic.sites, {}, {"settings": {"loss": {"kind": "quantile", "quantiles": [0.1, 0.5, 0.8]}}}),
    "simulation": (synthetic.sites, {}, {"horizon": 0, "forcings": ["rain"]}),
}


@cache
def forecast_of(kind, calendar="standard", freq="1D"):
    """Return a model with random weights, a short record, and all of the model's forecasts of it."""
    simulate, model, keys = MODELS[kind]
    task, _ = prepared(simulate(80, freq, "1990-01-01", calendar), model, **keys)
    data = simulate(22, freq, LEAP_DAY, calendar, seed=1)
    forecaster = Forecaster(stirred(task))
    return forecaster, data, forecaster.predict(data, starts="all")


def by_valid_time(forecast):
    leads = [forecast.isel(lead_time=lead) for lead in range(forecast.sizes["lead_time"])]
    leads = [each.swap_dims(init_time="valid_time").drop_vars("init_time") for each in leads]
    return xr.concat(leads, "lead_time", join="outer").drop_encoding()


def as_weatherbench(forecast):
    forecast = forecast.drop_vars("valid_time").drop_encoding()
    forecast["init_time"].attrs = {}
    return forecast.rename(init_time="time", lead_time="prediction_timedelta")


def shuffled(forecast, random):
    """Put the dimensions, and the labels of those that are not of space or of the start, in any order."""
    free = {"lead_time", "prediction_timedelta", "site", "member", "quantile"}
    forecast = forecast.isel({dim: random.permutation(size) for dim, size in forecast.sizes.items() if dim in free})
    return forecast.transpose(*random.permutation(list(forecast.dims)).tolist()).drop_encoding()


def assert_scored_alike(scores):
    model, same = (scores.sel(forecast=name, drop=True) for name in ("model", "same"))
    assert (model["rmse"] > 0).all()
    xr.testing.assert_allclose(same, model, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "calendar", "freq", "layout", "suffix"),
    [
        ("maps", "standard", "1D", by_valid_time, ".nc"),
        ("maps", "360_day", "1D", by_valid_time, ".zarr"),
        ("map members", "noleap", "1D", as_weatherbench, ".zarr"),
        ("map members", "noleap", "1D", by_valid_time, ".nc"),
        ("sites", "standard", "1D", by_valid_time, ".csv"),
        ("sites", "standard", "MS", by_valid_time, ".nc"),
        ("sites", "standard", "MS", None, ".csv"),
        ("site members", "noleap", "1D", None, ".csv"),
        ("site members", "noleap", "1D", by_valid_time, ".zarr"),
        ("site quantiles", "360_day", "1D", None, ".csv"),
        ("site quantiles", "360_day", "1D", as_weatherbench, ".nc"),
        ("simulation", "360_day", "1D", None, ".csv"),
    ],
)
def test_a_forecast_file_scores_as_its_model(kind, calendar, freq, layout, suffix, tmp_path):
    model, data, forecast = forecast_of(kind, calendar, freq)
    path = tmp_path / f"forecast{suffix}"
    forecast = shuffled(layout(forecast) if layout else forecast, np.random.default_rng(len(kind)))
    if layout and suffix == ".csv":
        forecast.to_dataframe().to_csv(path)
    else:
        write_forecast(forecast, path)
    scores = model.evaluate(data, baselines={"same": path})
    assert_scored_alike(scores)
    alone = model.evaluate(data)
    xr.testing.assert_allclose(scores["rmse"].sel(forecast="model"), alone["rmse"].sel(forecast="model"))


def test_files_of_one_member_each_make_one_ensemble(tmp_path):
    model, data, forecast = forecast_of("site members", "noleap")
    for member in forecast["member"].values:
        saved(forecast.sel(member=member), tmp_path / f"{member}.nc")
    assert_scored_alike(model.evaluate(data, baselines={"same": tmp_path}))


def perfect(data):
    """Return the truth as a forecast on (valid_time, lead_time)."""
    return data.rename(time="valid_time").expand_dims(lead_time=pd.to_timedelta([1, 2, 3], "D"))


def by_start(data):
    """Return the truth as a forecast on (init_time, lead_time)."""
    leads = [data.shift(time=-lead).expand_dims(lead_time=pd.to_timedelta([lead], "D")) for lead in (1, 2, 3)]
    return xr.concat(leads, "lead_time").rename(time="init_time")


@pytest.mark.parametrize(("kind", "name"), [("maps", "t2m"), ("sites", "flow")])
@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize("layout", [perfect, by_start])
def test_the_truth_has_no_error(kind, name, calendar, layout, tmp_path):
    model, data, _ = forecast_of(kind)
    truth = data.drop_vars("rate", errors="ignore").convert_calendar(calendar)
    scores = model.evaluate(data, baselines={"truth": saved(layout(truth), tmp_path / "truth.nc")})
    assert (scores["rmse"].sel(forecast="truth", variable=name) == 0).all()


def test_months_are_matched_whatever_day_stamps_them(tmp_path):
    model, data, forecast = forecast_of("sites", freq="MS")
    forecast = forecast.drop_vars("valid_time").assign_coords(init_time=forecast["init_time"] + pd.Timedelta("14D"))
    assert_scored_alike(model.evaluate(data, baselines={"same": saved(forecast, tmp_path / "middle.nc")}))


def test_an_outside_ensemble_gets_the_fair_crps_of_its_members(tmp_path):
    model, data, _ = forecast_of("sites")
    truth = perfect(data[["flow"]])
    members = truth.expand_dims(number=7)
    members = members + np.random.default_rng(0).normal(0.5, 1, members["flow"].shape).astype("f4")
    scores = model.evaluate(data, baselines={"rival": saved(members, tmp_path / "members.nc")}).sel(site="", lead=1)
    scored = {"lead_time": 0, "valid_time": slice(8, -2)}
    expected = crps_for_ensemble(members["flow"][scored], truth["flow"][scored], "number", method="fair")
    assert "crps" in scores
    assert scores["crps"].sel(forecast="rival").item() == pytest.approx(float(expected), rel=1e-5)
    assert scores["crps"].sel(forecast="model").item() == scores["mae"].sel(forecast="model").item()


def around(truth, offsets):
    return truth + xr.DataArray(list(offsets.values()), {"quantile": list(offsets)})


def test_quantiles_without_a_median_interpolate_it(tmp_path):
    model, data, _ = forecast_of("sites")
    path = saved(around(perfect(data[["flow"]]), {0.25: -1, 0.75: 3}), tmp_path / "quantiles.nc")
    scores = model.evaluate(data, baselines={"rival": path}).sel(forecast="rival", site="", lead=0, variable="flow")
    # Twice the pinball losses are 0.5 and 1.5, and each has the weight 0.375.
    expected = {"bias": 1, "crps": 0.75, "coverage": 1, "nominal_coverage": 0.5}
    assert {name: scores[name].item() for name in expected} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("levels", [(0.1, 0.4), (5, 50, 95)])
def test_quantiles_that_give_no_median_are_refused(levels, tmp_path):
    model, data, _ = forecast_of("sites")
    path = saved(around(perfect(data[["flow"]]), dict.fromkeys(levels, 0)), tmp_path / "quantiles.nc")
    with pytest.raises(hybridcast.UserError, match=r"baselines.rival has the quantiles"):
        model.evaluate(data, baselines={"rival": path})


def test_the_report_and_the_terminal_set_a_plain_model_beside_an_ensemble(map_run, here):
    forecast = hybridcast.load(map_run).predict(map_run.parent / "data.nc", starts="all")
    saved(xr.concat([forecast * 0.999, forecast * 1.001], "number"), "members.nc")
    outcome = succeed(f"evaluate checkpoint={map_run} baselines.rival=members.nc output=scored report=true")
    assert "Overall CRPS" in outcome.out
    assert "could not be made" not in outcome.err
    crps = read_scores("scored")["test", :, "t2m", "", 0, "crps"]
    assert crps["rival"] < crps["model"]
