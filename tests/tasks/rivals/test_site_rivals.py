"""What the ridge regression and the trees of sites learn, and what they can't know."""

import numpy as np
import pytest
import torch
import xarray as xr

from hybridcast.data.batches import Batches, batch_first
from hybridcast.data.windows import unbroken_windows
from hybridcast.tasks.rivals import ridge, sites, trees
from hybridcast.tasks.rivals.fitting import fit_rival, fit_rivals, rival_class
from tests import synthetic
from tests.running import prepared, whole_batch

NAMES = ["linear", "trees"]
ROLES = {"inputs": ["wind"], "forcings": ["rain"], "statics": ["rate"]}
JOBS = {"forecast": {"horizon": 3}, "simulation": {"horizon": 0, "history": 16}}
QUANTILES = {"loss": {"kind": "quantile", "quantiles": [0.1, 0.5, 0.9]}}
every_rival = pytest.mark.parametrize("name", NAMES)


def fitted(name, dataset, settings=None, model=None, **data):
    task, datamodule = prepared(dataset, model, settings, **ROLES | data)
    return fit_rival(rival_class(name, task.info), task, datamodule), datamodule


def nse(rival, datamodule):
    batch = whole_batch(datamodule, "test")
    truth = batch_first(batch.truth).numpy()
    return 1 - np.nanmean((rival.predict(batch).values.numpy() - truth) ** 2) / np.nanvar(truth)


def same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


@pytest.fixture(scope="module")
def data():
    data = synthetic.sites(steps=400, ids=("a", "b", "c"))
    data["flow"][0, 50:60] = data["wind"][1, 100:300:7] = data["flow"][2, 380] = np.nan
    return data


@pytest.fixture(scope="module", params=[(name, job) for name in NAMES for job in JOBS], ids="-".join)
def case(request, data):
    name, job = request.param
    return *fitted(name, data, QUANTILES, **JOBS[job]), lambda other: fitted(name, other, QUANTILES, **JOBS[job])[0]


def test_it_learns_linear_stores(case):
    rival, datamodule, _ = case
    assert nse(rival, datamodule) > {"linear": 0.99, "trees": 0.8}[rival.name]


def test_the_test_period_has_no_part_in_the_fit_and_the_training_period_has(case, data):
    rival, datamodule, refit = case
    start = np.datetime64(datamodule.info.segments_of("test")[0].first, "s")

    def raised(when):
        return data.assign({name: data[name].where(~when, data[name] + 1000) for name in ("flow", "rain", "wind")})

    assert same(refit(raised(data.time >= start)).arrays, rival.arrays)
    assert not same(refit(raised(data.time == data.time[200])).arrays, rival.arrays)


def test_a_step_ignores_the_truth_and_later_forcings_and_uses_its_own(case):
    rival, datamodule, _ = case
    batch = whole_batch(datamodule, "test")
    before = rival.predict(batch).realizations
    assert before.isfinite().all()
    assert torch.equal(rival.predict(batch.replace(truth=batch.truth + 50)).realizations, before)
    for change in (20, torch.nan):
        future = batch.future.clone()
        batch_first(future)[:, 2:] += change
        after = rival.predict(batch.replace(future=future)).realizations
        assert torch.equal(after[:, :, :2], before[:, :, :2])
        assert after.isfinite().all()
        assert (after[:, :, 2] != before[:, :, 2]).float().mean() > 0.5


def test_a_window_gives_the_same_alone_as_among_others(case):
    rival, datamodule, _ = case
    together = rival.predict(whole_batch(datamodule, "test")).realizations
    alone = rival.predict(datamodule.batches("test")[np.array([len(together[0]) - 2])]).realizations
    torch.testing.assert_close(alone[:, 0], together[:, -2], atol=1e-4, rtol=1e-4)


def test_the_quantiles_rise_and_hold_about_their_share(case):
    rival, datamodule, _ = case
    batch = whole_batch(datamodule, "test")
    quantiles, truth = rival.predict(batch).realizations, batch_first(batch.truth)
    assert (quantiles.diff(dim=0) >= 0).all()
    shares = (truth <= quantiles)[:, truth.isfinite()].float().mean(1)
    np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.13)


def test_an_unknown_site_gets_a_sensible_forecast(case):
    rival, datamodule, _ = case
    batch = whole_batch(datamodule, "test")
    truth, values = batch_first(batch.truth), rival.predict(batch.replace(site=batch.site * 0 - 1)).values
    assert rival.identifies_sites
    assert (values - truth).square().nanmean() < 0.4 * np.nanvar(truth)


