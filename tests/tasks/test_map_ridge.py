"""The rival `linear` on made-up maps, as a baseline and as the model."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.tasks.rivals.maps import anomalies, eofs
from tests import synthetic
from tests.running import MAPS, read_scores, refusal, saved, succeed, train, whole_batch

NOW = 200
# The maps drift east by a cell a step, keep 0.95 of their anomaly and gain a noise of 0.3. No forecast can do better.
LEAST_ERRORS = 0.3 * np.sqrt(np.cumsum(0.95 ** (2 * np.arange(6))))
SCALES = {"msl": 900, "t2m": 7}


@pytest.fixture(scope="module")
def data():
    return synthetic.maps(steps=300)


def fitted(dataset, **keys):
    """The fitted task of model=linear, and its datamodule."""
    config = {"data": {"source": "grid", "history": 2, "horizon": 3} | keys, "model": {"kind": "linear"}}
    datamodule = hybridcast.make_datamodule(config, dataset)
    task = hybridcast.make_task(datamodule)
    task.fit(datamodule)
    return task, datamodule


def errors(task, datamodule):
    """The test split's (batch, lead, target, y, x) errors."""
    batch = whole_batch(datamodule, "test")
    return (task.predict(batch).values - batch.truth).numpy()


def rmse(values, axis=None):
    return np.sqrt(np.nanmean(np.square(values), axis))


def forecast(task, dataset, **keys):
    return hybridcast.Forecaster(task).predict(dataset, starts=[str(dataset.time.values[NOW])[:16]], **keys)


def test_the_advection_is_recovered_also_across_the_date_line(data):
    misses = errors(*fitted(data))
    for target, scale in enumerate(SCALES.values()):
        np.testing.assert_allclose(rmse(misses[:, :, target], (0, 2, 3)) / scale, LEAST_ERRORS[:3], rtol=0.1)
        assert rmse(misses[:, 0, target, :, 0]) / scale < 1.2 * LEAST_ERRORS[0]


def test_the_western_edge_of_a_region_learns_nothing_from_its_eastern(data):
    misses = errors(*fitted(data.isel(longitude=slice(5))))[:, 0, 0] / SCALES["msl"]
    assert rmse(misses[..., 0]) > 2 * rmse(misses[..., 2:])


def test_eofs_carry_a_signal_from_beyond_the_stencil():
    """One cell tells the next step's whole map, in a pattern that no weights shared along a row can give."""
    data, random = synthetic.maps(steps=400)[["msl"]], np.random.default_rng(1)
    index = random.standard_normal(401)
    values = index[:-1, None, None] * random.standard_normal((5, 8)) + 0.1 * random.standard_normal((400, 5, 8))
    values[:, 2, 3] = 3 * index[1:]
    misses = errors(*fitted(data.assign(msl=data.msl.copy(data=values.astype("f4"))), horizon=1))
    misses[..., 2, 3] = np.nan
    assert rmse(misses) < 0.15


def test_tiny_values_and_a_daily_cycle_do_no_harm(data):
    cycle = 5 * np.cos(2 * np.pi * data.time.dt.hour / 24 + data.latitude * data.longitude)
    vorticity = (1e-5 * ((data.t2m - 280) / 7 + cycle)).astype("f4")
    assert rmse(errors(*fitted(xr.Dataset({"vo": vorticity})))[:, 0]) < 1.15e-5 * LEAST_ERRORS[0]


def test_land_stays_missing_and_gaps_leave_the_forecast_useful(data):
    gappy = data.where(np.random.default_rng(0).random(data.msl.shape) > 0.2).drop_isel(time=range(50, 60))
    gappy["msl"][:, 2, 3] = np.nan
    task, datamodule = fitted(gappy)
    values = task.predict(whole_batch(datamodule, "test")).values
    assert values[:, :, 0, 2, 3].isnan().all()
    assert values.isnan().sum() == values[:, :, 0, 2, 3].numel()
    assert rmse(errors(task, datamodule)[:, 0, 1]) / SCALES["t2m"] < 0.65  # Persistence has about 1.35.


