"""scores.csv against the `scores` package, and against values that are known in closed form."""

import numpy as np
import pytest
import scores
import torch
import xarray as xr

import hybridcast
from hybridcast.evaluation.table import validation_score
from hybridcast.evaluation.windows import WindowEvaluation
from hybridcast.inference import assembly
from tests import running, synthetic
from tests.running import indexed, prepared, read_scores


def scored(data, **keys):
    """The test scores of an untrained model."""
    task, datamodule = prepared(data, **keys)
    return indexed(WindowEvaluation.of_split(task, datamodule, "test").score())["test"]


def oracle(forecast, truth):
    """The metrics of all values together."""
    forecast, truth = (each.astype(float) for each in xr.broadcast(forecast, truth))
    forecast = forecast.where(truth.notnull())
    parts = scores.continuous.kge(forecast, truth, include_components=True)
    return {
        "rmse": scores.continuous.rmse(forecast, truth),
        "mae": scores.continuous.mae(forecast, truth),
        "bias": scores.continuous.additive_bias(forecast, truth),
        "r": scores.continuous.correlation.pearsonr(forecast, truth),
        "nse": scores.continuous.nse(forecast, truth),
        "kge": parts["kge"],
        "kge_alpha": parts["alpha"],
        "kge_beta": parts["beta"],
    }


def test_site_metrics_agree_with_the_scores_package(forecast_run, here):
    data = synthetic.sites(60, seed=3)
    data["flow"] = data.flow.where(np.random.default_rng(0).random(data.flow.shape) > 0.1)
    running.succeed(f"evaluate data.path={running.saved(data, 'new.nc')} output=.", f"checkpoint={forecast_run}")
    listed = read_scores(here)["all", "model", "flow"]
    forecast = hybridcast.load(forecast_run).predict(data, starts="all").flow
    truth = data.flow.sel(time=forecast.valid_time).drop_vars("time")
    second = {"lead_time": forecast.lead_time[1]}
    for site, lead, part in [("", 0, {}), ("", 2, second), ("007", 0, {"site": "007"})]:
        for metric, value in oracle(forecast.sel(part), truth.sel(part)).items():
            assert listed[site, lead, metric] == pytest.approx(float(value), rel=1e-5), metric
    by_site = scores.continuous.nse(forecast.sel(second), truth.sel(second), preserve_dims="site")
    assert listed["median", 2, "nse"] == pytest.approx(float(by_site.median()), rel=1e-5)
    variance = synthetic.sites().flow[:, :140].var()
    assert listed["", 0, "nmse"] == pytest.approx(listed["", 0, "rmse"] ** 2 / float(variance), rel=1e-5)


def test_map_metrics_agree_with_the_scores_package(map_run):
    data, model = synthetic.maps(), hybridcast.load(map_run)
    forecast = model.predict(data, starts=data.time.values[[101, 116]]).t2m.astype(float)
    truth = data.t2m.sel(time=forecast.valid_time).drop_vars("time")
    weights = scores.functions.create_latitude_weights(data.latitude)
    listed = read_scores(map_run)["test", "model", "t2m", "", 0]
    for metric, function in [("rmse", "rmse"), ("mae", "mae"), ("bias", "additive_bias")]:
        expected = getattr(scores.continuous, function)(forecast, truth, weights=weights)
        assert listed[metric] == pytest.approx(float(expected), rel=1e-5)


def test_acc_correlates_departures_from_the_climatology():
    """Training sees only a fixed daily cycle, so that is the climatology."""
    data = synthetic.maps(80)[["t2m"]]
    cycle = 280 + 5 * np.cos(2 * np.pi * data.time.dt.hour / 24) + data.latitude / 10
    anomaly = (data.t2m - 280).where(data.time >= data.time[56], 0.0)
    listed = scored(data.assign(t2m=anomaly + cycle), horizon=1)
    f, o = ((anomaly + cycle).shift(time=1) - cycle)[-12:], anomaly[-12:]
    weights = np.cos(np.deg2rad(data.latitude))
    expected = (weights * f * o).sum() / np.sqrt((weights * f * f).sum() * (weights * o * o).sum())
    assert listed["persistence", "t2m", "", 1, "acc"] == pytest.approx(float(expected), abs=1e-5)