@every_rival
def test_the_interval_is_wider_where_the_noise_is(name):
    data = synthetic.sites(steps=900, ids=("a", "b"))
    noise = np.random.default_rng(0).normal(size=data["flow"].shape)
    data["flow"] = data["flow"] + noise * 2 * (data["wind"] - 2).clip(0.1)
    rival, datamodule = fitted(name, data, QUANTILES, **JOBS["simulation"])
    batch = whole_batch(datamodule, "test")
    lower, _, upper = rival.predict(batch).realizations[..., 0]
    wind = batch_first(batch.future)[..., 0]
    assert (upper - lower)[wind > 5].mean() > 1.5 * (upper - lower)[wind < 3].mean()


@every_rival
def test_beside_an_ensemble_it_has_its_mean_and_a_distribution(name, data):
    plain, datamodule = fitted(name, data)
    spread, _ = fitted(name, data, model={"members": 3})
    batch = whole_batch(datamodule, "test")
    prediction = spread.predict(batch)
    assert torch.equal(prediction.values, plain.predict(batch).values)
    assert len(prediction.distribution.levels) == 19


@every_rival
def test_it_keeps_to_the_bounds(name, data):
    rival, datamodule = fitted(name, data, QUANTILES, bounds={"flow": [2, 5]})
    values = rival.predict(whole_batch(datamodule, "test")).realizations
    assert (values.min(), values.max()) == (2, 5)


@every_rival
def test_an_unknown_well_is_forecast_at_its_own_level(name):
    data = synthetic.sites(steps=300, ids=("a", "b"))
    data["flow"] = data["flow"] + xr.DataArray([400.0, 90.0], dims="site")
    rival, datamodule = fitted(name, data, statics=[], horizon=1)
    batch = whole_batch(datamodule, "test")
    errors = rival.predict(batch.replace(site=batch.site * 0 - 1)).values - batch_first(batch.truth)
    assert errors.square().mean() < data["flow"].var("time").mean().item()


@every_rival
def test_with_new_sites_in_validation_no_site_is_told_apart(name):
    rival, datamodule = fitted(name, synthetic.sites(steps=200), split={"by": "site"})
    assert not rival.identifies_sites
    assert nse(rival, datamodule) > 0.7


@every_rival
def test_sites_of_unlike_size_and_response_are_each_learned(name):
    data = synthetic.sites(steps=500, ids=("a", "b"))
    data["flow"] = data["rain"] * xr.DataArray([0.01, -100.0], dims="site")
    rival, datamodule = fitted(name, data, statics=[], horizon=1)
    batch = whole_batch(datamodule, "test")
    truth, values = batch_first(batch.truth), rival.predict(batch).values
    for site in (0, 1):
        assert (values - truth)[batch.site == site].square().mean() < 0.3 * truth[batch.site == site].var()


@every_rival
def test_it_uses_the_same_hour_of_earlier_days(name):
    data = synthetic.sites(steps=24 * 60, freq="1h", ids=("a",))
    random = np.random.default_rng(0)
    data["flow"][0] = np.repeat(random.normal(size=(6, 24)), 10, axis=0).ravel()
    rival, datamodule = fitted(name, data, history=48, horizon=6, calendar=False)
    assert nse(rival, datamodule) > 0.6


@every_rival
@pytest.mark.parametrize(
    ("freq", "data"),
    [
        ("MS", {"history": 24}),
        ("1D", {"history": 1, "horizon": 1, "inputs": [], "forcings": [], "statics": []}),
        ("1D", {"history": 1, "horizon": 0, "warmup": 0}),
        ("1D", {"targets": ["flow"], "diagnostics": ["level"], "transform": {"flow": "log", "rain": "sqrt"}}),
    ],
    ids=["monthly", "one value", "no warm-up", "a diagnostic and transforms"],
)
def test_it_serves_small_and_odd_data(name, freq, data):
    rival, datamodule = fitted(name, synthetic.sites(steps=60, freq=freq, ids=("a",)), QUANTILES, **data)
    assert rival.predict(whole_batch(datamodule, "test")).realizations.isfinite().all()


@every_rival
def test_a_constant_target_and_one_that_validation_lacks_are_predicted(name):
    data = synthetic.sites(steps=200, ids=("a", "b"))
    data["flow"][:], data["level"][:, 130:175] = 3.0, np.nan
    rival, datamodule = fitted(name, data, QUANTILES, targets=["flow", "level"])
    batch = whole_batch(datamodule, "test")
    values, level = rival.predict(batch).values, batch_first(batch.truth)[..., 1]
    np.testing.assert_allclose(values[..., 0], 3, atol=1e-3)
    assert (values[..., 1] - level).square().nanmean() < 0.5 * np.nanvar(level)


