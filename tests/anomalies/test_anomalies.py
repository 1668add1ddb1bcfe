"""`data.anomalies` removes a fitted cycle and trend, forecasts restore them, and the baselines know them."""

import re

import numpy as np
import pytest
import torch

import hybridcast
from hybridcast.api.forecaster import Forecaster
from hybridcast.core.errors import UserError
from hybridcast.core.record import read_config
from hybridcast.data import resampling
from hybridcast.data.anomalies import as_anomalies, restored
from hybridcast.data.batches import Batches, batch_first
from hybridcast.tasks.baselines.damped import Damped
from tests.anomalies.climates import MEMORY, ocean, stations
from tests.running import prepared, read_forecast, read_scores, refusal, saved, succeed, train, whole_batch
from tests.synthetic import maps


def fitted_normals(datamodule):
    """Return the (time, *space) normals of the first site, at all of its times."""
    index = datamodule.store.index
    return datamodule.info.normals(np.array([0]), index.times[None, index.site_rows()[0]], index.time_axis)[0][0, :, 0]


@pytest.mark.parametrize(
    "steps, freq, calendar",
    [(7200, "1D", "360_day"), (1500, "7D", "standard"), (1200, "MS", "noleap"), (200, "YS", "standard")],
)
def test_the_normals_find_the_cycle_and_carry_the_trend_beyond_training(steps, freq, calendar):
    dataset, normals = stations(steps, freq, calendar)
    dataset["tas"][:, 1:-1:7] = np.nan
    _, datamodule = prepared(dataset, targets=["tas"], anomalies=True)
    errors = fitted_normals(datamodule) - normals[0].to_numpy()
    assert np.sqrt(np.mean(errors**2)) < 0.25
    assert datamodule.info.statistics["tas"].std == pytest.approx(0.5, rel=0.15)


@pytest.mark.parametrize("as_points", [False, True])
def test_a_site_that_opens_late_takes_the_cycle_of_the_others_at_its_own_level(as_points):
    dataset, normals = stations(240)
    dataset["tas"][:] = dataset["tas"][1].to_numpy() + np.array([[20], [0], [-5]])
    dataset["tas"][0, :165] = np.nan  # Training ends three months later.
    _, datamodule = prepared(dataset, {"kind": "linear"}, targets=["tas"], anomalies=True, as_points=as_points)
    found = fitted_normals(datamodule)[-72:].reshape(72, -1)[:, 0]
    np.testing.assert_allclose(found, normals[1, -72:] + 20, atol=1.5)  # The cycle has an amplitude of over 10.


def test_seasonal_keeps_the_trend():
    dataset, _ = ocean()
    normals = fitted_normals(prepared(dataset, anomalies="seasonal")[1])
    np.testing.assert_allclose(normals[-12:], normals[:12], atol=1e-3)
    assert np.isnan(normals[:, 2, 4]).all()


def test_the_daily_cycle_is_removed_too():
    dataset = maps(steps=80)
    dataset["t2m"] += 100 * np.sin(np.arange(80) * np.pi / 2)[:, None, None]
    assert prepared(dataset, anomalies=["t2m"])[1].info.statistics["t2m"].std < 8


def test_later_years_change_nothing_that_is_fitted():
    dataset, _ = ocean()
    changed = dataset.copy(deep=True)
    changed["sst"][300:] += 1000
    first, second = (prepared(each, anomalies=True)[1] for each in (dataset, changed))
    np.testing.assert_array_equal(fitted_normals(first), fitted_normals(second))
    np.testing.assert_array_equal(first.info.autocorrelation, second.info.autocorrelation)
    assert first.info.statistics == second.info.statistics


@pytest.mark.parametrize("horizon", [0, 3])
def test_prediction_sees_the_anomalies_that_training_saw(horizon):
    dataset, _ = stations()
    dataset["rain"] = np.exp((dataset["tas"] - 290) / 10).assign_attrs(units="mm")
    keys = {"targets": ["rain"], "forcings": ["tas"], "transform": {"rain": "log"}, "horizon": horizon}
    task, datamodule = prepared(dataset, anomalies=True, **keys)
    files, trained = whole_batch(datamodule), datamodule.batches("train")[np.arange(len(datamodule.windows["train"]))]
    seen = as_anomalies(task.info, files)
    for field in ("past", "future", "truth"):
        torch.testing.assert_close(getattr(seen, field), getattr(trained, field), atol=1e-4, rtol=0, equal_nan=True)
    forecast = task.predict(files).values
    torch.testing.assert_close(task.predict_step(trained, 0), forecast)
    assert (forecast / batch_first(files.truth) - 1).abs().median() < 0.1


def test_a_tile_gets_back_the_normals_of_its_own_cells():
    task, datamodule = prepared(ocean(120)[0], anomalies=True, tile=[3, 4])
    tiles, chosen = datamodule.batches("train"), np.arange(0, 60, 7)
    files = Batches(datamodule.store, tiles.windows, task.info.sites, tiles.tiling, tiles.seed)[chosen]
    torch.testing.assert_close(restored(task.info, tiles[chosen].truth, tiles[chosen]), files.truth, equal_nan=True)


