"""Every decoded value is checked, and a wild one is named with its place and time."""

import numpy as np
import pytest

from hybridcast.data import decoding, store
from hybridcast.data.screening import Screen, screening_notices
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


def screened(name, values, **attributes):
    screen = Screen(name, attributes)
    screen.add(np.array(values, np.float32), lambda position: "here")
    screen.end_site()
    return " ".join(screening_notices([screen]))


@pytest.mark.parametrize(
    ("name", "values", "remedy"),
    [
        ("WVHT", [1, 2.5, 99, 1.5, 99], "data.missing_values.WVHT=99"),
        ("snow depth", [10, 997, 30, 998, 999, 997, 998], "'data.missing_values.snow_depth=[997,998,999]'"),
        ("snow", [0, 0, 997, 0], "data.missing_values.snow=997"),
        ("2m_wind", [1, 2, -99.9], "data.missing_values._2m_wind=-99.9"),
        ("precipitation", [0, -1, 25, 3], "data.missing_values.precipitation=-1"),
        ("RH", [0, -1, 25, 110, 0, -1], "data.missing_values.RH=-1"),
        ("rain", -np.arange(20), "Check its sign"),
    ],
)
def test_a_likely_code_is_named_with_the_key_that_masks_it(name, values, remedy):
    assert remedy in screened(name, values)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("pressure", range(985, 1000)),
        ("pressure", [996, 997, 998, 997]),
        ("humidity", [*range(60, 100), 99, 99]),
        ("tp", [0, 0, 0.01, -1e-8, -1e-8]),
        ("precipitation_anomaly", [3, -1, 2, -4]),
        ("tmin", [-1, -1, 0, *range(25)]),
        ("terrain", [-3, 10, 200]),
    ],
)
def test_true_values_are_no_codes(name, values):
    assert not screened(name, list(values))


def test_a_site_in_one_block_has_the_outliers_that_it_has_in_several():
    random, found = np.random.default_rng(0), 0
    for _ in range(200):
        values = random.gamma(1, 1, 80) * (random.random(80) < random.random()) + random.choice([0, 10, -300])
        values[:2] = np.nan, 10 ** random.uniform(1, 5)
        screens = Screen("whole"), Screen("in parts")
        for screen, parts in zip(screens, (1, 2), strict=True):
            for block in np.split(values.astype(np.float32), parts):
                screen.add(block, lambda position: "here")
            screen.end_site()
        assert screens[0].outliers == screens[1].outliers
        found += bool(screens[0].outliers)
    assert 20 < found < 180


def test_sites_that_are_screened_together_have_the_outliers_that_each_has_alone():
    random = np.random.default_rng(0)
    sites = [random.gamma(1, 1, random.integers(40, 90)) + random.choice([0, 10, -300]) for _ in range(200)]
    for values in sites:
        values[:2] = np.nan, 10 ** random.uniform(1, 5)
    edges = np.cumsum([0, *map(len, sites)])
    alone, together = Screen("alone"), Screen("together")
    for start, values in zip(edges, sites, strict=False):
        alone.add(values.astype(np.float32), lambda position, start=start: f"in row {start + position[0]}")
        alone.end_site()
    together.add_sites(np.concatenate(sites).astype(np.float32), edges, lambda position: f"in row {position[0]}")
    assert together.outliers == alone.outliers
    assert 20 < len(alone.outliers) < 180