@pytest.mark.parametrize("batch", [1, 2])
def test_errors_of_1_and_3_give_an_rmse_of_root_5_in_any_batches(batch, monkeypatch):
    monkeypatch.setattr(assembly, "MAX_SAMPLES", batch)
    data = synthetic.maps(12, "1D")[["t2m"]]
    data["t2m"][-3:] = np.reshape([280, 281, 284], (3, 1, 1))
    listed = scored(data, horizon=1, split={"test": ["2001-01-11", "2001-01-12"]})
    assert listed["persistence", "t2m", "", 1, "rmse"] == pytest.approx(5**0.5)


@pytest.mark.parametrize(
    "cut",
    [
        lambda data: data,
        lambda data: data.isel(latitude=slice(2), longitude=slice(3)),
        lambda data: data.where((data.latitude > 0) | (data.longitude < 100)),
    ],
    ids=["global", "regional", "masked"],
)
def test_a_uniform_error_of_2_gives_an_rmse_of_2(cut):
    data = synthetic.maps(30)[["t2m"]]
    data["t2m"][:] = data.t2m.values[0].round() + 2 * np.arange(30)[:, None, None]
    listed = scored(cut(data))["persistence", "t2m", "", 1]
    assert [listed["rmse"], listed["mae"], listed["bias"]] == pytest.approx([2, 2, -2])


def test_persistence_repeats_the_last_observation_and_seasonal_the_last_day():
    data = synthetic.sites(400, "1h", ids=["elm"])
    data["flow"][:] = np.arange(400)
    listed = scored(data, horizon=26)
    for lead, back in [(1, 24), (24, 24), (25, 48)]:
        assert listed["persistence", "flow", "elm", lead, "bias"] == -lead
        assert listed["seasonal", "flow", "elm", lead, "bias"] == -back
    data["flow"][:, 1::2] = np.nan
    assert scored(data)["persistence", "flow", "elm", 1, "bias"] == -2


def test_a_simulation_has_no_leads_and_no_last_value_to_repeat(simulation_run):
    listed = read_scores(simulation_run)
    assert set(listed.index.unique("lead")) == {0}
    for split in ("val", "test"):
        assert set(listed[split].index.unique("forecast")) & running.RELEASED_FORECASTS == {"model", "climatology"}
    lines = (simulation_run / "scores.csv").read_text().splitlines()
    assert lines[0] == "split,forecast,variable,site,lead,metric,value"
    assert any(line.startswith("test,model,flow,01013500,,nse,") for line in lines)


def test_a_site_that_never_varies_has_no_nse_and_spoils_no_median():
    data = synthetic.sites()
    data["flow"][0] = 0.1
    nse = scored(data)["persistence", "flow", :, 1, "nse"]
    assert "007" not in nse
    assert nse["median"] == pytest.approx(np.median([nse[site] for site in synthetic.SITES[1:]]))


def test_a_site_called_median_is_refused_before_training():
    with pytest.raises(hybridcast.UserError, match="median"):
        prepared(synthetic.sites(ids=["elm", "median"]))


def test_the_validation_score_is_the_rmse_as_a_share_of_the_climatologys():
    task, datamodule = prepared(synthetic.maps())
    table = WindowEvaluation.of_split(task, datamodule, "val").score()
    rmse = indexed(table)["val", :, :, "", 0, "rmse"]
    assert validation_score(table) == pytest.approx((rmse["model"] / rmse["climatology"]).mean())


def test_a_forecast_that_is_not_finite_is_never_scored_as_if_it_were_missing():
    task, datamodule = prepared(synthetic.sites())
    for weight in task.parameters():
        torch.nn.init.constant_(weight, torch.nan)
    with pytest.raises(hybridcast.UserError, match="not finite"):
        WindowEvaluation.of_split(task, datamodule, "val").score()
