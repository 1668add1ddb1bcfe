"""Maps without a time axis take their dates from their files."""

import numpy as np
import pytest

from hybridcast.io.maps.tidy import grid


def days(maps):
    return maps["time"].dt.strftime("%Y-%m-%d %H").values.tolist()


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("3B42_Daily.202101{day}.7.nc4", {"BeginDate": "2021-01-{day}", "BeginTime": "01:30:00.000Z"}),
        ("granule_{order}.nc", {"time_coverage_start": "2021-01-{day}T00:{day}:01Z"}),
        ("v2020_part{order}.nc", {"RangeBeginningDate": "2021-01-{day}"}),
        ("2021/01/{day}/rain.nc", {}),
    ],
)
@pytest.mark.parametrize("counter", [False, True])
def test_a_series_of_files_is_dated(tmp_path, weather, name, attrs, counter):
    maps = weather(steps=3)[["t2m"]]
    for step in range(3):
        parts = {"day": f"0{step + 1}", "order": 9 - step}
        (file := tmp_path / name.format(**parts)).parent.mkdir(parents=True, exist_ok=True)
        one = maps.isel(time=[step]).assign_coords(time=[0]) if counter else maps.isel(time=step, drop=True)
        one.assign_attrs({key: text.format(**parts) for key, text in attrs.items()}).to_netcdf(file)
    found = grid([str(tmp_path)], None)
    assert days(found) == ["2021-01-01 00", "2021-01-02 00", "2021-01-03 00"]
    np.testing.assert_array_equal(found["t2m"], maps["t2m"])


def test_attributes_give_the_hours_that_names_lack(tmp_path, weather):
    for hour in ("06", "18"):
        one = weather().isel(time=0, drop=True).assign_attrs(BeginDate="2021-01-01", BeginTime=f"{hour}:00:00")
        one.to_netcdf(tmp_path / f"20210101_orbit{hour}.nc")
    assert days(grid([str(tmp_path)], ["t2m"])) == ["2021-01-01 06", "2021-01-01 18"]


def test_a_lone_date_counts_only_where_nothing_else_has_a_time(tmp_path, weather):
    weather().isel(time=0, drop=True)[["t2m"]].rename(t2m="height").to_netcdf(tmp_path / "height_20190304.nc")
    assert days(grid([str(tmp_path)], None)) == ["2019-03-04 00"]
    weather(steps=1).to_netcdf(tmp_path / "now.nc")
    assert grid([str(tmp_path)], None)["height"].dims == ("y", "x")
