"""Hybrid models that forecast, and assimilate recent observations. All data is made up."""

from pathlib import Path

import numpy as np
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.data import records
from hybridcast.inference import assembly
from hybridcast.physics import Forcing, Output, Parameter, Process, State
from hybridcast.physics.hbv import HBV as Model
from hybridcast.tasks import checkpoint
from tests.running import read_scores, refusal, saved, succeed, whole_batch
from tests.tasks.hybrid.basins import COMMON, HBV, basins, by_valid_time, hybrid, model
from tests.weather.archives import noisy

FORECAST = f"{HBV} data.horizon=3"
START = "2015-04-10"
FIXTURE = Path(__file__).parents[2] / "fixtures" / "format-2" / "hybrid_forecast"


class Lagged(Process):
    """A bucket that looks back in `before` and in `after`, and doesn't say how far."""

    forcings = {"precipitation": Forcing("mm day-1")}
    parameters = {"drainage": Parameter(0.2, 0.01, 1)}
    states = {"store": State("mm", initial=10)}
    outputs = {"discharge": Output("mm day-1")}

    def before(self, precipitation):
        return {"inflow": torch.nn.functional.pad(precipitation, (2, -2))}

    def step(self, inflow, store, drainage):
        return {"discharge": drainage * (store + inflow), "store": (1 - drainage) * (store + inflow)}

    def after(self, discharge):
        return {"discharge": (discharge + torch.nn.functional.pad(discharge, (5, -5))) / 2}


PROCESSES = {
    "hbv": HBV,
    "aquifer": "physics=aquifer physics.variables.head=discharge physics.units.head=m",
    "q10": "physics=q10 physics.variables.respiration=discharge physics.units.respiration=umol/m2/s "
    "model.network.kind=mlp physics.predictors=[pet:3]",
    "own": f"physics.kind={__name__}.Lagged",
}


@pytest.mark.parametrize("process", PROCESSES)
def test_without_observations_a_forecast_is_the_unbroken_simulation_and_with_them_it_differs(process, monkeypatch):
    monkeypatch.setattr(records, "GROUP_STEPS", 1)  # Each site is a group, and a batch spans both.
    monkeypatch.setattr(assembly, "MAX_SAMPLES", 50)
    forecasting, simulating = (hybrid(f"{PROCESSES[process]} data.horizon={steps}")[0] for steps in (3, 0))
    assert not simulating.network.load_state_dict(forecasting.network.state_dict(), strict=False).missing_keys
    weather, starts = basins().drop_vars("discharge"), ("2014-12-15", "2015-09-01")
    forecast = hybridcast.Forecaster(forecasting).predict(weather, starts=starts)
    simulation = by_valid_time(hybridcast.Forecaster(simulating).predict(weather).discharge, forecast)
    xr.testing.assert_allclose(forecast.discharge, simulation.clip(min=0), atol=1e-4)
    corrected = hybridcast.Forecaster(forecasting).predict(basins(), starts=starts)
    assert abs(corrected.discharge - forecast.discharge).mean() > 0.01


def test_the_water_balance_closes_with_the_reported_corrections_and_an_observed_store():
    forecast = model(f"{FORECAST} data.targets=[discharge,swe]").predict(basins(), starts=("2015-01-01", START))
    forecast["snow"] = 1000 * (forecast.swe - forecast.swe_correction)
    gained = sum(forecast[name] - forecast[f"initial_{name}"] for name in (*Model.states, "channel_store"))
    flows = by_valid_time(basins().prcp, forecast) - forecast.evapotranspiration - forecast.discharge
    increments = [forecast[f"{name}_increment"] for name in Model.states]
    residual = gained - (flows + sum(increments) + forecast.discharge_correction).cumsum("lead_time")
    assert residual.notnull().all()
    assert abs(residual).max() < 1e-3
    assert all(abs(each).max() > 0.1 for each in (*increments, forecast.discharge_correction))
    assert all(forecast[name].min() > -1e-4 for name in Model.states)
    assert (forecast.swe_correction.units, forecast.soil_increment.units) == ("m", "mm")


