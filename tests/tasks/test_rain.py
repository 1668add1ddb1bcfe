import numpy as np
import pytest
import scores.categorical
import scores.spatial
import torch
import xarray as xr

import hybridcast
from hybridcast.api.forecaster import Forecaster
from hybridcast.data.scaling import Scaler, Statistics
from hybridcast.io.synthetic.showers import simulate_showers
from tests import synthetic
from tests.running import MAPS, TINY, prepared, read_scores, refusal, saved, stirred, train, whole_batch


@pytest.fixture(scope="module")
def showers():
    return simulate_showers(days=40).isel(latitude=slice(7), longitude=slice(10))


@pytest.mark.parametrize("name", ["tp", "total_precipitation"])
def test_hourly_rain_is_summed_and_the_rest_sampled(showers, name):
    task, datamodule = prepared(showers.rename(tp=name), step="6h")
    rain, _, vapour = datamodule.store.values.swapaxes(0, 1)
    np.testing.assert_allclose(rain.sum(0), showers["tp"].sum("valid_time"), rtol=1e-5)
    np.testing.assert_allclose(rain[1], showers["tp"][6:12].sum("valid_time"), rtol=1e-5)
    np.testing.assert_array_equal(vapour[1], showers["tcwv"][11])
    traits = [(each.lower, each.upper, each.direct) for each in task.targets.statistics]
    assert traits == [(0, None, True), (0, 1, False), (0, None, False)]


def test_totals_that_a_sum_would_get_wrong_are_noticed(showers, caplog):
    prepared(showers.isel(valid_time=slice(5, None, 6)), step="1D", history=1, horizon=1)
    assert "tp is the total of one hour" in caplog.text
    running = showers["tp"].to_numpy().reshape(-1, 24, 7, 10).cumsum(axis=1).reshape(-1, 7, 10)
    land = showers.assign(tp=showers["tp"].copy(data=running))
    with pytest.raises(hybridcast.UserError, match="ERA5-Land"):
        prepared(land, step="6h")
    _, datamodule = prepared(land, step="1D", coarsen={"tp": "instant"}, history=1, horizon=1)
    np.testing.assert_allclose(datamodule.store.values[:, 0].sum(0), showers["tp"].sum("valid_time"), rtol=1e-5)


@pytest.mark.parametrize("model", [{}, {"members": 3}, {"kind": "seq2seq", "patch": 4}], ids=str)
@pytest.mark.parametrize("transform", [None, "log"])
def test_even_a_wild_network_keeps_maps_within_their_bounds(showers, model, transform):
    task, _ = prepared(showers, model, step="6h", transform={"tp": transform}, bounds={"tcwv": [None, 30]})
    forecast = Forecaster(stirred(task)).predict(showers.isel(valid_time=slice(48)), starts="all")
    assert forecast["tp"].min() == forecast["tcc"].min() == 0 < forecast["tp"].max()
    assert (forecast["tcc"].max(), forecast["tcwv"].max()) == (1, 30)


@pytest.mark.parametrize("settings", [{}, {"loss": {"kind": "quantile"}}], ids=["mse", "quantiles"])
def test_and_sites(settings):
    task, _ = prepared(synthetic.sites(), settings=settings, bounds={"flow": [3, 4]})
    forecast = Forecaster(stirred(task)).predict(synthetic.sites(30), starts="all")
    assert (forecast["flow"].min(), forecast["flow"].max()) == (3, 4)


def test_a_guessed_bound_gives_way_to_the_data_and_to_the_user(showers):
    anomalies = showers.assign(tp=(showers["tp"] - 1e-3).assign_attrs(units="m"))
    task, _ = prepared(anomalies, bounds={"tcc": None})
    assert [each.lower for each in task.targets.statistics] == [None, None, 0]


def test_beyond_a_bound_only_the_gradient_that_leads_back_passes():
    values = torch.tensor([-1.0, -1.0, 1.0]).reshape(1, 3, 1).requires_grad_()
    Scaler([Statistics(lower=0)], 0).bounded(values).backward(torch.tensor([-2.0, 2.0, 2.0]).reshape(1, 3, 1))
    assert values.grad.flatten().tolist() == [-2, 0, 2]


