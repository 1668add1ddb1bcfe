"""Every decoded value is checked, and a wild one is named with its place and time."""

import numpy as np
import pytest

from hybridcast.data import decoding, store
from tests import synthetic
from tests.running import prepared, saved, succeed, train


@pytest.mark.parametrize("value", [1e20, 1e9, -1e9])
def test_one_wild_value_in_any_block_of_maps_is_named(value, monkeypatch, caplog):
    for module in (store, decoding):
        monkeypatch.setattr(module, "BLOCK_VALUES", 800)
    maps = synthetic.maps()
    maps["t2m"][41, 1, 2] = value
    prepared(maps)
    assert f"{value:g}" in caplog.text
    assert "latitude 36, longitude 90 on 2001-01-11T06:00" in caplog.text


def test_a_site_is_judged_by_its_own_values(caplog):
    sites = synthetic.sites()
    sites["flow"][0] *= 1e6
    sites["flow"][2, 40] = 1e6
    prepared(sites)
    assert "flow is 1e+06 at birch on 2001-02-10" in caplog.text
    assert "at 007" not in caplog.text


def test_a_mean_over_time_does_not_hide_a_fill_value(caplog):
    maps = synthetic.maps(400)
    maps["t2m"][41, 1, 2] = -9999
    prepared(maps, step="1d", coarsen={"t2m": "mean", "msl": "mean"})
    assert "-9999 in t2m (first at latitude 36, longitude 90 on 2001-01-11T06:00)" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_floods_showers_and_drizzle_are_no_outliers(seed, caplog):
    random, sites = np.random.default_rng(seed), synthetic.sites(2000)
    shape = sites["flow"].shape
    sites["flow"][:] = random.lognormal(0, 2, shape)
    sites["rain"][:] = random.gamma(0.3, 20, shape) * (random.random(shape) < 0.03)
    sites["wind"][:] = np.where(random.random(shape) < 0.2, random.gamma(1, 5, shape), 1e-9 * random.random(shape))
    prepared(sites, forcings=["rain", "wind"])
    assert not [record.message for record in caplog.records if record.levelname == "WARNING"]


def test_inspect_and_a_run_from_the_cache_name_it_too(here):
    sites = synthetic.sites(60)
    sites["flow"][2, 40] = 1e9
    path, keys = saved(sites, "data.nc"), "data=series data.targets=[flow] data.history=4 data.horizon=1"
    notice = "flow is 1e+09 at birch on 2001-02-10"
    assert notice in succeed(f"inspect {keys} data.path={path}").out
    for run in ("first", "second"):
        assert train(run, path, f"model=lstm {keys}", steps=0).err.count(notice) == 1
