"""Each value falls into the step that holds its period, and is combined as its kind requires. The data is made up."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast import UserError
from tests.periods import HOURS, as_maps, read, station, table

DAYS = pd.date_range("2021-03-01", periods=40)


def test_amounts_are_summed_and_all_else_is_averaged(here):
    amounts = ["precipitation (mm)", "rain", "PET (mm)", "P (mm)", "Rain_mm_Tot (mm)", "precip_1h (in)", "rain_1h"]
    others = ["rain_rate (mm/h)", "snow_depth (mm)", "precip_24h (mm)", "precipitable_water (mm)", "rain_flag", "TP"]
    others += ["P-1 (m)", "sunshine_min"]
    daily = read(table(HOURS, **dict.fromkeys(amounts + others, 1.0)), step="1D")
    assert [float(each[0, 0]) for each in daily.values()] == [24] * 7 + [1] * 8
    assert [each.cell_methods for each in daily.values()] == ["time: sum"] * 7 + ["time: mean"] * 8


def test_what_a_file_states_comes_before_a_name(here):
    stated = {"rain": "time: mean", "hits": "area: mean time: sum (interval: 1 min)", "gust": "time: maximum"}
    hours = np.arange(len(HOURS)) % 24
    data = station(HOURS, **{name: (hours, {"cell_methods": method}) for name, method in stated.items()})
    assert [float(each[0, 0]) for each in read(data, step="1D").values()] == [11.5, 276, 23]


def test_an_hours_extreme_gives_the_days_and_a_days_the_months_mean(here):
    assert read(table(HOURS, tmax=np.arange(len(HOURS))), step="1D").tmax[0, 0] == 23
    assert read(table(DAYS, tmax=np.arange(40)), step="1month").tmax[0, 0] == 15


@pytest.mark.parametrize(
    ("name", "keys"), [("WD (degrees)", {}), ("wind_dir", {}), ("wind_deg", {}), ("a", {"coarsen": {"a": "direction"}})]
)
def test_directions_are_averaged_as_vectors(here, name, keys):
    swinging = np.resize([340.0, 10], len(HOURS))
    daily = read(table(HOURS, **{name: swinging, "WD_sd (degrees)": swinging}), step="1D", **keys)
    np.testing.assert_allclose([each[0, 0] for each in daily.values()], [355, 175])


def test_a_direction_that_is_not_in_degrees_gets_a_notice(here, caplog):
    read(table(HOURS, **{"Wind Dir (10s deg)": np.resize([35, 1], len(HOURS))}), step="1D")
    assert "Wind Dir: the mean is of plain numbers" in caplog.text


def test_rain_that_is_named_cumulative_gets_a_notice_with_a_key_that_works(here, caplog):
    path = table(HOURS, **{"Precip. Accum. (mm)": np.arange(len(HOURS)) / 2})
    read(path)
    assert "data.accumulation.precip_accum=running" in caplog.text
    assert read(path, step="1D", accumulation={"precip_accum": "running"})["Precip. Accum."][0, 1] == 12


def era5(running, hours=1):
    """Day n has n mm an hour, in the hours up to and including the midnight that closes it."""
    rain = np.arange(1, 11).repeat(24).reshape(10, 24) / 1000
    values = (rain.cumsum(axis=1) if running else rain).ravel()
    data = station(HOURS.shift(1), tp=(values, {"units": "m"}), t2m=(np.arange(1.0, 241), {"units": "K"}))
    return data.isel(time=slice(hours - 1, None, hours))


@pytest.mark.parametrize(("running", "hours"), [(False, 1), (True, 1), (True, 3), (True, 6)])
def test_era5s_totals_are_of_the_time_before(here, running, hours):
    at_site, on_maps = (read(each, step="1D") for each in (era5(running, hours), as_maps(era5(running, hours))))
    np.testing.assert_allclose(at_site.tp.sel(time=slice(None, "2021-06-10"))[0], 0.024 * np.arange(1, 11), rtol=1e-5)
    assert at_site.time[0] == HOURS[0]
    np.testing.assert_allclose(on_maps.tp[:, 0, 0], 0.024 * np.arange(1, 11), rtol=1e-5)
    assert on_maps.time[0] == HOURS[24]


def test_a_running_total_gives_each_hour_its_own_and_the_released_keys_each_day(here):
    np.testing.assert_allclose(read(era5(True)).tp, read(era5(False)).tp, rtol=1e-5)
    daily = read(era5(True), step="1D", coarsen={"tp": "instant"})
    np.testing.assert_allclose(daily.tp[0, :2], [0.024, 0.048], rtol=1e-5)


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("noon", [12, 22])
def test_sunshine_is_told_from_its_running_total_at_any_longitude(here, running, noon):
    sun = np.cos((np.arange(1, 241) - noon) * np.pi / 12).clip(0).reshape(10, 24)
    data = station(HOURS.shift(1), ssrd=((sun.cumsum(axis=1) if running else sun).ravel(), {"units": "J m-2"}))
    np.testing.assert_allclose(read(data).ssrd[0], sun.ravel(), atol=1e-5)


def test_wrfs_rain_is_differenced_unless_that_has_been_done(here):
    rain = np.random.default_rng(0).choice([0, 0, 0.5, 2], 240)
    for values in (rain.cumsum(), rain):
        np.testing.assert_array_equal(read(as_maps(station(HOURS, RAINNC=(values, {})))).RAINNC[1:, 0, 0], rain[1:])


def test_a_gauges_counter_gets_a_notice_and_the_key_differences_it(here, caplog):
    rain = np.random.default_rng(0).choice([0, 0, 0, 0.5, 2], 240)
    rain[120] = 0.5
    path = table(HOURS, **{"rain (mm)": rain.reshape(2, 120).cumsum(axis=1).ravel()})
    read(path)
    assert "data.accumulation.rain=running" in caplog.text
    read(as_maps(station(HOURS, tp=(rain.cumsum(), {"units": "m"}))))
    assert "data.accumulation.tp=running" in caplog.text
    np.testing.assert_array_equal(read(path, accumulation={"rain": "running"}).rain[0], [np.nan, *rain[1:]])


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London", "America/Denver", "Australia/Sydney"])
def test_local_midnights_in_utc_are_days(here, zone):
    days = pd.date_range("2021-01-01", periods=365)
    path = table(days.tz_localize(zone).tz_convert("UTC"), flow=np.arange(365))
    for keys in ({}, {"step": "1D"}, {"timezone": zone}):
        data = read(path, **keys)
        np.testing.assert_array_equal(data.flow[0], np.arange(365))
        assert data.time.to_index().equals(days) or (zone, "timezone" in keys) == ("Australia/Sydney", False)


def test_a_gauges_day_falls_into_its_date_or_by_the_key_into_the_one_before(here, caplog):
    table(DAYS, "site/flow.csv", flow=1.0)
    table(DAYS + pd.Timedelta("9h"), "site/rain.csv", **{"rain (mm)": np.arange(40)})
    data = read("site")
    assert data.time.to_index().equals(DAYS)
    np.testing.assert_array_equal(data.rain[0], np.arange(40))
    assert "data.stamp.rain=end" in caplog.text
    assert read("site", stamp={"rain": "end"}).rain.sel(time=DAYS[0]) == 1
    with pytest.raises(UserError, match=r"data\.stamp names rian.*Did you mean rain"):
        read("site", stamp={"rian": "end"})


def test_samples_fall_into_their_day_and_month(here, caplog):
    days = pd.date_range("2021", periods=365)
    visits = days[np.random.default_rng(0).choice(365, 30, replace=False)].sort_values()
    table(days, "site/flow.csv", flow=1.0)
    times = (visits + pd.to_timedelta(np.arange(30) * 17 + 500, "min")).append(visits[:1] + pd.Timedelta("23h"))
    table(times, "site/nitrate.csv", nitrate=[*range(30), 5])
    for keys in ({}, {"step": "1D"}):
        data = read("site", **keys)
        assert data.time.to_index().equals(days)
        np.testing.assert_array_equal(data.nitrate[0].sel(time=visits), [2.5, *range(1, 30)])
    assert "Those that share one are averaged" in caplog.text
    assert read("site", step="1month").nitrate.count() == visits.month.nunique()
    assert read("site/nitrate.csv", step="1D").nitrate.count() == 30


def test_weekly_samples_keep_their_days(here):
    table(DAYS, "site/flow.csv", flow=1.0)
    wednesdays = DAYS[2::7]
    table(wednesdays + pd.to_timedelta(600 + 7 * np.arange(6) ** 2, "min"), "site/nitrate.csv", nitrate=np.arange(6))
    np.testing.assert_array_equal(read("site").nitrate[0].sel(time=wednesdays), np.arange(6))


def flow_and_daily_rain(clock="0h"):
    table(HOURS, "site/flow.csv", flow=np.arange(240))
    days = HOURS[::24] + pd.Timedelta(clock)
    table(days, "site/weather.csv", **{"rain (mm)": 24 * np.arange(1, 11), "tmax": np.arange(10)})
    return "site"


def test_a_days_values_are_seen_only_in_the_hours_after_it(here):
    data = read(flow_and_daily_rain(), targets=["flow"], forcings=["rain", "tmax"])
    np.testing.assert_array_equal(data.rain[0], np.repeat([np.nan, *range(1, 10)], 24))
    np.testing.assert_array_equal(data.tmax[0], np.repeat([np.nan, *range(9)], 24))
    np.testing.assert_array_equal(read("site", step="6h").rain[0, 3:9], [np.nan, 6, 6, 6, 6, 12])
    np.testing.assert_array_equal(read("site", step="1D").rain[0], 24 * np.arange(1, 11))


@pytest.mark.parametrize(("stamp", "first_hour"), [({}, 33), ({"rain": "end"}, 9)])
def test_a_gauges_day_is_seen_once_it_has_surely_ended(here, stamp, first_hour):
    rain = read(flow_and_daily_rain("9h"), stamp=stamp).rain[0]
    np.testing.assert_array_equal(rain[first_hour - 1 : first_hour + 25], [np.nan, *[1] * 24, 2])


def test_dates_are_local_beside_times_in_a_zone(here):
    flow_and_daily_rain()
    table(HOURS.tz_localize("Etc/GMT+8"), "site/flow.csv", flow=1.0)
    rain = read("site").rain[0].dropna("time")
    assert (rain.time[0], rain[0]) == (pd.Timestamp("2021-06-02 08:00"), 1)
    evenings = HOURS[[19, 92, 140]].tz_localize("Etc/GMT+8")
    table(evenings, "site/flow.csv", flow=1.0)
    assert read("site").flow.dropna("time").time.dt.day.values.tolist() == [1, 4, 6]


def test_a_target_is_never_filled_in(here, caplog):
    assert read(flow_and_daily_rain(), targets=["rain"], forcings=["flow"]).rain.count() == 10
    assert "add data.step=1d" in caplog.text


def test_daily_maps_beside_hourly_ones_are_seen_after_their_day(here):
    as_maps(station(HOURS, t2m=(np.arange(240), {}))).to_netcdf("t2m.nc")
    as_maps(station(HOURS[::24], precip=(24 * np.arange(1, 11), {"units": "mm"}))).to_netcdf("precip.nc")
    np.testing.assert_array_equal(read(".", source="grid").precip[23:49, 0, 0], [np.nan, *[1] * 24, 2])
    daily = read(".", source="grid", step="1D")
    np.testing.assert_array_equal(daily.precip[:3, 0, 0], [np.nan, 24, 48])
    np.testing.assert_array_equal(daily.t2m[:3, 0, 0], [0, 24, 48])


def test_a_logger_may_change_its_interval_and_waver(here):
    quarters = pd.date_range(HOURS[120], periods=480, freq="15min")
    daily = read(table(HOURS[:120].append(quarters), flow=2.0, rain=[4.0] * 120 + [1] * 480), step="1D")
    assert (daily.flow.values.tolist(), daily.rain.values.tolist()) == ([[2] * 10], [[96] * 10])
    path = table(HOURS + pd.to_timedelta(np.random.default_rng(0).integers(-40, 40, 240), "s"), rain=1.0)
    assert read(path).time.to_index().equals(HOURS)
    assert read(path, step="1D").rain.values.tolist() == [[24] * 10]


def test_the_values_of_an_incomplete_step_are_counted(here, caplog):
    daily = read(table(HOURS.delete(30), flow=1.0, rain=1.0), step="1D")
    assert (daily.flow.count(), daily.rain.count()) == (10, 9)
    assert "leaves out 23 values of rain." in caplog.text


@pytest.mark.parametrize("near", [False, True])
def test_files_may_stamp_days_and_months_at_different_moments(here, near):
    times, later = (pd.date_range("2020", periods=30, freq="MS"), "14D") if near else (DAYS[:30], "12h")
    maps = as_maps(station(times, tg=(np.arange(30), {})))
    maps.isel(time=slice(12)).assign_coords(time=times[:12] + pd.Timedelta(later)).to_netcdf("old.nc")
    maps.isel(time=slice(11, None)).to_netcdf("new.nc")
    data = read(".", source="grid")
    assert data.time.to_index().equals(times)
    np.testing.assert_array_equal(data.tg[:, 0, 0], np.arange(30))


@pytest.mark.parametrize("shape", [as_maps, xr.Dataset.copy])
def test_a_month_that_is_stamped_at_its_end_is_that_month(here, shape):
    edges = np.cumsum([0, *[31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] * 2])
    described = {"units": "days since 2000-01-01", "calendar": "noleap", "bounds": "time_bnds"}
    data = shape(station(edges[1:], TREFHT=(271 + np.arange(24) % 12, {"cell_methods": "time: mean"})))
    data = data.assign(time_bnds=(("time", "nbnd"), np.stack([edges[:-1], edges[1:]], axis=1)))
    data["time"].attrs = described
    assert read(data).time.dt.strftime("%Y-%m").values[[0, -1]].tolist() == ["2000-01", "2001-12"]
    assert (read(data, step="1year").TREFHT == 276.5).all()
    assert read(data, legacy_reading=True).time.dt.month[0] == 2


@pytest.mark.parametrize("shape", [as_maps, xr.Dataset.copy])
@pytest.mark.parametrize(
    ("bounds", "starts"),
    [
        ([[15.5, 349.5], [380.5, 714.5]], ["2001-01-01", "2002-01-01"]),
        ([[0.5, 30.5], [31.5, 58.5]], ["2001-01-01", "2001-02-01"]),
        ([[0, 0.75], [1, 1.75]], ["2001-01-01", "2001-01-02"]),
        ([[0.375, 1.375], [1.375, 2.375]], ["2001-01-01", "2001-01-02"]),
        ([[0, 0], [0, 1], [1, 2]], ["2001-01-01", "2001-01-02"]),
    ],
    ids=["CDO's years", "CDO's months", "CDO's days", "gauge days", "an initial state"],
)
def test_bounds_that_are_not_whole_give_the_period_that_was_meant(here, shape, bounds, starts):
    data = shape(station(np.array(bounds)[:, 1], level=(np.arange(len(bounds)), {})))
    data["time"].attrs["units"] = "days since 2001-01-01"
    assert read(data.assign(time_bnds=(("time", "nv"), bounds))).time.to_index().equals(pd.DatetimeIndex(starts))
