import numpy as np
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.maps.tidy import tidy_maps


def staggered(weather, freq, hours, calendar="standard"):
    times = xr.date_range("2000", periods=6, freq=freq, calendar=calendar)
    first = weather()[["t2m"]].assign_coords(time=times)
    return first, weather(1)[["t2m"]].rename(t2m="tp").assign_coords(time=times.shift(round(60 * hours), "min"))


@pytest.mark.parametrize(
    ("freq", "hours", "calendar"), [("MS", 6, "standard"), ("MS", 15 * 24, "360_day"), ("D", 12, "standard")]
)
def test_one_month_or_day_stamped_in_two_ways_is_one_step(weather, freq, hours, calendar):
    first, second = staggered(weather, freq, hours, calendar)
    tidy = tidy_maps([first, second])
    np.testing.assert_array_equal(tidy.time, first.time)
    np.testing.assert_array_equal([tidy.t2m, tidy.tp], [first.t2m, second.tp])


def test_hours_that_take_turns_are_refused(weather):
    with pytest.raises(UserError, match=r"t2m and tp share no time.*00:30.*data.targets"):
        tidy_maps(staggered(weather, "h", 0.5))


def test_a_dimension_of_years_is_time(weather):
    tidy = tidy_maps([weather().rename(time="year").assign_coords(year=range(1990, 1996))], ["t2m"])
    np.testing.assert_array_equal(tidy.time, xr.date_range("1990", periods=6, freq="YS"))


def test_files_that_are_dated_by_their_names_alone_are_refused(weather):
    with pytest.raises(UserError, match="Give each file a time coordinate"):
        tidy_maps([weather().isel(time=step, drop=True) for step in range(2)], ["t2m"])
