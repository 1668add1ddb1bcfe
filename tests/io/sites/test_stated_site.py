"""A site's id, position, area and units as the user states them, and what stored settings mean without such keys."""

import numpy as np
import pytest

import hybridcast
from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.sources import Source
from hybridcast.io.sites import series


@pytest.fixture
def catchment(tmp_path):
    (tmp_path / "gauge.csv").write_text("station,date,flow (m3/s),lat\n77,2020-01-01,1,40.5\n77,2020-01-02,2.5,40.5\n")
    (tmp_path / "met.csv").write_text("date,rain (mm),lat\n2020-01-01,7,41\n2020-01-02,8,41\n")
    return tmp_path


@pytest.fixture
def basins(tmp_path):
    (tmp_path / "q.csv").write_text("site,date,flow\na,2020-01-01,1000\nb,2020-01-01,1000\n")
    (tmp_path / "about.csv").write_text("site,size (ha),gaps\na,8640,1\nb,4320,\n")
    return {"paths": [str(tmp_path)], "attributes": str(tmp_path / "about.csv")}


def test_the_keys_make_one_catchment_with_discharge_in_mm_a_day(catchment):
    ds = hybridcast.read(catchment, "data.site_id=0077", "data.position=[47.25,-8.5]", "data.area=43.2")
    assert (ds.site.item(), ds.latitude, ds.longitude, ds.area) == ("0077", 47.25, -8.5, pytest.approx(43.2))
    np.testing.assert_allclose([ds.flow[0], ds.rain[0]], [[2, 5], [7, 8]])
    assert (ds.flow.units, ds.rain.units) == ("mm day-1", "mm")


def test_each_site_is_converted_with_its_own_area(basins):
    ds = series.read(names=["flow"], area="size", units={"flow": "l/s"}, **basins)
    assert list(ds) == ["flow"]
    np.testing.assert_allclose(ds.flow, [[1], [2]], rtol=1e-6)


def test_discharge_of_unknown_units_is_left_with_a_notice(basins, caplog):
    assert series.read(names=["flow"], area="size", **basins).flow.max() == 1000
    assert "data.units.flow=m3/s" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"area": 5.0}, "data.area describes one site"),
        ({"position": (1, 2)}, "data.position describes one site"),
        ({"position": (120, 45)}, r"\[latitude,longitude\]"),
        ({"area": 0.0}, "area in km²"),
        ({"area": "sise"}, "Did you mean size"),
        ({"area": "gaps"}, "no value above 0 for b"),
        ({"area": "size", "units": {"size": "m"}}, "is no area"),
    ],
)
def test_what_cannot_be_meant_is_refused(basins, options, message):
    with pytest.raises(UserError, match=message):
        series.read(names=["flow"], **basins, **options)


def test_stored_settings_without_the_key_keep_the_values_and_sites_of_their_training(tmp_path):
    file = tmp_path / "wells.csv"
    file.write_text("# RH = rain (in 0.1 mm)\nwell,date,RH\nn,2020-01-01,50\ns,2020-01-02,60\n")
    stored = Source(DataSettings(source="series", path=[str(file)], history=1, horizon=1)).read(["RH"])
    assert (stored.site.item(), stored.RH.values.tolist()) == ("wells", [[50, 60]])
    today = hybridcast.read(file)
    assert (today.site.values.tolist(), today.RH.max()) == (["n", "s"], 6)
