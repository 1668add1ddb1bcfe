import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from scores.probability import crps_for_ensemble

import hybridcast
from tests import synthetic
from tests.conventions import cf_complaints
from tests.running import (
    FORECAST,
    MAPS,
    SIMULATION,
    prepared,
    read_scores,
    refusal,
    saved,
    stirred,
    succeed,
    train,
    weights,
    whole_batch,
)

# The simulated maps gain noise of 0.3 of this scale at each step, which nothing can forecast.
UNFORECASTABLE = 0.3 * 7


@pytest.fixture(scope="module")
def ensemble_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ensemble")
    line = f"{MAPS} model.members=6 optimizer.lr=0.03 data.targets=[t2m] data.horizon=2 rollout.steps=1"
    train(folder / "run", saved(synthetic.maps(steps=400), folder / "data.nc"), line, 240)
    return folder / "run"


def test_an_ensemble_of_maps_learns_how_much_it_cannot_know(ensemble_run):
    scores = read_scores(ensemble_run)["test"]
    model, gaussian = scores["model", "t2m", "", 1], scores["gaussian", "t2m", "", 1]
    assert model["spread_error_ratio"] == pytest.approx(1, abs=0.25)
    assert gaussian["spread"] == pytest.approx(UNFORECASTABLE, rel=0.2)
    assert model["crps"] < 0.85 * gaussian["mae"]
    assert model["nominal_coverage"] == pytest.approx(5 / 7)
    assert scores["persistence", "t2m", "", 1, "crps"] == scores["persistence", "t2m", "", 1, "mae"]


def test_the_gaussian_spread_is_its_validation_error_and_travels_with_the_checkpoint(ensemble_run, here):
    scores = read_scores(ensemble_run)
    for lead in (1, 2):
        fitted = scores["val", "gaussian", "t2m", "", lead, "rmse"]
        assert scores["test", "gaussian", "t2m", "", lead, "spread"] == pytest.approx(fitted, rel=1e-5)
    printed = succeed(f"evaluate checkpoint={ensemble_run} output=again").out
    pd.testing.assert_series_equal(read_scores("again")["test"], scores["test"], rtol=1e-5)
    assert "CRPS" in printed


def test_written_members_give_the_scored_crps(ensemble_run, here):
    path = ensemble_run.parent / "data.nc"
    succeed(f"predict checkpoint={ensemble_run} data.path={path} output=f.nc starts=all")
    succeed(f"evaluate checkpoint={ensemble_run} data.path={path} output=all")
    assert not cf_complaints("f.nc")
    written, data = xr.load_dataset("f.nc").t2m, xr.load_dataset(path).t2m
    assert written.dims == ("init_time", "lead_time", "member", "latitude", "longitude")
    forecast = written.isel(init_time=slice(None, -2), lead_time=1)
    truth = data.sel(time=forecast.valid_time)
    crps = crps_for_ensemble(forecast, truth, "member", method="fair", preserve_dims="all")
    mean = crps.weighted(np.cos(np.deg2rad(crps.latitude))).mean().item()
    assert read_scores("all")["all", "model", "t2m", "", 2, "crps"] == pytest.approx(mean, rel=1e-4)


def test_a_member_depends_on_neither_its_batch_nor_the_horizon(ensemble_run):
    model, data = hybridcast.load(ensemble_run), synthetic.maps(steps=30)
    every, last = model.predict(data, starts="all").t2m, model.predict(data, horizon=5).t2m
    np.testing.assert_allclose(last[0, :2], every[-1], rtol=1e-6)
    assert (last.std("member") > 0).all()


def test_the_first_stage_is_an_ordinary_run_and_stays_as_it_ended(here):
    path = saved(synthetic.maps(), here / "data.nc")
    line = f"{MAPS} rollout.steps=1 optimizer.averaging=0 ensemble.start=0.5 ensemble.inflate=false"
    train("plain", path, f"{line} trainer.val_check_interval=6", 6)
    train("both", path, f"{line} model.members=2", 12)
    both = weights("both/model.ckpt")
    for name, weight in weights("plain/model.ckpt").items():
        torch.testing.assert_close(both[name.replace("network.", "ensemble.deterministic.")], weight)
        assert torch.equal(both[name], weight) != name.startswith("network.")


