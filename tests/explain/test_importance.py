import numpy as np
import pytest
import torch
from torch import nn

import hybridcast
from hybridcast.api.forecaster import Forecaster
from hybridcast.data.batches import batch_first
from hybridcast.explain.importance import inputs_of, permutation_importance
from hybridcast.explain.window_sample import WindowSample, affordable_count, candidate_windows
from tests import synthetic
from tests.explain.conftest import DELAY, delayed
from tests.explain.explained import untrained
from tests.running import prepared


def test_a_trained_model_is_traced_to_the_input_and_the_lag_that_its_target_repeats(delayed_run):
    explanation = hybridcast.load(delayed_run).explain(windows=300)
    importance = explanation["importance"].dataset.sel(target="flow")
    wind, others = importance.sel(variable="wind"), importance.drop_sel(variable="wind")
    assert importance["rmse"] < 0.3
    assert wind["rmse_increase"] > 10 * max(others["rmse_increase"].max(), wind["rmse_increase_error"] / 2)
    assert importance["lag"].attrs["units"] == "hours"
    for measure in ("lag_change", "lag_rmse_increase"):
        assert wind[measure].idxmax() == 6 * DELAY
        assert wind[measure].max() > 4 * wind[measure].drop_sel(lag=6 * DELAY).max()
    attention = explanation["attention"].dataset
    assert attention["decoder_cross_by_lag"].max(["layer", "head"]).idxmax() == 6 * DELAY


def test_the_importance_of_a_wells_past_owes_nothing_to_the_heights_of_other_wells():
    data = synthetic.sites(200, ids=("a", "b"))
    data["flow"][0] += 400
    task, datamodule = prepared(data, {"kind": "lstm", "summaries": True}, horizon=1, identify_sites=True)
    sample = WindowSample.of(task.eval(), datamodule.store, datamodule.windows["test"], 40)
    change = permutation_importance(sample, inputs_of(task))["change"].sel(target="flow")
    assert 0 < change.sel(variable="flow") < 3 * data["flow"].std("time").max()


class Delay(nn.Module):
    """Exactly the delayed last feature, so that every importance is known."""

    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def forward(self, past, future, statics):
        future = future if len(future) else torch.zeros(1, *future.shape[1:])
        series = torch.cat([past[-1:], future[-1:]], dim=1)
        return series[:, past.shape[1] - self.steps : -self.steps]


@pytest.mark.parametrize(
    ("delay", "data", "freq", "lag", "unit"),
    [
        (7, {"history": 24, "horizon": 0, "forcings": ["rain", "wind"]}, "1D", 7, "days"),
        (2, {"history": 8, "horizon": 5, "forcings": ["rain", "wind"]}, "30min", 1, "hours"),
        (4, {"history": 9, "horizon": 3, "inputs": ["rain", "wind"]}, "MS", 4, "months"),
        (90, {"history": 120, "horizon": 1, "inputs": ["rain", "wind"]}, "1D", 90, "days"),
    ],
)
def test_importance_has_the_values_that_theory_gives(delay, data, freq, lag, unit):
    dataset = delayed(delay, 1000, freq=freq)
    task, _ = prepared(dataset, calendar=False, **data)
    task.network = Delay(delay)
    importance = Forecaster(task).explain(windows=600)["importance"].dataset.sel(target="flow")
    wind = importance.sel(variable="wind")
    # Two independent values of deviation 1 differ by √2. The model's own error comes from its scaling alone.
    assert importance["rmse"] < 0.1
    assert 0.005 < wind["change_error"] < 0.1
    assert wind["change"] == pytest.approx(2**0.5, abs=0.12)
    assert wind["rmse_increase"] + importance["rmse"] == pytest.approx(float(wind["change"]), abs=0.02)
    assert (importance.drop_sel(variable="wind")[["change", "rmse_increase"]] == 0).to_dataarray("measure").all()
    assert importance["lag"].attrs["units"] == unit
    assert wind["lag"][wind["lag_change"] > 0].values.tolist() == [lag]
    assert delay > 10 or wind["lag_change"].max() == pytest.approx(2**0.5, abs=0.25)