@pytest.mark.parametrize("keys", [{}, {"series": {"points": {"here": [36, 90]}}, "targets": ["t2m"]}], ids=str)
def test_the_test_split_changes_nothing_in_the_fit(data, keys):
    task, _ = fitted(data, **keys)
    in_test = xr.DataArray(np.arange(300) >= 255, dims="time")
    assert task.info.segments_of("test")[0].first == data.time.values[255].astype("datetime64[s]").astype(int)
    changed, _ = fitted(data.where(~in_test, data + 1000), **keys)
    np.testing.assert_equal(changed.rivals["linear"].arrays, task.rivals["linear"].arrays)


def test_a_forecast_ignores_later_states_and_uses_each_forcing_in_turn(data):
    data = data.assign(t2m=data.t2m + (data.msl - 101_300).to_numpy() / 50)
    task, _ = fitted(data, targets=["t2m"], forcings=["msl"])
    before = forecast(task, data, horizon=5)
    for last_same in (1, 2, 4):
        changed = data.copy(deep=True)
        changed["t2m"][NOW + 1 :] += 50
        changed["msl"][NOW + last_same + 1 :] += 500
        differs = (forecast(task, changed, horizon=5).t2m != before.t2m).any(["init_time", "latitude", "longitude"])
        assert differs.values.tolist() == [lead > last_same for lead in range(1, 6)]


def test_other_horizons_begin_alike_and_a_longer_one_goes_on_with_the_advection(data):
    task, _ = fitted(data)
    short, usual, long = (forecast(task, data, horizon=horizon) for horizon in (2, 3, 200))
    for each in (usual, long):
        np.testing.assert_allclose(each.t2m.isel(lead_time=slice(2)), short.t2m, rtol=1e-6)
    expected = 0.95**5 * np.roll(data.t2m[NOW] - 280, 5, axis=1)
    assert rmse(long.t2m.isel(init_time=0, lead_time=4).to_numpy() - 280 - expected) < 0.35 * rmse(expected)
    assert abs(long.t2m - 280).max() < 40
    with pytest.raises(hybridcast.UserError, match="horizon of 1 to 3"):
        forecast(fitted(data, targets=["t2m"], inputs=["msl"])[0], data, horizon=4)


def test_a_rim_is_passed_on_and_helps_the_cells_behind_it(data):
    region = data.isel(longitude=slice(6))
    task, datamodule = fitted(region, rim=1)
    behind = errors(task, datamodule)[:, 2, 1, 1:-1, 1] / SCALES["t2m"]
    assert rmse(behind) < 1.5 * LEAST_ERRORS[0]
    edge = forecast(task, region).t2m.isel(init_time=0, longitude=0)
    np.testing.assert_array_equal(edge, region.t2m[NOW + 1 : NOW + 4, :, 0])


@pytest.mark.parametrize("horizon", [0, 2])
def test_a_diagnostic_is_predicted_through_its_transform_and_within_its_bounds(data, horizon):
    data = data.assign(rain=(((data.t2m - 280) / 7 + 4) ** 2).assign_attrs(units="mm"))
    keys = {"transform": {"rain": "sqrt"}, "bounds": {"rain": [0, 30]}, "history": 2, "horizon": horizon}
    task, datamodule = fitted(data, targets=["t2m"], diagnostics=["rain"], **keys)
    batch = whole_batch(datamodule, "test")
    rain, truth = task.predict(batch).values[:, 0, -1], batch.truth[:, 0, -1].clamp_max(30)
    assert rain.max() == 30
    assert rmse((rain.sqrt() - truth.sqrt()).numpy()) < (1.1 * LEAST_ERRORS[0] if horizon else 0.02)


def test_a_series_is_predicted_from_the_maps_and_not_from_its_own_past(data):
    task, datamodule = fitted(synthetic.maps(steps=900), targets=["t2m"], series={"points": {"here": [36, 90]}})
    batch = whole_batch(datamodule, "test")
    values = task.predict(batch).values
    assert rmse(values[:, 0, 0].numpy() - batch.truth[0, 0].numpy()) / SCALES["t2m"] < 1.5 * LEAST_ERRORS[0]
    assert torch.equal(task.predict(batch.replace(past=batch.past + 50)).values, values)


