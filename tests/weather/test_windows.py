"""Which of an archive's values a window is given."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.batches import Batches, batch_first
from hybridcast.data.cache import cached_store
from hybridcast.data.forecasts.coverage import reached_windows
from hybridcast.data.forecasts.splits import archive_period
from hybridcast.data.sources import Source
from hybridcast.data.splits import assign_splits
from hybridcast.data.windows import Forecast, open_windows
from tests import synthetic
from tests.running import saved
from tests.weather.archives import noisy, numbered, of_values

DAILY = synthetic.sites(steps=40, ids=("007",))
DAYS = pd.date_range("2001-01-01", periods=40)
START = "2001-01-11"  # The day of run 10.


def days(*leads):
    return [f"{lead}D" for lead in leads]


def hours(leads):
    return [f"{lead}h" for lead in leads]


@pytest.fixture
def read(tmp_path):
    """Return a function that gives the store of some observations and their archive."""

    def store(observed, archive, forecasts=None, **keys):
        totals = dict.fromkeys(archive, "step")  # Values that grow with the lead would pass for running totals.
        forecasts = {"path": str(saved(archive, tmp_path / "archive.nc")), "accumulation": totals} | (forecasts or {})
        data = {"source": "series", "targets": ["flow"], "forcings": ["rain"], "history": 4, "horizon": 3} | keys
        path = str(saved(observed, tmp_path / "observed.nc"))
        data = DataSettings(path=path, forecasts=forecasts, legacy_reading=False, **data)
        return cached_store(Source(data), data)

    return store


def window_at(store, start, history=4, horizon=3):
    windows = open_windows(store.index, Forecast(history, horizon))
    return windows[store.index.time_axis.dates(store.index.times[windows.last_seen]) == np.datetime64(start)]


def batch_at(store, start=START, **shape):
    return Batches(store, window_at(store, start, **shape), store.index.sites)[np.arange(1)]


def future(store, start=START, **shape):
    """The (step, forcing, *space) forcings of the first site's window, or the (step, *space) of a single one."""
    return batch_first(batch_at(store, start, **shape).future)[0].squeeze(1).numpy()


@pytest.mark.parametrize(
    ("hour", "delay", "expected"),
    [
        (0, "0h", [1001, 1002, 1003]),  # The run of the next midnight is issued after the day.
        (0, "23h", [1001, 1002, 1003]),
        (0, "1d", [902, 903, 904]),
        (0, "-6h", [1100, 1101, 1102]),
        (12, "6h", [1001, 1002, 1003]),
        (12, "12h", [902, 903, 904]),
    ],
)
def test_a_day_sees_the_runs_that_are_delivered_before_it_ends(read, hour, delay, expected):
    archive = numbered(DAYS + pd.Timedelta(hours=hour), days(0, 1, 2, 3, 4))
    store = read(DAILY, archive, {"delay": delay})
    assert future(store).tolist() == expected
    np.testing.assert_array_equal(batch_at(store).past[1, :, 0], DAILY["rain"][0, 7:11])


@pytest.mark.parametrize(("delay", "expected"), [("0h", [2002, 2004, 2006]), ("1h", [1903, 1905, 1907])])
def test_an_instant_sees_the_runs_that_are_delivered_by_its_time(read, delay, expected):
    noon = synthetic.sites(steps=40, start="2001-01-01T12:00", ids=("007",))
    issued = pd.date_range("2001-01-01T12:00", periods=80, freq="12h")
    store = read(noon, numbered(issued, hours(range(0, 96, 12)), name="wind"), {"delay": delay}, forcings=["wind"])
    assert future(store, "2001-01-11T12:00").tolist() == expected


def test_a_month_sees_the_run_of_its_own_first_day(read):
    monthly = synthetic.sites(steps=40, freq="MS", ids=("007",))
    archive = numbered(monthly["time"].to_numpy(), days(0, 31, 61, 91), name="wind")
    assert future(read(monthly, archive, forcings=["wind"]), "2001-11-01").tolist() == [1001, 1002, 1003]