@pytest.mark.parametrize(
    ("data", "targets"),
    [(synthetic.maps(), ["msl", "t2m"]), (synthetic.sites(), ["flow", "level"])],
    ids=["maps", "sites"],
)
def test_untrained_a_direct_target_is_its_mean_and_another_persists(data, targets):
    task, datamodule = prepared(data, targets=targets, direct={targets[0]: True})
    forecast = Forecaster(task).predict(data).isel(init_time=0, lead_time=-1)
    np.testing.assert_allclose(forecast[targets[0]], datamodule.info.statistics[targets[0]].mean, rtol=1e-6)
    np.testing.assert_allclose(forecast[targets[1]], data[targets[1]].isel(time=-1), rtol=1e-6)
    assert torch.isfinite(task.loss(whole_batch(datamodule)))


def test_csi_and_fss_are_the_scores_packages(showers, here):
    flat = (
        showers[["tp", "tcwv"]]
        .rename(latitude="y", longitude="x")
        .assign_coords(y=1e3 * np.arange(7), x=1e3 * np.arange(10))
    )
    for axis in "yx":
        flat[axis].attrs = {"standard_name": f"projection_{axis}_coordinate", "units": "m"}
    line = f"{MAPS} data.horizon=1 data.thresholds.tp=0.0005 data.neighbourhoods=[1,5]"
    assert "CSI of tp ≥ 0.0005 m" in train("run", saved(flat, "data.nc"), line).out
    ours = hybridcast.load("run").evaluate(flat).sel(forecast="persistence", variable="tp", lead=1)
    before, truth = flat["tp"][1:-1].drop_vars("valid_time"), flat["tp"][2:].drop_vars("valid_time")
    events = scores.categorical.ThresholdEventOperator(default_event_threshold=0.0005)
    assert ours["csi_0.0005"] == pytest.approx(float(events.make_contingency_manager(before, truth).threat_score()))
    theirs = scores.spatial.fss_2d(before, truth, event_threshold=0.0005, window_size=(1, 1), spatial_dims=("y", "x"))
    assert ours["fss_0.0005_1"] == pytest.approx(float(theirs))
    f, o = (
        (each >= 0.0005).astype(float).rolling(y=5, x=5, center=True, min_periods=1).mean() for each in (before, truth)
    )
    assert ours["fss_0.0005_5"] == pytest.approx(float(1 - ((f - o) ** 2).sum() / (f**2 + o**2).sum()), rel=1e-5)


def test_sites_get_a_csi_each(simulation_run, here):
    data, model = xr.load_dataset(simulation_run.parent / "data.nc"), hybridcast.load(simulation_run)
    ours = model.evaluate(data, options={"thresholds": {"flow": 5}})["csi_5"].sel(forecast="model", site="birch")
    forecast = model.predict(data)["flow"].sel(site="birch")
    f, o = forecast >= 5, data["flow"].sel(site="birch", time=forecast["time"]) >= 5
    assert ours.item() == pytest.approx(float((f & o).sum() / (f | o).sum()))
    assert "csi_5" not in read_scores(simulation_run).index.get_level_values("metric")


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("data.bounds.t2=[0,1]", "Did you mean t2m?"),
        ("data.bounds.t2m=[1,0]", "[lower,upper]"),
        ("data.direct.t2=true", "not a target"),
        ("data.thresholds.t2=1", "not a target"),
        ("data.neighbourhoods=[4]", "odd"),
    ],
)
def test_mistakes_are_named(map_run, here, line, expected):
    assert expected in refusal(f"train {TINY} {MAPS} data.path={map_run.parent}/data.nc {line}")


def test_a_setting_holds_for_all_of_a_variables_levels():
    data = synthetic.maps()[["t2m"]].rename(t2m="t").expand_dims(level=[500, 850])
    task, _ = prepared(data, bounds={"t": [0, 400], "t_850": [1, 400]}, thresholds={"t": 280})
    assert [each.lower for each in task.targets.statistics] == [0, 1]
    scores = Forecaster(task).evaluate(data.rename(t="ta"), options={"names": {"t": "ta"}})
    assert scores["csi_280"].sel(forecast="model").notnull().all()
