"""One site in several files, and several sites that only look like one."""

import numpy as np
import pytest

from hybridcast.io.sites import series


def yearly(folder, years_by_name):
    for name, year in years_by_name.items():
        (folder / f"{name}.csv").write_text(f"date,flow\n{year}-01-01,{year}\n{year}-12-31,1\n")
    return [str(folder)]


@pytest.mark.parametrize(
    ("files", "sites"),
    [
        ({"flow_2019": 2019, "flow_2020": 2020}, ["flow"]),
        ({"46029h2019": 2019, "46029h2020": 2020, "46030h2019": 2019, "46030h2020": 2020}, ["46029h", "46030h"]),
        ({"q_20190101-20191231_P1D": 2019, "q_20200101-20201231_P1D": 2020}, ["q_P1D"]),
        ({"2019": 2019, "2020": 2020}, ["river"]),
        ({"gauge_2019": 2019, "gauge_2020": 2019}, ["gauge_2019", "gauge_2020"]),
        ({"gauge_2019": 1980, "gauge_2020": 1990}, ["gauge_2019", "gauge_2020"]),
        ({"a_2019": 2019, "b_2020": 2020}, ["a_2019", "b_2020"]),
    ],
)
def test_files_named_for_their_periods_are_one_site(tmp_path, files, sites):
    (tmp_path / "river").mkdir()
    ds = series.read(yearly(tmp_path / "river", files), ["flow"])
    assert ds.site.values.tolist() == sites
    assert ds.flow.sum() == sum(year + 1 for year in files.values())


@pytest.mark.parametrize(
    ("options", "sites", "values"),
    [
        ({"sites": ["flow"]}, ["flow"], 4),
        ({"sites": ["flow_2019", "flow_2020"]}, ["flow_2019", "flow_2020"], 4),
        ({"site_column": ""}, ["flow_2019", "flow_2020", "other"], 6),
    ],
)
def test_the_parts_can_be_chosen_together_or_kept_apart(tmp_path, options, sites, values):
    paths = yearly(tmp_path, {"flow_2019": 2019, "flow_2020": 2020, "other": 2019})
    ds = series.read(paths, ["flow"], **options)
    assert (ds.site.values.tolist(), ds.flow.count()) == (sites, values)


def test_a_file_for_each_variable_is_one_site(tmp_path):
    paths = yearly(tmp_path, {"flow_2019": 2019, "flow_2020": 2020})
    (tmp_path / "weather.csv").write_text("date,rain\n2019-12-31,7\n2020-01-01,8\n")
    ds = series.read(paths, ["flow", "rain"])
    assert ds.site.values.tolist() == [tmp_path.name]
    np.testing.assert_array_equal([ds.flow[0], ds.rain[0]], [[2019, 1, 2020, 1], [np.nan, 7, 8, np.nan]])
