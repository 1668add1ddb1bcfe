import numpy as np
import pytest
import torch

from hybridcast import UserError
from hybridcast.data.statistics import Moments
from tests import synthetic
from tests.running import prepared


def test_50_million_float32_values_near_280():
    block = (280 + 0.01 * np.random.default_rng(0).standard_normal(1_000_000)).astype("f4")
    moments = Moments(block + np.float32(0.125 * (k % 2)) for k in range(50))
    assert moments.count == 50_000_000
    assert moments.mean == pytest.approx(block.mean(dtype="f8") + 0.0625, rel=1e-12)
    assert moments.variance == pytest.approx(block.var(dtype="f8") + 0.0625**2, rel=1e-9)


def test_they_are_those_of_the_training_steps_and_sites():
    data = synthetic.sites()
    info = prepared(data, statics=["rate"], split={"by": "site", "train": "2001-02"})[0].info
    seen = data.sel(site=[each.site for each in info.segments if each.split == "train"], time="2001-02")
    for name in ("flow", "rate"):
        found, values = info.statistics[name], seen[name].astype(float)
        assert (found.mean, found.std) == pytest.approx((values.mean().item(), values.std().item()), rel=1e-6)


@pytest.mark.parametrize("transform", ["log", "sqrt"])
def test_a_transform_standardises_takes_zeros_and_is_undone(transform):
    data = synthetic.sites()
    data["flow"][:, ::7] = 0
    scaler = prepared(data, transform={"flow": transform})[0].targets
    values = torch.tensor(data.flow.values[:, :140, None])
    scaled = scaler(values)
    assert (scaled.mean().item(), scaled.std(correction=0).item()) == pytest.approx((0, 1), abs=1e-5)
    assert (scaled**3).mean() < (((values - values.mean()) / values.std()) ** 3).mean() - 1
    torch.testing.assert_close(scaler.inverse(scaled), values, atol=1e-4, rtol=1e-5)
    assert scaler.inverse(torch.full((1, 1, 1), -50.0)).item() == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"targets": ["signed"], "transform": {"signed": "log"}}, "needs values of 0 or more"),
        ({"transform": {"flw": "log"}}, "Did you mean flow"),
        ({"forcings": ["late"]}, "late has no value in the training split"),
    ],
)
def test_what_cannot_be_scaled(keys, message):
    data = synthetic.sites()
    with pytest.raises(UserError, match=message):
        prepared(data.assign(signed=data.flow - 3, late=data.rain.where(data.time > data.time[150])), **keys)


def test_the_climatology_follows_the_year_and_the_day():
    data = synthetic.sites(steps=4 * 365 * 4, freq="6h", ids=["a", "b"])
    year, day = np.cos(2 * np.pi * data.time.dt.dayofyear / 365.25), data.time.dt.hour / 6
    data["flow"] = 10 * data.rate + year + day
    task, datamodule = prepared(data)
    index = datamodule.store.index
    usual, stood_in = task.info.climatology.at(np.arange(2), index.time_axis.phases(index.times.reshape(2, -1)))
    assert not stood_in
    np.testing.assert_allclose(usual[..., 0], data.flow, atol=0.06)


def test_the_training_mean_stands_in_for_an_unseen_season_or_site():
    data = synthetic.sites(ids=["a", "b"])
    climatology = prepared(data)[0].info.climatology
    usual, stood_in = climatology.at(np.array([1, -1]), np.array([[[0, 0.8]], [[0, 0.1]]]))
    assert stood_in
    np.testing.assert_allclose(usual.ravel(), [data.flow[1, :140].mean(), data.flow[:, :140].mean()], rtol=1e-5)
