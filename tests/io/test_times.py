"""Times as providers write them: in odd units, in zones, and as the ranges of GRIB's steps. The data is made up."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast import UserError
from tests.periods import HOURS, as_maps, read, station, table

pytestmark = pytest.mark.usefixtures("here")


def counted(values, units):
    data = station(values, level=(np.arange(len(values)), {}))
    data["time"].attrs = {"units": units} if units else {}
    return data


@pytest.mark.parametrize("shape", [as_maps, xr.Dataset.copy])
@pytest.mark.parametrize(
    ("values", "units", "first", "freq"),
    [
        (1800.0 * np.arange(9), "seconds since 2021-06-01 06:00:00 0:00", "2021-06-01 06:00", "30min"),
        (np.arange(9), "hours since 2021-06-01 06:00:00 -6:00", "2021-06-01 12:00", "h"),
        (np.arange(9), "hours since 2021-06-01T06:00:00+0530", "2021-06-01 00:30", "h"),
        (np.arange(9), "hours since 2021-06-01 06:00 EST", "2021-06-01 11:00", "h"),
        (np.arange(9), "days since 2021-06-01 00:00:00 +10:00", "2021-06-01", "D"),
        (np.float32(44195 + np.arange(99) / 24), "days since 1900-01-01", "2021", "h"),
        (np.float32(44195 + np.arange(99) / 144), "days since 1900-01-01", "2021", "10min"),
        (np.round(np.arange(99) / 24, 4), "days since 2021-01-01", "2021", "h"),
        (np.arange(9) / 10, "days since 2021-01-01", "2021", "144min"),
        (200101 + np.arange(9), "YYYYMM", "2001", "MS"),
        (200101 + np.arange(9), "", "2001", "MS"),
        (2001010100 + np.arange(9), "yyyymmddhh", "2001", "h"),
        (np.round(2001 + (np.arange(30) + 0.5) / 12, 3), "year A.D.", "2001", "MS"),
    ],
)
def test_odd_units_give_the_times_that_were_meant(shape, values, units, first, freq):
    times = read(shape(counted(values, units))).time.to_index()
    assert times.equals(pd.date_range(first, periods=len(values), freq=freq))


@pytest.mark.parametrize("shape", [as_maps, xr.Dataset.copy])
def test_times_without_an_origin_take_it_from_the_key(shape):
    seconds, bare = shape(counted(3600.0 * np.arange(9), "second")), shape(counted(np.arange(9), ""))
    with pytest.raises(UserError, match=r"holds no dates.*data\.time_origin"):
        read(seconds)
    with pytest.raises(UserError, match=r"data\.time_origin=2021-06-01 makes no dates of time"):
        read(bare, time_origin="2021-06-01")
    for data, origin in ((seconds, "2021-06-01"), (bare, "hours since 2021-06-01")):
        assert read(data, time_origin=origin).time.to_index().equals(HOURS[:9])


@pytest.mark.parametrize("first", ["2021-03-12 05:00", "2021-11-05 04:00"])
def test_a_zone_in_a_column_or_in_the_stamps_carries_over_a_change_of_the_clocks(first):
    utc = pd.date_range(first, periods=120, freq="h")
    local = utc.tz_localize("UTC").tz_convert("America/New_York")
    assert read(table(local.tz_localize(None), tz_cd=local.strftime("%Z"), flow=1.0)).time.to_index().equals(utc)
    assert read(table(local.tz_localize(None), tz="America/New_York", flow=1.0)).time.to_index().equals(utc)
    assert read(table(local.strftime("%Y-%m-%d %H:%M %Z"), flow=1.0)).time.to_index().equals(utc)


@pytest.mark.parametrize("values", [np.arange(len(HOURS)) / 10, np.arange(len(HOURS)) % 9])
def test_a_measured_tz_is_no_zone(values):
    assert read(table(HOURS, Tz=values, flow=1.0)).time.to_index().equals(HOURS)


def test_a_column_of_zones_that_are_not_all_known_is_refused():
    with pytest.raises(UserError, match=r"'IST' in column tz is no zone.*data\.timezone"):
        read(table(HOURS[:4], tz=["GMT", "GMT", "IST", "IST"], flow=1.0))
    assert read(table(HOURS, tz="LST", flow=1.0)).time.to_index().equals(HOURS)


def test_a_gauge_that_is_read_each_local_morning_keeps_its_dates():
    mornings = pd.date_range("2021-03-20 09:00", periods=30)
    assert read(table(mornings.tz_localize("Australia/Sydney"), rain=1.0)).time.to_index().equals(mornings)


@pytest.mark.parametrize(
    "columns",
    [
        {"date": HOURS.date, "hour": HOURS.hour + 1},
        {"time": [f"{time:%Y-%m-%d} {time.hour + 1:02}:00" for time in HOURS]},
        {"TIMESTAMP": HOURS.shift(1), "RECORD": range(240)},
        {"period_end": HOURS.shift(1)},
    ],
    ids=lambda columns: "-".join(columns),
)
def test_a_table_may_show_that_its_times_close_their_periods(columns):
    pd.DataFrame(columns | {"rain": HOURS.day}).to_csv("a.csv", index=False)
    np.testing.assert_array_equal(read("a.csv", step="1D").rain[0], 24 * np.arange(1, 11))


def grib(ranges, kind="accum", edition=2, name="tp"):
    """Write a file for each step. The rate of the hour that ends at lead n is n."""
    eccodes = pytest.importorskip("eccodes")
    for start, end in ranges:
        handle = eccodes.codes_grib_new_from_samples(f"regular_ll_sfc_grib{edition}")
        steps = {"stepRange": str(end)} if kind == "instant" else {"stepType": kind, "stepRange": f"{start}-{end}"}
        for key, value in {"dataDate": 20210601, "dataTime": 0, "shortName": name, **steps}.items():
            eccodes.codes_set(handle, key, value)
        total = sum(range(start + 1, end + 1)) / (end - start if kind == "avg" else 1)
        eccodes.codes_set_values(handle, np.full(eccodes.codes_get_size(handle, "values"), float(total)))
        with Path(f"f{end:03}.grib").open("ab") as file:
            file.write(eccodes.codes_get_message(handle))
        eccodes.codes_release(handle)
    return "."


ENDS = range(6, 25, 6)
BUCKETS = [((end - 1) // 12 * 12, end) for end in ENDS]
SINCE_START = [(0, end) for end in ENDS]


@pytest.mark.parametrize(
    ("ranges", "keys"),
    [
        (BUCKETS, {}),
        ([(0, 0), *SINCE_START], {}),
        ([(0, 0), *SINCE_START], {"kind": "instant", "edition": 1}),
        ([*SINCE_START, *((end - 6, end) for end in ENDS[1:])], {}),
    ],
    ids=["buckets", "since the start", "unstated", "two totals"],
)
def test_each_grib_step_gets_its_own_part_of_a_total(caplog, ranges, keys):
    path = grib(ranges, **keys)
    np.testing.assert_array_equal(read(path, source="grid").tp[:, 0, 0], [21, 57, 93, 129])
    np.testing.assert_array_equal(read(path, source="grid", step="1D").tp[:, 0, 0], [300])
    assert "ERA5" not in caplog.text


def test_each_grib_step_gets_its_own_part_of_a_mean():
    (means,) = read(grib(BUCKETS, "avg", name="prate"), source="grid").values()
    np.testing.assert_allclose(means[:, 0, 0], [3.5, 9.5, 15.5, 21.5])


def test_the_part_after_a_missing_step_is_left_out(caplog):
    totals = read(grib([(0, end) for end in (1, 2, 4, 5, 6)]), source="grid").tp[:, 0, 0]
    np.testing.assert_array_equal(totals, [1, 2, np.nan, 5, 6])
    assert "the steps that they run on from are missing" in caplog.text
