import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from hybridcast.core.errors import UserError
from hybridcast.io.maps.restore import restore_layout
from hybridcast.io.maps.tidy import tidy_maps

GLOBE = np.arange(0.0, 360, 30)


@pytest.mark.parametrize("longitude", [GLOBE, GLOBE - 180])
@pytest.mark.parametrize(
    ("bounds", "expected"),
    [([-35, 30], [-30, 0, 30]), ([330, 30], [-30, 0, 30]), ([150, -150], [150, 180, 210]), ([-180, 180], GLOBE)],
)
def test_a_region_is_contiguous_across_either_seam(weather, longitude, bounds, expected):
    dataset = weather(longitude=longitude)
    tidy = tidy_maps([dataset], region={"longitude": bounds, "latitude": [50, -10]})
    assert_array_equal(tidy.longitude[0], expected)
    assert_array_equal(tidy.t2m, dataset.t2m.sel(lat=[-10, 20, 50], lon=tidy.x.values))
    assert tidy.attrs["periodic"] == (len(expected) == len(GLOBE))


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ({"latitude": [70, 80]}, "holds no cell"),
        ({"lattitude": [0, 1]}, "Did you mean latitude"),
        ({"latitude": 40}, "two numbers"),
        ({"longitude": [20, 0]}, "west,east"),
    ],
)
def test_a_wrong_region_is_explained(weather, region, message):
    with pytest.raises(UserError, match=message):
        tidy_maps([weather(longitude=(0.0, 10, 20))], region=region)


def test_a_repeated_column_is_dropped(weather):
    assert_array_equal(tidy_maps([weather(longitude=[*GLOBE, 360])]).x, GLOBE)


@pytest.mark.parametrize(
    ("latitude", "longitude", "edges"),
    [((-90.0, -30, 30, 90), GLOBE, [-90, -60, 0, 60, 90]), ((40.0, 50, 60), (0.0, 5), [35, 45, 55, 65])],
)
def test_areas_come_from_cell_edges(weather, latitude, longitude, edges):
    bands = np.diff(np.sin(np.radians(edges)))
    assert_allclose(tidy_maps([weather(latitude=latitude, longitude=longitude)]).area[:, 1], bands / bands.mean())


def test_a_curvilinear_grid_in_any_direction(weather):
    regular = weather(latitude=np.arange(50.0, 70, 2), longitude=np.arange(170.0, 196, 2))[["t2m"]]
    longitude, latitude = np.meshgrid(regular.lon, regular.lat)
    bent = regular.drop_vars(["lat", "lon"]).rename(lat="b", lon="a")
    bent = bent.assign(nav_lat=(("b", "a"), latitude), nav_lon=(("b", "a"), longitude))
    turned = bent.isel(a=slice(None, None, -1), b=slice(None, None, -1)).transpose("a", "time", "b")
    tidy = tidy_maps([turned])
    assert list(tidy) == ["t2m"]
    assert_array_equal(tidy.t2m, regular.t2m)
    assert_allclose(tidy.area, tidy_maps([regular]).area, rtol=2e-3)
    assert tidy_maps([turned], region={"longitude": [178, -178]}).sizes["x"] == 3
    restored = restore_layout(tidy, tidy)
    for name in turned:
        assert_array_equal(restored[name].transpose(*turned[name].dims), turned[name])


def test_a_rotated_grid_is_weighted_by_its_own_latitude(weather):
    pytest.importorskip("pyproj")
    dataset = weather(latitude=(-10.0, 0, 10), longitude=(-10.0, 0, 10, 20)).rename(lat="rlat", lon="rlon")
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    dataset["rotated_pole"] = ((), 0, pole | {"grid_mapping_name": "rotated_latitude_longitude"})
    tidy = tidy_maps([dataset])
    assert_allclose([tidy.latitude[1, 1], tidy.longitude[1, 1]], [50.75, 18])
    assert_allclose(tidy.area[0] / tidy.area[1], np.cos(np.radians(10)))


def test_a_projected_grid_is_weighted_by_its_true_area(weather):
    pytest.importorskip("pyproj")
    dataset = weather(latitude=np.arange(8e6, 4e6, -2e5), longitude=(0, 2e5, 4e5)).rename(lat="y", lon="x")
    flat = tidy_maps([dataset], region={"y": [5e6, 6e6]})
    assert "latitude" not in flat.coords
    assert_array_equal(flat.area, np.ones((6, 3)))
    mercator = {"grid_mapping_name": "mercator", "longitude_of_projection_origin": 0, "standard_parallel": 0}
    tidy = tidy_maps([dataset.assign(crs=xr.DataArray(0, attrs=mercator))])
    shrinkage = np.cos(np.radians(tidy.latitude)) ** 2
    assert_allclose(tidy.area, shrinkage / shrinkage.mean(), rtol=2e-2)
    restored = restore_layout(tidy, tidy)
    assert restored.t2m.attrs["grid_mapping"] == "crs"
    assert restored.crs.attrs == mercator
    assert_array_equal(restored.y, dataset.y)
