"""`hybridcast.read` gives the values that training gets."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.settings import Settings, parse
from hybridcast.data.cache import cached_store
from hybridcast.data.sources import Source
from tests import synthetic


def store_of(path, *words):
    data = parse(Settings, hybridcast.compose(f"data.path={path}", *words)).data
    return cached_store(Source(data), data)


def buoy():
    times = pd.date_range("2021-01-01", periods=4, freq="h")
    return pd.DataFrame({"time": times, "WVHT": [1, 99, 2, 3], "WDIR": [99, 999, 10, 20], "good": [1, 1, 0, 1]})


def test_maps_are_those_of_the_store_after_the_step(here):
    synthetic.maps(steps=12).to_netcdf("maps.nc")
    maps = hybridcast.read("maps.nc", "data.step=12h", {"data.targets": ["t2m"]})
    store = store_of("maps.nc", "data=grid", "data.step=12h", "data.targets=[t2m]")
    assert list(maps) == ["t2m"]
    assert maps["t2m"].dims == ("time", "y", "x")
    np.testing.assert_array_equal(maps["t2m"], store.values[:, 0])
    np.testing.assert_array_equal(maps["time"], store.index.time_axis.dates(store.index.times))
    np.testing.assert_array_equal(maps["latitude"], store.index.domain.north)


def test_sites_are_those_of_the_store_and_without_roles_have_every_variable(here):
    sites = synthetic.sites(steps=20)
    sites.to_netcdf("sites.nc")
    found = hybridcast.read(sites, "data.step=2D")
    store = store_of("sites.nc", "data=series", "data.step=2D")
    assert set(sites) <= set(found)
    assert found["rate"].dims == ("site",)
    for channel, name in enumerate(store.index.roles.varying):
        np.testing.assert_array_equal(found[name].transpose("site", "time").values.ravel(), store.values[:, channel])


def test_a_site_is_missing_at_the_times_of_others():
    table = pd.DataFrame({"site": list("aabb"), "date": pd.date_range("2021", periods=4), "flow": [1, 2, 3, 4]})
    np.testing.assert_array_equal(hybridcast.read(table)["flow"], [[1, 2, np.nan, np.nan], [np.nan, np.nan, 3, 4]])


def test_quality_rules_apply():
    found = hybridcast.read(buoy(), "data.quality.WVHT.flag=good", "data.quality.WVHT.min=1")
    np.testing.assert_array_equal(found["WVHT"], [[1, 99, np.nan, 3]])


def test_static_maps_alone_and_values_beyond_memory_are_read(monkeypatch):
    maps = synthetic.maps(steps=3)[["t2m"]]
    expected = hybridcast.read(maps)
    xr.testing.assert_equal(hybridcast.read(maps.isel(time=0, drop=True)), expected.isel(time=0, drop=True))
    monkeypatch.setattr("hybridcast.data.store.total_memory", lambda: 1)
    xr.testing.assert_identical(hybridcast.read(maps), expected)


def test_series_come_with_the_maps_that_they_are_predicted_from():
    maps = synthetic.maps(steps=6)[["t2m"]]
    cell = maps.isel(latitude=1, longitude=2)
    point = [float(cell["latitude"]), float(cell["longitude"])]
    found = hybridcast.read(maps, "data.targets=[t2m]", {"data.series.points.town": point})
    np.testing.assert_allclose(found["t2m"].sel(site="town"), cell["t2m"])
    assert found["t2m_map"].dims == ("time", "y", "x")


@pytest.mark.parametrize("as_data", [lambda table: table, lambda table: table.set_index("time").to_xarray()])
def test_missing_values_may_be_those_of_one_variable(as_data, capsys):
    words = "data.missing_values.wvht=99", "data.missing_values.all=[999]", "data.missing_values.WSPD=9"
    found = hybridcast.read(as_data(buoy()), *words)
    np.testing.assert_array_equal(found["WVHT"], [[1, np.nan, 2, 3]])
    np.testing.assert_array_equal(found["WDIR"], [[99, np.nan, 10, 20]])
    assert capsys.readouterr().err.count("data.missing_values names") == 1


def test_missing_values_of_one_map_leave_the_others():
    maps = xr.full_like(synthetic.maps(steps=3)[["t2m"]], 7.0)
    found = hybridcast.read(maps.assign(other=maps["t2m"]), "data.missing_values.t2m=7")
    assert found["t2m"].isnull().all()
    assert (found["other"] == 7).all()


def test_reading_imports_no_torch(here):
    buoy().to_csv("buoy.csv", index=False)
    synthetic.maps(steps=4).to_netcdf("maps.nc")
    code = (
        "import sys, hybridcast, pandas\n"
        "for data in 'buoy.csv', 'maps.nc', pandas.read_csv('buoy.csv'): hybridcast.read(data, 'data.step=12h')\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_data_without_numbers_is_refused():
    with pytest.raises(hybridcast.UserError, match="no variable of numbers"):
        hybridcast.read(buoy()[["time"]].assign(remark="calm"))


def test_without_data_the_preset_brings_its_own():
    tower = hybridcast.read(None, "data=demo_tower", "data.targets=[nee,true_nee]")
    measured = tower["nee"].notnull()
    assert 0.6 < measured.mean() < 0.8
    np.testing.assert_array_equal(tower["nee"], tower["true_nee"].where(measured))
    with pytest.raises(hybridcast.UserError, match="or a preset"):
        hybridcast.read(None, "data.step=1D")