def test_the_standard_error_matches_the_scatter_between_seeds():
    task, _ = prepared(delayed(2, 3000), calendar=False, forcings=["wind"], horizon=1)
    task.network, results = Delay(2), []
    for seed in range(16):
        task.settings = task.settings.model_copy(update={"seed": seed})
        wind = Forecaster(task).explain(windows=60)["importance"].dataset.sel(target="flow", variable="wind")
        results.append([wind["rmse_increase"], wind["rmse_increase_error"]])
    values, errors = np.array(results).T
    assert 0.6 < np.sqrt(np.mean(errors**2)) / values.std(ddof=1) < 1.6


@pytest.mark.parametrize(
    ("model", "settings"),
    [({"kind": "lstm"}, {}), ({"kind": "lstm", "members": 6}, {}), ({"kind": "lstm"}, {"loss": {"kind": "quantile"}})],
)
def test_every_kind_of_input_is_shuffled_and_only_the_past_matters_to_an_lstm(model, settings):
    roles = {"inputs": ["level"], "forcings": ["rain"], "statics": ["rate"], "identify_sites": True}
    forecaster = untrained(synthetic.sites(600), model, settings, **roles)
    explanation = forecaster.explain(windows=40)
    importance = explanation["importance"].dataset.sel(target="flow")
    assert list(explanation.children) == ["importance"]
    assert dict(zip(importance["variable"].values, importance["role"].values, strict=True)) == {
        "flow": "target",
        "level": "input",
        "rain": "forcing",
        "rate": "static",
        "time of year": "calendar",
        "site id": "site",
    }
    assert (importance["change"] > 0).all()
    assert importance["lag"].min() == 0
    assert importance["lag_change"].sel(lag=0).notnull().values.tolist() == [False, False, True, False, False, False]
    assert importance.equals(forecaster.explain(windows=40)["importance"].dataset.sel(target="flow"))


def test_an_ensembles_noise_is_not_taken_for_an_effect():
    model = {"kind": "lstm", "members": 3, "independent": True}
    forecaster = untrained(synthetic.sites(), model, targets=["flow", "level"])
    change = forecaster.explain(windows=10)["importance"]["change"]
    assert (change > 0).values.tolist() == [[True, False], [False, True]]


def test_a_site_without_observations_has_the_change_alone_and_its_static_no_value():
    dataset = synthetic.sites()
    forecaster = untrained(dataset, forcings=["rain"], statics=["rate"], history=16, horizon=0)
    importance = forecaster.explain(dataset.drop_vars("flow").isel(site=[1]), windows=20)["importance"].dataset
    assert importance["rmse_increase"].isnull().all()
    assert importance["change"].sel(variable="rain") > 0
    assert importance["change"].sel(variable="rate").isnull()


def test_a_static_map_has_its_cells_shuffled_and_the_error_is_the_first_leads():
    dataset = synthetic.maps().assign(height=(("latitude", "longitude"), np.arange(40.0).reshape(5, 8)))
    forecaster = untrained(dataset, statics=["height"], horizon=1)
    scores = forecaster.evaluate(dataset)
    importance = forecaster.explain(dataset, windows=118)["importance"].dataset
    assert importance.attrs["available_windows"] == 118
    assert "lag" not in importance.dims
    assert (importance["change"].sel(variable="height") > 0).all()
    expected = scores["rmse"].sel(forecast="model", variable=["msl", "t2m"]).squeeze()
    np.testing.assert_allclose(importance["rmse"], expected.values.reshape(2, -1)[:, 0], rtol=1e-5)


def test_the_sample_covers_the_sites_and_hours_evenly_and_shrinks_for_a_larger_network():
    dataset, counts = synthetic.sites(24 * 20 + 10, "1h"), []
    for width in (16, 512):
        task, data = prepared(dataset, {"width": width})
        index = data.store.index
        among = candidate_windows(task, data.store, index.present, None, "data.path")
        counts.append(affordable_count(task, data.store, among, 10))
    assert counts[0] == 1000 > counts[1] > 40
    sample = WindowSample.of(task, data.store, among, 100)
    assert np.bincount(index.site_of[sample.windows.first]).tolist() == [20] * 5
    assert len(np.unique(index.times[sample.windows.first] % 86_400)) > 20
    assert (sample.windows.first != sample.donors.first).all()
    assert batch_first(sample.read(sample.donors).past).shape == (100, 8, 1)