@pytest.mark.parametrize("make, keys", [(ocean, {}), (stations, {"targets": ["tas"]})])
def test_damped_fades_the_last_anomaly_seen_by_its_autocorrelation(make, keys):
    dataset, _ = make(1800)
    task, datamodule = prepared(dataset, anomalies=True, **keys)
    info, store, windows = task.info, datamodule.store, datamodule.windows["test"][:1]
    found = info.autocorrelation[0].reshape(3, -1)
    np.testing.assert_allclose(found.mean(1), MEMORY ** np.arange(1, 4), atol=0.06)

    last, values = windows.last_seen[0], store.values.copy()
    values[last] = np.nan
    store = type(store).in_memory(store.index, values, store.folder)
    normals = fitted_normals(datamodule).reshape(1800, -1)[:, 0]
    forecast = Damped(task, store).predict(Batches(store, windows, info.sites)[np.arange(1)]).values.reshape(3, -1)
    factors = [found[1, 0], found[2, 0], found[2, 0] ** (4 / 3)]  # The last anomaly is a step older than the start.
    expected = normals[last + 1 : last + 4] + np.multiply(factors, values[last - 1].ravel()[0] - normals[last - 1])
    np.testing.assert_allclose(forecast[:, 0], expected, atol=1e-3)


def test_a_run_on_a_warming_climate_is_scored_fairly_and_forecasts_on_its_own(here):
    dataset, normals = ocean(720)
    line = "model=vit data=grid model.heads=2 data.history=2 data.horizon=3 data.anomalies=true rivals=[linear]"
    train("run", saved(dataset, "sst.nc"), line, steps=3)
    scores = read_scores("run")["test"].xs(("sst", "", 3), level=("variable", "site", "lead"))
    assert scores["climatology", "rmse"] == pytest.approx(0.5, rel=0.2)
    for name in ("model", "linear", "damped"):
        assert scores[name, "acc"] == pytest.approx(MEMORY**3, abs=0.12)
        assert scores[name, "rmse"] < scores["climatology", "rmse"] < scores["persistence", "rmse"]

    saved(dataset.isel(time=slice(700, 702)), "latest.nc")
    succeed("predict checkpoint=run/model.ckpt data.path=latest.nc horizon=18 output=next.nc")
    errors = read_forecast("next.nc")["sst"].to_numpy()[0, -6:] - normals[-6:].to_numpy()
    assert np.sqrt(np.nanmean(errors**2)) < 0.5
    assert "can't change after training" in refusal("evaluate checkpoint=run data.anomalies=false")

    succeed("predict checkpoint=run data.path=sst.nc starts=all output=own.nc")
    succeed("evaluate checkpoint=run baselines.damped=own.nc output=own")
    scores = read_scores("own")["test"].xs(("sst", "", 3, "rmse"), level=("variable", "site", "lead", "metric"))
    assert scores["damped"] == pytest.approx(scores["model"])
    shown = succeed("evaluate checkpoint=run horizon=5 output=further").out
    assert re.search(r"^5 months +\d", shown, re.MULTILINE)
    assert "trained for 3 months ahead, and is rolled out to 5 months" in shown


@pytest.mark.parametrize("name, offset", [("sst", 273.15), ("sst_anomaly", 0), ("ssta", 0)])
def test_an_anomaly_in_celsius_is_the_same_in_kelvins(name, offset):
    dataset = ocean(60)[0].rename(sst=name)
    model = Forecaster(prepared(dataset)[0])
    in_celsius = (dataset[name] - offset).assign_attrs(units="degC").to_dataset()
    np.testing.assert_allclose(model.predict(in_celsius)[name], model.predict(dataset)[name], atol=1e-3)


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"anomalies": ["flw"]}, "Did you mean flow"),
        ({"anomalies": {"flow": False}}, "can't exempt"),
        ({"anomalies": "monthly"}, "seasonal, which keeps the trend"),
        ({"anomalies": True, "settings": {"loss": {"kind": "kge"}}}, "needs the values themselves"),
    ],
)
def test_what_anomalies_do_not_suit_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        prepared(stations(60)[0].rename(tas="flow"), **keys)


@pytest.mark.parametrize("settings, is_mean", [([], True), (["data.legacy_reading=true"], False)])
def test_a_week_of_maps_is_their_mean_in_new_runs(settings, is_mean):
    daily = maps(steps=30, freq="1D")
    weekly = hybridcast.read(daily, "data.step=1week", *settings)["t2m"]
    days = daily["t2m"].sortby("latitude").sel(time=slice(None, weekly["time"][-1]))
    np.testing.assert_allclose(weekly[-1], days[-7:].mean("time") if is_mean else days[-1], rtol=1e-6)


def test_a_run_that_took_an_instant_of_each_week_resumes_so(here, monkeypatch):
    line = "model=vit data=grid model.heads=2 data.history=1 data.horizon=1 data.step=7d data.cache=earlier"
    with monkeypatch.context() as earlier:
        earlier.setattr(resampling, "WEEK", np.inf)
        train("run", saved(maps(steps=210, freq="1D"), "daily.nc"), line, steps=1)
    succeed("train resume=run trainer.max_steps=2 data.cache=later")
    assert read_config(here / "run")["data"]["coarsen"]["t2m"] == "instant"


def test_reading_says_that_it_gives_no_anomalies(capsys):
    dataset, _ = ocean(24)
    np.testing.assert_array_equal(hybridcast.read(dataset, "data.anomalies=true")["sst"], dataset["sst"])
    assert "fitted only in training" in capsys.readouterr().err