def test_a_state_is_a_target_only_if_it_is_named_and_a_fraction_is_scaled_by_the_soils_depth():
    assert hybrid(f"{HBV} data.targets=null")[0].info.roles.targets == ("discharge",)
    config = hybridcast.compose(
        *f"{COMMON} {HBV} data.targets=[discharge,sm]".split(), {"physics": {"units": {"soil": "400 mm"}}}
    )
    data = basins().assign(sm=(0.2 + basins().swe).assign_attrs(units="m3 m-3"))
    task, whole = hybridcast.make_task(hybridcast.make_datamodule(config, data)), hybrid(HBV)[0]
    task.network.load_state_dict(whole.network.state_dict())
    fraction, depth = hybridcast.Forecaster(task).predict(data).sm, model(HBV).predict(data).soil
    xr.testing.assert_allclose(400 * fraction, depth)


def spoiled(data, name, chosen, factor):
    return data.assign({name: data[name].where(~chosen, factor * data[name])})


def test_no_later_observation_changes_a_forecast_and_the_last_five_do():
    forecaster, data = model(f"{FORECAST} data.inputs=[swe] model.network.kind=lstm"), basins()
    days = (data.time - np.datetime64(START)).dt.days
    later = spoiled(spoiled(spoiled(data, "discharge", days > 0, 10), "swe", days > 0, np.nan), "prcp", days > 3, 3)
    forecast, same, flooded, down = (
        forecaster.predict(each, starts=(START, "2015-06-01")).isel(init_time=0)
        for each in (data, later, *(spoiled(data, "discharge", abs(days + 2) <= 2, k) for k in (10, np.nan)))
    )
    xr.testing.assert_equal(same, forecast)
    assert (abs(flooded.discharge - forecast.discharge) > 0.01).all()
    assert down.to_dataarray().notnull().all()
    assert (down.soil_increment[0] != 0).all()  # Older observations still count.


def test_the_forecasts_within_a_training_window_see_nothing_after_their_own_starts():
    task, datamodule = hybrid(FORECAST)
    batch, steps = datamodule.batches("train")[np.array([0, 70])], task.training_starts
    assert steps.tolist() == [23, 27, 31, 35, 39]

    def forecasts(batch):
        starts, _ = task.open_loop.starts_within(batch, steps, [])
        scaled, values, _ = task.assimilate(starts, task.situation(batch, starts))
        return torch.cat([scaled, values["soil"][:, 1:, None]], dim=2).unflatten(0, (2, -1))

    past = batch.past.clone()
    past[0, 28:] += 5
    changed = (forecasts(batch._replace(past=past)) != forecasts(batch)).any(dim=(0, 2, 3))
    assert changed.tolist() == [False, False, True, True, True]
    torch.testing.assert_close(forecasts(batch)[:, -1, :, :1], task.predict_scaled(batch))


def test_observations_before_the_training_period_are_never_its_targets():
    periods = {"train": "[2015-01,2015-05]", "val": "[2015-06,2015-07]", "test": "[2015-08,2015-09]"}
    task, datamodule = hybrid(" ".join([FORECAST, *(f"data.split.{name}={each}" for name, each in periods.items())]))
    batch = whole_batch(datamodule)
    dates = datamodule.store.index.times[batch.coordinates.windows.rows].astype("datetime64[s]")
    scored = dates[task.window_truth(batch)[..., 0].isfinite()]
    assert dates.min() < scored.min() == np.datetime64("2015-01-01")


def test_members_differ_in_their_corrections_and_share_the_open_loop():
    forecast = model(f"{FORECAST} model.members=3").predict(basins(), starts=START)
    assert (forecast.discharge.std("member") > 0).all()
    assert (forecast.initial_soil == forecast.initial_soil.isel(member=0)).all()


def test_each_member_of_the_weather_gives_the_forecast_that_it_would_alone(here):
    forecaster, data = model(FORECAST), basins()
    leads = xr.DataArray(np.arange(1, 4).astype("timedelta64[D]").astype("timedelta64[ns]"), dims="lead")
    issued = xr.DataArray([np.datetime64(START, "ns")], dims="issue_time")
    ahead = data[["prcp", "tmean", "pet"]].sel(time=issued + leads).drop_vars("time")
    extra = xr.DataArray([0.0, 40.0], dims="member")
    archive = ahead.assign(prcp=(ahead.prcp + extra).assign_attrs(data.prcp.attrs))
    path = saved(archive.assign_coords(issue_time=issued, lead=leads), "archive.nc")
    members = forecaster.predict(data, starts=START, options={"forecasts": {"path": path}})
    for member, rain in enumerate(extra):
        wetter = data.assign(prcp=data.prcp.where(data.time <= np.datetime64(START), data.prcp + rain))
        alone = forecaster.predict(wetter, starts=START)
        for name in ("discharge", "soil"):
            np.testing.assert_allclose(members[name].isel(member=member), alone[name], rtol=1e-5)
    assert (members.upper_store.diff("member") > 0).all()


