from datetime import datetime

import pytest

from hybridcast.io.named_dates import find_date, find_dates, without_dates


@pytest.mark.parametrize(
    ("name", "start", "rest"),
    [
        ("chirps-v2.0.2021.01.02", "2021-01-02", "chirps_v2_0"),
        ("chirps-v2.0.2021.03", "2021-03-01", "chirps_v2_0"),
        ("3B42_Daily.20210108.7", "2021-01-08", "3B42_Daily_7"),
        ("3B42.20210108.03.7", "2021-01-08T03", "3B42_7"),
        ("IMERG.20210108-S013000-x", "2021-01-08T01:30", "IMERG_x"),
        ("radar_202101081545", "2021-01-08T15:45", "radar"),
        ("sst_2021-01-08T06:00:00Z", "2021-01-08T06", "sst"),
        ("ndvi_2021-01-01_2021-01-16", "2021-01-01", "ndvi"),
        ("ndvi_20210101_20210116", "2021-01-01", "ndvi"),
        ("ndvi_20210108_10m", "2021-01-08", "ndvi_10m"),
        ("ndvi_2021_1_8", "2021-01-08", "ndvi"),
        ("MOD13Q1.A2020366.h12v10.061.2021020113023", "2020-12-31", "MOD13Q1_h12v10_061"),
        ("NDVI_doy2021033_aid0001", "2021-02-02", "NDVI_aid0001"),
        ("PRISM_ppt_4kmM3_202103", "2021-03-01", "PRISM_ppt_4kmM3"),
        ("rain_March_2021", "2021-03-01", "rain"),
        ("rain_08Sep2021", "2021-09-08", "rain"),
        ("cover_2019_250m", "2019-01-01", "cover_250m"),
        ("rain_03-04-2021", None, "rain"),
        ("height_2000m", None, "height_2000m"),
        ("srtm_38_03", None, "srtm_38_03"),
        ("B12 2190 nm", None, "B12_2190_nm"),
    ],
)
def test_the_date_and_the_rest_of_a_name(name, start, rest):
    date = find_date(name)
    assert (date and date.start) == (start and datetime.fromisoformat(start))
    assert without_dates(name) == rest


@pytest.mark.parametrize("layout", ["sm_{day}-01-2021.tif", "sm_01_{day}_2021.nc", "sm{day}012021.tif"])
def test_a_day_above_twelve_shows_the_order_where_the_year_comes_last(layout):
    names = [layout.format(day=day) for day in ("02", "03", "13")]
    assert [f"{date.start:%Y-%m-%d}" for date in find_dates(names)] == ["2021-01-02", "2021-01-03", "2021-01-13"]
    assert find_dates(names[:2]) == [None, None]