@every_rival
def test_a_simulation_takes_the_joined_windows_of_a_hybrid(name, data):
    rival, datamodule = fitted(name, data, **JOBS["simulation"])
    joined = unbroken_windows(datamodule.store.index, datamodule.windows["test"])
    batch = Batches(datamodule.store, joined, rival.info.sites)[np.arange(len(joined))]
    truth = batch_first(batch.truth)
    assert truth.shape[1] > 300
    assert (rival.predict(batch).values - truth).square().nanmean() < 0.2 * np.nanvar(truth)


def test_each_step_of_a_simulation_is_learned_from_once(data):
    rival, datamodule = fitted("linear", data, **JOBS["simulation"])
    batches = datamodule.batches("train")
    scored = batches.windows.scored_rows(len(batches.store.values))
    assert np.isfinite(rival.samples(batches, 1).truth).sum() == np.isfinite(batches.store.values[scored, 0]).sum()


def test_the_seed_fixes_the_trees_whatever_the_threads(data, monkeypatch):
    task, datamodule = prepared(data, **ROLES)
    fits = []
    for threads, seed in (1, 0), (3, 0), (1, 1):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        task.settings = task.settings.model_copy(update={"seed": seed})
        fits.append(fit_rival(trees.SiteTrees, task, datamodule).arrays)
    assert same(fits[0], fits[1])
    assert not same(fits[0], fits[2])


def test_a_large_record_is_subsampled(data, monkeypatch):
    monkeypatch.setattr(sites, "MAX_WINDOWS", 300)
    rival, datamodule = fitted("linear", data)
    samples = rival.samples(datamodule.batches("train"), 1)
    assert len(samples.truth) == 300
    assert set(samples.places) == {0, 1, 2}


def test_a_large_simulation_keeps_some_steps_of_every_window_and_each_has_its_own_truth(data, monkeypatch):
    monkeypatch.setattr(sites, "MAX_WINDOWS", 40)
    echo = data.assign(flow=data["rain"])
    rival, datamodule = fitted("linear", echo, **JOBS["simulation"])
    samples = rival.samples(datamodule.batches("train"), 1)
    assert len(samples.truth) > 100
    assert samples.truth.size <= 40 * 8
    assert nse(rival, datamodule) > 0.999


def test_trees_of_many_sites_get_the_rain_in_proportion_to_each_sites_spread(data, monkeypatch):
    monkeypatch.setattr(sites, "MANY_SITES", 3)
    monkeypatch.setattr(trees, "MANY_ROWS", 100)
    rival, datamodule = fitted("trees", data, **JOBS["simulation"])
    batch = whole_batch(datamodule, "test")
    expected = batch_first(batch.future)[..., -1].numpy() / rival.arrays["spread"][batch.site, :1]
    np.testing.assert_allclose(rival.features(batch).stepwise[..., 2], expected, rtol=1e-6)
    assert nse(rival, datamodule) > 0.8


def test_a_sample_of_extremes_holds_every_flood_and_its_weights_restore_the_mean():
    y = np.random.default_rng(0).lognormal(-1, 1.2, 50_000) - 0.75
    chosen, weight = trees.draw_extremes(y, 5000, seed=1)
    assert len(set(chosen)) == 5000
    assert set(np.argsort(y)[-100:]) <= set(chosen)
    assert y[chosen].mean() > y.mean() + 1
    assert np.average(y[chosen], weights=weight) == pytest.approx(y.mean(), abs=0.03)


def test_trees_of_many_sites_are_unbiased_by_their_sample_of_extremes(data, monkeypatch):
    """No driver explains this flow, so trees that ignored the weights would predict the mean of their sample."""
    monkeypatch.setattr(trees, "MANY_SITES", 3)
    monkeypatch.setattr(trees, "CELLS", 20_000)
    noise = data.assign(flow=data["flow"].copy(data=np.random.default_rng(0).exponential(size=data["flow"].shape) ** 2))
    rival, datamodule = fitted("trees", noise, **JOBS["simulation"])
    predicted = rival.predict(whole_batch(datamodule, "test")).values
    assert float(predicted.mean()) == pytest.approx(2, abs=0.5)


def test_a_rival_that_would_take_too_long_is_left_out_with_a_notice(data, monkeypatch, caplog):
    monkeypatch.setattr(ridge, "MAX_WORK", 1000)
    monkeypatch.setattr(trees, "CELLS", 1000)
    task, datamodule = prepared(data, **ROLES)
    assert not fit_rivals(task, datamodule, NAMES)
    assert caplog.text.count("too many variables") == 2
