"""Summaries train and forecast with every window, key and gap that a plain network takes."""

import numpy as np
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast import Forecaster, UserError
from tests import synthetic
from tests.running import FORECAST, ROLES, SIMULATION, read_scores, saved, stirred, train, whole_batch


def untrained(data, line):
    config = hybridcast.compose("model=seq2seq", "model.width=8", "model.heads=2", "model.copies=2", *line.split())
    datamodule = hybridcast.make_datamodule(config, data)
    task = hybridcast.make_task(datamodule)
    assert task.summaries.fitted
    return task, datamodule


def assert_trains_and_forecasts(data, line):
    task, datamodule = untrained(data, line)
    stirred(task).train().loss(whole_batch(datamodule)).backward()
    assert all(weight.grad.isfinite().all() for weight in task.network.parameters())
    assert all(value.isfinite().all() for value in task.summaries.state_dict().values())
    assert task.eval().predict(whole_batch(datamodule, "test")).realizations.isfinite().all()
    return task


@pytest.mark.parametrize(
    "line",
    [
        f"{ROLES} data.history=1 data.horizon=1",
        f"{ROLES} data.history=2 data.horizon=11",
        f"{ROLES} data.history=1 data.horizon=0",
        f"{SIMULATION} data.warmup=0",
        f"{SIMULATION} data.warmup=15",
        f"{SIMULATION} data.forcings=[] data.inputs=[rain] data.statics=[] data.identify_sites=false",
        f"{FORECAST} data.forcings=[] data.statics=[] data.calendar=false",
        f"{FORECAST} data.targets=[flow,level] data.inputs=[wind] loss.kind=quantile",
        f"{SIMULATION} data.targets=[flow,level] loss.kind=quantile",
        f"{FORECAST} data.targets=[flow,level] data.transform.flow=log data.transform.rain=sqrt data.direct.level=true",
        f"{FORECAST} model.averages=[2,30] model.stem=[4] model.patch=3 model.stride=2",
        f"{SIMULATION} model.averages=[2,30] model.stem=[4] model.patch=5",
        f"{FORECAST} model.patch=20",
        f"{FORECAST} model.members=2 ensemble.start=0",
        f"{FORECAST} data.split.by=site",
        f"{SIMULATION} data.split.by=site",
    ],
    ids=lambda line: line.removeprefix(ROLES),
)
def test_any_window_and_key(line):
    assert_trains_and_forecasts(synthetic.sites(100), line)


@pytest.mark.parametrize(("freq", "history"), [("6h", 3), ("6h", 4), ("6h", 10), ("7h", 10), ("MS", 10)])
def test_any_step(freq, history):
    assert_trains_and_forecasts(synthetic.sites(100, freq), f"{FORECAST} data.history={history} data.horizon=6")


def constant(data):
    data["flow"][:] = 2.5


def dry(data):
    data["flow"][:] = data["rain"][:] = 0


def one_site_constant(data):
    data["flow"][1] = 0


def one_site_without_training(data):
    data["flow"][1, :75] = np.nan


def long_holes(data):
    data["flow"][:, 20:40] = data["flow"][:, 76:92] = data["rain"][2, 10:30] = data["rate"][3] = np.nan


def holes_only_after_training(data):
    data["flow"][:, 76:92] = np.nan


@pytest.mark.parametrize("line", [FORECAST, SIMULATION], ids=["forecast", "simulation"])
@pytest.mark.parametrize(
    "spoil", [constant, dry, one_site_constant, one_site_without_training, long_holes, holes_only_after_training]
)
def test_any_values(spoil, line):
    spoil(data := synthetic.sites(100))
    assert_trains_and_forecasts(data, line)


def test_a_record_with_hardly_a_window(here):
    path = saved(synthetic.sites(9, ids=["elm"]), "data.nc")
    train("run", path, f"model=seq2seq {ROLES} data.history=2 data.horizon=1", steps=2)
    assert np.isfinite(read_scores("run")["test", "model", "flow", "", 0, "rmse"])


def test_bounds_hold():
    task = assert_trains_and_forecasts(data := synthetic.sites(100), f"{FORECAST} data.bounds.flow=[0,30]")
    flow = Forecaster(stirred(task)).predict(data, starts="all")["flow"]
    assert 0 <= flow.min() < flow.max() <= 30


def test_an_untrained_model_is_a_regression_that_beats_persistence():
    task, datamodule = untrained(synthetic.sites(), FORECAST)
    batch = whole_batch(datamodule, "val")
    with torch.no_grad():
        assert (task.eval()(batch) - batch.truth).std() < (batch.past[:1, -1:] - batch.truth).std() / 2


def test_an_unknown_site_is_forecast_in_its_own_scale(forecast_run, caplog):
    data = synthetic.sites(60, seed=1, ids=["elm", "oak"])
    model = hybridcast.load(forecast_run)
    forecast = model.predict(data, starts="all")["flow"].isel(lead_time=0)
    assert "was not trained on elm" in caplog.text
    truth = data["flow"].shift(time=-1).sel(time=forecast["init_time"])
    assert abs(forecast - truth).mean() < data["flow"].std() / 2


def test_a_shorter_horizon_is_the_start_of_the_whole_one_and_a_longer_one_is_refused(forecast_run):
    model, data = hybridcast.load(forecast_run), synthetic.sites(60)
    whole, short = (model.predict(data, starts="2001-02-01", horizon=steps)["flow"] for steps in (3, 2))
    xr.testing.assert_allclose(short, whole.isel(lead_time=slice(2)))
    with pytest.raises(UserError, match="horizon"):
        model.predict(data, starts="2001-02-01", horizon=4)