def test_training_learns_to_correct_errors_that_last_and_the_baselines_forecast_too(here):
    data = basins()
    drift = 2 + 2 * np.sin(np.arange(data.sizes["time"]) / 9)  # No weather explains it.
    saved(data.assign(discharge=data.discharge + xr.DataArray(drift, dims="time")), "data.nc")
    run = "data.path=data.nc data.batch_size=8 trainer.max_steps=25 trainer.limit_val_batches=0 optimizer.lr=0.01"
    succeed(f"train {COMMON} {FORECAST} {run} rivals=[process_by_site] hydra.run.dir=run")
    rmse = read_scores("run")["test"].xs(("discharge", "", "rmse"), level=(1, 2, 4))
    assert rmse["model", 1] < 0.5 * rmse["open_loop", 1]
    assert rmse["process_by_site", 1] < 0.7 * rmse["process_by_site", 3] < 0.7 * rmse["process", 3]
    assert rmse["open_loop", 1] == pytest.approx(rmse["open_loop", 3], rel=0.1)
    assert "amounts that assimilation adds" in (here / "run/report.html").read_text(encoding="utf-8")


def test_no_later_observation_changes_a_baselines_forecast():
    task = hybridcast.Task.load_from_checkpoint(FIXTURE).eval()
    data = xr.load_dataset(FIXTURE / "data.nc")
    rival = task.rivals["process_by_site"]
    rival.error_decay.fill_(0.9)
    task.predict = rival.predict
    task.diagnostics = {}
    days = (data.time - np.datetime64("2001-01-08")).dt.days
    forecast, same, flooded = (
        hybridcast.Forecaster(task).predict(each, starts=("2001-01-08", "2001-01-11")).isel(init_time=0)
        for each in (data, spoiled(data, "flow", days > 0, 10), spoiled(data, "flow", days == 0, 10))
    )
    xr.testing.assert_equal(same, forecast)
    assert (flooded.flow > forecast.flow).all()


def test_a_forecasting_hybrid_is_explained():
    explanation = model(f"{FORECAST} model.network.kind=encoder model.network.depth=1").explain(windows=4)
    assert explanation["parameters"].beta.notnull().all()
    assert explanation["importance"].change.sel(variable="discharge") > 0
    assert explanation["attention"].data_vars


def test_a_warm_up_that_is_shorter_than_the_routing_is_refused(here):
    saved(basins(), "data.nc")
    assert "need data.warmup=11 or more" in refusal(f"train {COMMON} {FORECAST} data.path=data.nc data.warmup=10")


def test_with_an_archive_a_hybrid_forecasts_as_far_as_that_reaches(here):
    task, _ = hybrid(f"{HBV} data.forecasts={saved(noisy(basins().prcp), here / 'archive.nc')}")
    assert task.info.window.horizon == 4
    assert task.info.roles == hybrid(FORECAST)[0].info.roles


def test_a_simulating_hybrid_is_fine_tuned_into_one_that_forecasts(here):
    parent = hybrid(HBV)[0]
    checkpoint.save(parent, here / "parent.ckpt")
    child = hybridcast.make_task(
        hybridcast.make_datamodule(hybridcast.compose(*f"{COMMON} {FORECAST} init_from=parent.ckpt".split()), basins())
    )
    trained = parent.network.state_dict()
    torch.testing.assert_close({name: child.network.state_dict()[name] for name in trained}, trained)


def test_in_a_blend_a_hybrid_forecasts_as_it_does_alone(here):
    saved(basins(), "data.nc")
    data = "data.path=data.nc data.horizon=3 data.forcings=[prcp,tmean,pet]"
    line = f"{COMMON.replace('hybrid', 'auto')} physics=hbv model.networks=[hybrid] {data}"
    succeed(f"train {line} rivals=[linear] trainer.max_steps=2 report=false hydra.run.dir=run")
    alone = hybridcast.load("run/networks/hybrid").evaluate().sel(forecast="model", site="", lead=1).rmse.item()
    assert read_scores("run")["test", "hybrid", "discharge", "", 1, "rmse"] == pytest.approx(alone)