def test_maps_too_large_for_eofs_keep_the_stencil(data, monkeypatch):
    monkeypatch.setattr(eofs, "WEIGHT_VALUES", 100)
    monkeypatch.setattr(anomalies, "SAMPLE_VALUES", 100)
    monkeypatch.setattr(anomalies, "BATCH_VALUES", 4000)
    task, datamodule = fitted(data, tile=[3, 4])
    assert task.rivals["linear"].arrays["eof_weights"].size == 0
    assert rmse(errors(task, datamodule)[:, 0, 1]) / SCALES["t2m"] < 1.1 * LEAST_ERRORS[0]


def test_maps_too_large_for_any_fit_cost_no_trained_run(data, tmp_path, monkeypatch):
    monkeypatch.setattr(anomalies, "WINDOW_VALUES", 100)
    outcome = train(tmp_path / "run", saved(data, tmp_path / "maps.nc"), f"{MAPS} rivals=[linear,trees]", steps=1)
    assert "linear takes whole maps" in " ".join((outcome.out + outcome.err).split())
    assert "linear" not in read_scores(tmp_path / "run").index.unique("forecast")


def test_the_baseline_is_stored_and_is_the_same_as_the_model(data, tmp_path):
    path, run = saved(data, tmp_path / "maps.nc"), tmp_path / "run"
    train(run, path, f"{MAPS} rivals=[linear,trees] model.members=2 ensemble.start=0 rollout.longest=2", steps=1)
    succeed("evaluate", f"checkpoint={run}/model.ckpt", f"output={tmp_path}/again")
    line = "train model=linear data=grid data.history=2 data.horizon=3 report=false"
    succeed(line, f"data.path={path}", f"hydra.run.dir={tmp_path}/linear")
    baseline, again = (read_scores(each)["test", "linear"] for each in (run, tmp_path / "again"))
    np.testing.assert_allclose(again, baseline, rtol=1e-6)
    model = read_scores(tmp_path / "linear")["test", "model"]
    np.testing.assert_allclose(model["t2m", "", :, "rmse"], baseline["t2m", "", :, "rmse"], rtol=1e-6)
    # A calibrated Gaussian's CRPS is its deviation over the root of π.
    assert baseline["t2m", "", 1, "crps"] == pytest.approx(baseline["t2m", "", 1, "rmse"] / np.sqrt(np.pi), rel=0.05)
    succeed(
        "explain windows=8", f"checkpoint={tmp_path}/linear/model.ckpt", f"data.path={path}", f"output={tmp_path}/why"
    )
    importance = pd.read_csv(tmp_path / "why" / "importance.csv").set_index(["target", "variable"])["change"]
    assert importance["t2m", "t2m"] > 10 * abs(importance["t2m", "msl"])


def test_downscaling_is_scored_beside_the_interpolation(data, tmp_path):
    hills = np.random.default_rng(0).uniform(0, 30, (5, 8)).astype("f4")
    data = data.assign(t2m=data.t2m.copy(data=data.t2m - hills))
    line = "train model=linear data=grid data.targets=[t2m] data.coarse.factor=2 report=false"
    succeed(line, f"data.path={saved(data, tmp_path / 'maps.nc')}", f"hydra.run.dir={tmp_path}/run")
    scores = read_scores(tmp_path / "run")["test"]
    assert scores["model", "t2m", "", 0, "rmse"] < 0.8 * scores["interpolation", "t2m", "", 0, "rmse"]


@pytest.mark.parametrize(
    ("line", "words"), [("model=trees", "Choose model=linear"), ("model=linear loss.kind=quantile", "series models")]
)
def test_trees_and_quantiles_are_refused(data, tmp_path, line, words):
    path = saved(data, tmp_path / "maps.nc")
    assert words in refusal(f"train data=grid {line}", f"data.path={path}", f"hydra.run.dir={tmp_path}/run")