def test_a_missing_run_or_value_falls_back_on_the_last_one(read, caplog):
    archive = numbered(DAYS, days(1, 2, 3, 4, 5))
    archive["wind"] = archive["rain"].copy()
    archive["rain"][0, 9, 2] = np.nan
    store = read(DAILY, archive.drop_isel(issue_time=10), forcings=["rain", "wind"])
    assert future(store).T.tolist() == [[901, 803, 903], [901, 902, 903]]
    reached_windows(store, window_at(store, START), "the test")
    assert "For rain, wind in the test, 1 of 1 start fall back on an earlier run" in caplog.text
    caplog.clear()
    reached_windows(store, window_at(store, "2001-01-20"), "the test")
    assert not caplog.text


def test_what_no_run_has_is_the_recent_mean_unless_it_is_known(read, caplog):
    archive, history = numbered(DAYS, days(1, 2)), DAILY.isel(site=0, time=slice(7, 11)).mean()
    store = read(DAILY, archive, {"known": ["level"]}, forcings=["rain", "wind", "level"])
    rain, wind, level = future(store).T
    np.testing.assert_allclose(rain, [1000, 1001, history["rain"]], rtol=1e-6)
    np.testing.assert_allclose(wind, [history["wind"]] * 3, rtol=1e-6)
    np.testing.assert_array_equal(level, DAILY["level"][0, 11:14])
    reached_windows(store, window_at(store, START), "the test")
    assert "no run has 33% of the values, from lead 3 on. The recent mean stands in." in caplog.text


def test_the_recent_mean_keeps_the_time_of_day(read):
    observed = synthetic.sites(steps=80, freq="6h", ids=("007",))
    observed["wind"][:] = np.arange(80) % 4
    store = read(observed, numbered(DAYS, hours([6, 12, 18])), forcings=["rain", "wind"])
    assert future(store, history=9, horizon=5)[:, 1].tolist() == [1, 2, 3, 0, 1]


def test_finer_leads_make_days_by_each_variables_period_and_unit(read):
    leads = np.arange(6, 97, 6)
    archive = of_values(leads / 1000, DAYS, hours(leads), units="m", cell_methods="time: sum")
    archive["wind"] = of_values(3.6 * leads, DAYS, hours(leads), units="km h-1")["rain"]
    archive["tmax"] = of_values(273.15 + leads, DAYS, hours(leads), units="K")["rain"]
    observed = DAILY.assign(tmax=DAILY["wind"].assign_attrs(units="degC"))
    rain, wind, tmax = future(read(observed, archive, forcings=["rain", "wind", "tmax"])).T
    np.testing.assert_allclose(rain, [30 + 36 + 42 + 48, 54 + 60 + 66 + 72, 78 + 84 + 90 + 96], rtol=1e-5)
    np.testing.assert_allclose(wind, [33, 57, 81], rtol=1e-5)  # The first is the mean of 24, 30, 36 and 42.
    np.testing.assert_allclose(tmax, [42, 66, 90], rtol=1e-5)


def test_coarser_leads_are_interpolated_and_their_totals_shared_out(read):
    hourly = synthetic.sites(steps=400, freq="1h", ids=("007",))
    hourly["rain"].attrs["units"] = "mm"
    archive = of_values([3, 9], DAYS, hours([3, 6]), units="mm")
    archive["wind"] = of_values([3, 9], DAYS, hours([3, 6]), units="m s-1")["rain"]
    rain, wind = future(read(hourly, archive, forcings=["rain", "wind"]), horizon=6).T
    np.testing.assert_allclose(rain, [1, 1, 1, 3, 3, 3], rtol=1e-6)
    np.testing.assert_allclose(wind[2:], [3, 5, 7, 9], rtol=1e-6)