@pytest.mark.parametrize("kind", ["encoder", "seq2seq", "lstm"])
def test_members_differ_by_their_noise_and_not_by_dropout(kind):
    model, keys = {"kind": kind, "members": 3, "dropout": 0.5}, {"ensemble": {"start": 0, "samples": 2}}
    task, datamodule = prepared(synthetic.sites(steps=60), model, keys, targets=["flow", "level"], identify_sites=True)
    batch = whole_batch(datamodule)
    first, second = stirred(task).train().sample_members(lambda: task.predict_scaled(batch), batch)
    assert (first != second).all()
    task.ensemble.noise.weight.data.zero_()
    first, second = task.sample_members(lambda: task.predict_scaled(batch), batch)
    assert torch.equal(first, second)
    assert not torch.equal(first, task.predict_scaled(batch))


@pytest.mark.parametrize(
    "keys", [{"model": {"kind": "encoder", "independent": True}, "targets": ["flow", "level"]}, {"tile": 4}]
)
def test_noise_stays_with_its_sample_when_the_network_cuts_it_up(keys):
    keys = keys | {"model": keys.get("model", {}) | {"members": 2}}
    task, _ = prepared(synthetic.maps() if "tile" in keys else synthetic.sites(steps=60), **keys)
    data = synthetic.maps(steps=12) if "tile" in keys else synthetic.sites(steps=12)
    model = hybridcast.Forecaster(stirred(task))
    xr.testing.assert_allclose(model.predict(data), model.predict(data, starts="all").isel(init_time=[-1]), rtol=1e-4)


def test_quantiles_never_cross_and_cover_what_they_claim(here):
    data = synthetic.sites(steps=900)
    line = f"model=lstm {FORECAST} data.forcings=[] loss.kind=quantile optimizer.lr=0.02 data.transform.flow=sqrt"
    train("run", saved(data, here / "data.nc"), line.replace("data.transform", "+data.transform"), 150)
    scores = read_scores("run")["test"]
    assert scores["model", "flow", "", 0, "coverage"] == pytest.approx(0.9, abs=0.04)
    assert scores["model", "flow", "", 0, "crps"] < scores["gaussian", "flow", "", 0, "crps"]  # Rain is skewed.
    succeed("predict checkpoint=run data.path=data.nc output=f.nc")
    succeed("predict checkpoint=run data.path=data.nc output=f.csv")
    flow = xr.load_dataset("f.nc").flow
    assert flow.dims == ("init_time", "lead_time", "quantile", "site")
    assert (flow.diff("quantile") > 0).all()
    assert list(pd.read_csv("f.csv").columns) == ["site", "init_time", "lead_time", "valid_time", "quantile", "flow"]


def test_checkpoints_forecast_together(simulation_run, here):
    path = simulation_run.parent / "data.nc"
    train("other", path, f"model=encoder {SIMULATION} model.members=2")
    both = hybridcast.load([simulation_run, "other"]).predict(path).flow
    np.testing.assert_array_equal(both.sel(member=0), hybridcast.load(simulation_run).predict(path).flow)
    np.testing.assert_array_equal(both.sel(member=[1, 2]), hybridcast.load("other").predict(path).flow)
    assert "flatter" not in succeed(f"evaluate checkpoint=[{simulation_run},other] output=scores").err
    assert read_scores("scores")["test", "model", "flow", "", 0, "nominal_coverage"] == 0.5


def test_a_checkpoint_that_trained_on_the_test_data_is_pointed_out(simulation_run, here):
    periods = "data.split.train=[2001-04,2001-07] data.split.val=2001-02 data.split.test=2001-03"
    train("late", simulation_run.parent / "data.nc", f"model=lstm {SIMULATION} {periods}")
    assert "will flatter" in succeed(f"evaluate checkpoint=[{simulation_run},late]").err


def test_a_rollout_and_a_forecast_in_one_pass_are_refused_together(map_run, here):
    train("at_once", map_run.parent / "data.nc", MAPS.replace("model=vit", "model=seq2seq"), steps=1)
    message = refusal(f"evaluate checkpoint=[at_once,{map_run}]")
    assert "forecasts step by step, from its own earlier steps, and at_once" in message


def test_checkpoints_that_differ_are_refused(simulation_run, forecast_run, here):
    assert "differ in their window" in refusal(f"evaluate checkpoint=[{simulation_run},{forecast_run}]")
    assert "each once" in refusal(f"evaluate checkpoint=[{simulation_run},{simulation_run}/model.ckpt]")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("model=vit loss.kind=quantile", "model.members=N"),
        ("model=lstm loss.kind=quantile model.members=4", "Choose one"),
        ("model=lstm loss.kind=quantile loss.quantiles=[0.1,0.9]", "0.5 between"),
        ("model.members=4 early_stopping.patience=2", "ensemble.start=0"),
        ("model.members=0", "model.members=0"),
    ],
)
def test_contradictions_are_refused(line, expected, here):
    assert expected in refusal(f"train {line}")
