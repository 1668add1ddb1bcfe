"""One site in several files, and several sites that only look like one."""

import numpy as np
import pytest

from hybridcast.core.errors import UserError
from hybridcast.core.reading_rules import ReadingRules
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


VALUES = {"alder": {"flow": 1, "rain": 2}, "birch": {"flow": 3, "rain": 4}}


def tree(folder, pattern, header="{variable}", sites=VALUES):
    """Write a file for each site and variable."""
    for site in sites:
        for variable, value in VALUES[site].items():
            file = folder / pattern.format(site=site, variable=variable)
            file.parent.mkdir(parents=True, exist_ok=True)
            columns = header.format(variable=variable)
            file.write_text(f"date,{columns},qc\n2020-01-01,{value},0\n2020-01-02,{10 * value},0\n")
    return [str(folder)]


def first_values(ds):
    return {site: {name: ds[name].sel(site=site)[0].item() for name in ("flow", "rain")} for site in ds.site.values}


TREES = [
    "{site}/{variable}.csv",
    "{site}/daily/{variable}/data.csv",
    "{variable}/{site}.csv",
    "{variable}/{site}/data.csv",
    "03_{variable}/{site}_{variable}_mm.txt",
    "v2_{variable}_{site}.csv",
]


@pytest.mark.parametrize("pattern", TREES)
def test_files_of_a_site_find_each_other(tmp_path, pattern):
    paths = tree(tmp_path, pattern)
    assert first_values(series.read(paths, None)) == first_values(series.read(paths, ["flow", "rain"])) == VALUES
    assert series.read(paths, ["rain"]).site.values.tolist() == list(VALUES)
    assert first_values(series.read(paths, ["flow", "rain"], sites=["birch"])) == {"birch": VALUES["birch"]}


@pytest.mark.parametrize("pattern", TREES)
def test_a_pattern_says_what_the_paths_mean(tmp_path, pattern):
    paths = tree(tmp_path, pattern, header="value")
    assert first_values(series.read(paths, None, file_pattern=pattern)) == VALUES
    ds = series.read(paths, ["flow", "rain"], file_pattern=pattern, sites=["alder"])
    assert first_values(ds) == {"alder": VALUES["alder"]}


def test_folders_that_could_be_sites_or_variables_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"data\.file_pattern"):
        series.read(tree(tmp_path, "{site}/{variable}.csv", header="value"), None)


@pytest.mark.parametrize(("pattern", "message"), [("{id}.csv", "It takes"), ("{site}.nc", "fits the end of no file")])
def test_a_wrong_pattern_is_refused(tmp_path, pattern, message):
    with pytest.raises(UserError, match=message):
        series.read(tree(tmp_path, TREES[0]), None, file_pattern=pattern)


def test_one_site_keeps_the_id_that_its_files_share(tmp_path):
    assert first_values(series.read(tree(tmp_path, TREES[4], sites=["alder"]), None)) == {"alder": VALUES["alder"]}


def test_numbered_sites_of_which_some_lack_a_column_stay_apart(tmp_path):
    for name, header in {"A_1": "flow,rain", "A_2": "flow,rain", "B_1": "flow,snow", "B_2": "flow,snow"}.items():
        (tmp_path / f"{name}.csv").write_text(f"date,{header}\n2020-01-01,1,2\n")
    assert series.read([str(tmp_path)], None).site.values.tolist() == ["A_1", "A_2", "B_1", "B_2"]


def test_folders_of_periods_are_no_sites(tmp_path):
    for folder, rows in {"old": "2020-01-01,1\n2020-01-02,2\n", "recent": "2020-01-02,2\n2020-01-03,3\n"}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "alder.csv").write_text(f"date,flow\n{rows}")
    ds = series.read([str(tmp_path)], None)
    assert (ds.site.item(), ds.flow.values.tolist()) == ("alder", [[1, 2, 3]])


def test_in_legacy_reading_a_site_is_named_for_its_file(tmp_path):
    with ReadingRules(legacy=True).in_use():
        ds = series.read(tree(tmp_path, "{site}_{variable}.csv"), ["flow"])
    assert ds.site.values.tolist() == ["alder_flow", "alder_rain", "birch_flow", "birch_rain"]


def test_the_user_names_the_site_and_bare_values_take_their_files_names(tmp_path):
    paths = tree(tmp_path, "{variable}.csv", header="value", sites=["alder"])
    for names in (None, ["flow", "rain"]):
        assert first_values(series.read(paths, names, site_id="007")) == {"007": VALUES["alder"]}
    (tmp_path / "all.csv").write_text("site,date,snow\na,2020-01-01,1\nb,2020-01-01,2\n")
    with pytest.raises(UserError, match=r"holds the sites a, b.*data\.sites"):
        series.read(paths, None, site_id="007")


@pytest.mark.parametrize("pattern", ["{}.csv", "{}/data.csv"])
@pytest.mark.parametrize("variable", ["ozone", "air_quality"])
def test_sites_whose_values_are_close_stay_apart(tmp_path, pattern, variable):
    for site, level in {"a": 1000, "b": 1001}.items():
        file = tmp_path / pattern.format(site)
        file.parent.mkdir(exist_ok=True)
        file.write_text(f"date,{variable}\n2020-01-01,{level}\n2020-01-02,{level + 3}\n")
    assert series.read([str(tmp_path)], None).site.values.tolist() == ["a", "b"]