def test_sites_are_matched_by_their_ids(read, caplog):
    observed = synthetic.sites(steps=40, ids=("007", "birch", "cedar"))
    archive = of_values(1, DAYS, days(1, 2, 3), sites=("other", "cedar", "007"))
    archive["rain"] *= xr.DataArray([1, 2, 3], dims="site")
    store = read(observed, archive)
    windows = reached_windows(store, window_at(store, START), "the test")
    assert Batches(store, windows, store.index.sites)[np.arange(2)].future[0, 0].tolist() == [3, 2]
    assert len(windows) == 2
    assert "lacks the sites birch" in caplog.text


def test_maps_are_matched_by_their_cells_and_cut_into_tiles(read):
    maps = synthetic.maps(steps=40)
    archive = noisy(maps["t2m"], step="6h", noise=0).isel(latitude=slice(None, None, -1))
    store = read(maps.isel(latitude=slice(1, 4)), archive, source="grid", targets=["msl"], forcings=["t2m"])
    windows = window_at(store, "2001-01-03")
    np.testing.assert_array_equal(future(store, "2001-01-03"), store.values[windows.future_rows[0], 1])
    cells = np.array([[[1], [2]]]), np.array([[[7, 0, 1]]])
    tile = Batches(store, windows, ("",)).weather.read(windows, cells)
    np.testing.assert_array_equal(tile[0, :, 0], future(store, "2001-01-03")[:, 1:3][..., [7, 0, 1]])


def test_post_processing_has_the_members_their_leads_and_windows_in_a_patchy_record(read):
    archive = numbered(DAYS, days(1, 2), name="flow").expand_dims(member=2).drop_isel(issue_time=10)
    store = read(DAILY.isel(time=[9, 11, 12, 13, 15, 16, 17, 20]), archive, forcings=[])
    batch = batch_at(store)
    np.testing.assert_array_equal(batch.streams["issued/flow"][..., 0], [[901, np.nan, np.nan]] * 2)
    np.testing.assert_array_equal(batch.streams["lead/flow"][0, :, 0], [2, np.nan, np.nan])
    assert batch.streams["earlier/flow"][0, :, 0].tolist() == [600, 700, 800, 900]
    assert batch.past[0, :, 0].isnan().tolist() == [True, True, False, True]
    assert batch.truth[0, :, 0].isnan().tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("issued", "edges"),
    [
        (slice(None), [0, 1400, 1700, 1999]),
        (slice(1600, 1797), [0, 1650, 1701, 1799]),  # Half of a short archive is tested, and later days are unused.
        (slice(1995, None), [0, 1400, 1700, 1999]),  # A few runs can't be divided.
    ],
)
def test_the_default_splits_follow_the_archive(read, issued, edges):
    observed = synthetic.sites(steps=2000, ids=("007",))
    store = read(observed, noisy(observed["rain"], issued, leads=(1, 2, 3)))
    data = DataSettings(source="series", history=4, horizon=3)
    segments = assign_splits(store.index, data, archive_period(store, 3))
    assert [each.split for each in segments] == ["train", "val", "test"]
    found = np.searchsorted(store.index.times, [*(each.first for each in segments), segments[-1].last])
    np.testing.assert_allclose(found, edges, atol=1)


@pytest.mark.parametrize(
    ("archive", "keys", "words"),
    [
        ({"name": "xyz"}, {}, "data.forecasts.names.rain=xyz"),
        ({"units": "K"}, {}, "rain is in K in data.forecasts, and in mm day-1"),
        ({"sites": ("a", "b")}, {}, "Give them the same ids"),
        ({}, {"horizon": 0}, "Give a horizon of 1 or more"),
        ({}, {"forecasts": {"known": ["wind"]}}, "data.forecasts.known names wind"),
    ],
)
def test_an_archive_that_does_not_suit_the_run_is_refused(read, archive, keys, words):
    with pytest.raises(UserError, match=words):
        read(DAILY, numbered(DAYS, days(1, 2), **archive), **keys)
