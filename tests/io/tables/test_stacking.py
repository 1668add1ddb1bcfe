"""Tables with a column for each hour or date, and those that only look so."""

import logging

import numpy as np
import pandas as pd
import pytest

from hybridcast.core.errors import UserError

DAYS = pd.date_range("2021-01-01", periods=5)
BY_HOUR = pd.DataFrame(np.arange(120).reshape(5, 24) / 4, DAYS.rename("date"))


@pytest.mark.parametrize(("header", "first"), [("H{:02}", 1), ("{}", 1), ("{:02}:00", 0), ("Hour {}", 0)])
@pytest.mark.parametrize("in_parts", [False, True])
def test_a_column_for_each_hour_gives_an_hourly_series(read, header, first, in_parts):
    table = BY_HOUR.rename(columns=lambda hour: header.format(hour + first))
    if in_parts:
        table.index = pd.MultiIndex.from_arrays([DAYS.year, DAYS.month, DAYS.day], names=["year", "month", "day"])
    load = read(table.to_csv(), ["load"], name="load.csv")["load"]
    np.testing.assert_array_equal(load[0], np.arange(120) / 4)
    np.testing.assert_array_equal(load.time, pd.date_range(DAYS[0], periods=120, freq="h").shift(first))
    assert load.attrs.get("stamp") == ("end" if first else None)


def test_numbered_columns_are_no_hours_beside_a_clock_or_if_they_are_sites_or_asked_for(read):
    hourly = BY_HOUR.set_axis(pd.date_range("2021-01-01", periods=5, freq="10h", name="date"))
    assert len(read(hourly.to_csv(), None)) == 24
    assert read(BY_HOUR.to_csv(), None, columns="sites").sizes == {"site": 24, "time": 5}
    np.testing.assert_array_equal(read(BY_HOUR.to_csv(), ["3"])["3"][0], BY_HOUR[3])


def test_a_column_for_each_date_gives_a_series_at_each_site(read):
    text = f"station,lat,{','.join(DAYS.astype(str))}\n007,47.5,1,2,,4,5\n008,48.5,6,7,8,9,10\n"
    ds = read(text, None)
    np.testing.assert_array_equal(ds.value, [[1, 2, np.nan, 4, 5], [6, 7, 8, 9, 10]])
    np.testing.assert_array_equal(ds.time, DAYS)
    assert (ds.site.values.tolist(), ds.latitude.values.tolist()) == (["007", "008"], [47.5, 48.5])


def test_the_columns_that_are_dropped_are_named(read, caplog):
    with caplog.at_level(logging.INFO, "hybridcast"):
        read("year,jan,feb,mar,yield\n2001,1,2,3,40\n2002,4,5,6,50\n", None)
    assert "without yield" in caplog.text


@pytest.mark.parametrize("date", ["Date", "Dygn"])
def test_a_dated_row_of_facts_is_no_part_of_the_table_below_it(read, date):
    facts = "From;To;Height\n1961-01-01;2021-05-01;26.0\n\n"
    ds = read(facts + f"{date};Dag;flow\n" + "".join(f"{day:%Y-%m-%d};{day:%a};{day.day}.5\n" for day in DAYS))
    np.testing.assert_array_equal(ds.flow[0], DAYS.day + 0.5)


def test_numbers_after_a_year_that_are_not_of_months_are_refused(read):
    with pytest.raises(UserError, match=r"data\.date_format"):
        read("date,flow\n2001.001,1\n2001.002,2\n2001.003,3\n")
