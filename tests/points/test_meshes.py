"""Reading meshes in the layouts of several models, and networks of stations from tables."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.io.maps.tidy import grid
from hybridcast.io.recognition import recognise
from tests import synthetic
from tests.running import saved

TIME = {"time": xr.date_range("2001-01-01", periods=3)}
# A square of side 1 and a triangle of twice its area, near the equator, in hundredths of a degree.
NORTH, EAST = np.array([0, 0, 1, 1, 0]) / 100, np.array([0, 1, 1, 0, 5]) / 100
QUADS = np.array([[1, 2, 3, 4], [2, 5, 3, -1]])


def values(*shape):
    return np.arange(1.0, 1 + np.prod(shape)).reshape(shape)


def ugrid(units):
    topology = {"cf_role": "mesh_topology", "node_coordinates": "m_a m_b", "face_node_connectivity": "links"}
    return xr.Dataset(
        {
            "m": ((), 0, topology),
            "m_a": ("nm_node", EAST, {"units": units[0]}),
            "m_b": ("nm_node", NORTH, {"units": units[1]}),
            "links": (("nm_face", "corner"), QUADS, {"start_index": 1, "_FillValue": -1}),
            "level": (("time", "nm_node"), values(3, 5)),
            "speed": (("nm_face", "time"), values(2, 3)),
        },
        TIME,
    )


@pytest.mark.parametrize("units", [("degrees_east", "degrees_north"), ("m", "m")])
def test_ugrid_nodes_and_faces_have_the_areas_of_the_polygons(tmp_path, units):
    files = [str(saved(ugrid(units), tmp_path / "map.nc"))]
    assert recognise(files) == "mesh"
    nodes, faces = grid(files, ["level"]), grid(files, ["speed"])
    shares = np.array([1 / 4, 1 / 4 + 2 / 3, 1 / 4 + 2 / 3, 1 / 4, 2 / 3])
    np.testing.assert_allclose(nodes["area"][0], shares / shares.mean(), rtol=1e-4)
    np.testing.assert_allclose(faces["area"][0], [2 / 3, 4 / 3], rtol=1e-4)
    np.testing.assert_allclose(faces["easting" if "m" in units else "longitude"][0], [0.005, 0.07 / 3], rtol=1e-4)
    np.testing.assert_array_equal(faces["speed"][:, 0], values(2, 3).T)


def test_icon_takes_radians_and_areas_from_its_grid_file(tmp_path):
    angles = {"clat": np.radians([10.0, 20, 30, 40]), "clon": np.radians([-170.0, 5, 60, 170])}
    described = {name: ("cell", each, {"units": "radian"}) for name, each in angles.items()}
    saved(xr.Dataset(described | {"cell_area": ("cell", [1.0, 1, 2, 4])}), tmp_path / "icon_grid_0001.nc")
    data = xr.Dataset({"t": (("time", "height", "ncells"), values(3, 2, 4))}, TIME | {"height": [1.0, 2.0]})
    read = hybridcast.read(saved(data, tmp_path / "out.nc"), "data.region.longitude=[160,-160]")
    assert read["t_2"].dims == ("time", "point")
    np.testing.assert_array_equal(read["t_2"], values(3, 2, 4)[:, 1, [0, 3]])
    np.testing.assert_allclose(read["longitude"], [-170, 170])
    np.testing.assert_allclose(read["area"], [0.4, 1.6])


@pytest.mark.parametrize(("north", "east"), [("latCell", "lonCell"), ("latc", "lonc")])
def test_other_models_names_and_the_bounds_of_cells(tmp_path, north, east):
    corners = np.array([[0, 1, 2, 3], [1, 4, 2, 2]])
    described = {
        name: ("nCells", each[corners].mean(1), {"bounds": f"{name}_b"})
        for name, each in ((north, NORTH), (east, EAST))
    }
    bounds = {f"{name}_b": (("nCells", "corner"), each[corners]) for name, each in ((north, NORTH), (east, EAST))}
    file = saved(xr.Dataset({"h": (("time", "nCells"), values(3, 2))} | described | bounds, TIME), tmp_path / "a.nc")
    tidy = grid([str(file)], None)
    assert list(tidy) == ["h"]
    np.testing.assert_allclose(tidy["area"][0], [2 / 3, 4 / 3], rtol=1e-4)


def test_fesom_is_masked_under_the_sea_floor(tmp_path):
    described = {"lat": ("nod2", NORTH), "lon": ("nod2", EAST), "nlevels_nod2D": ("nod2", [3, 3, 2, 3, 2])}
    depths = {"nz1": ("nz1", [5.0, 20.0], {"long_name": "depth of layers"})}
    saved(xr.Dataset(described, depths), tmp_path / "fesom.mesh.diag.nc")
    saved(xr.Dataset({"temp": (("time", "nod2", "nz1"), values(3, 5, 2))}, TIME), tmp_path / "temp.nc")
    tidy = grid([str(tmp_path)], ["temp"])
    np.testing.assert_array_equal(tidy["temp_20"][0, 0], [2, 4, np.nan, 8, np.nan])
    np.testing.assert_array_equal(tidy["temp_5"][0, 0], [1, 3, 5, 7, 9])


def test_a_mesh_without_coordinates_asks_for_its_mesh_file(tmp_path):
    file = saved(xr.Dataset({"temp": (("time", "nod2"), values(3, 5))}, TIME), tmp_path / "temp.nc")
    with pytest.raises(UserError, match=r"5 points along nod2\. Add its mesh file"):
        grid([str(file)], None)


def test_stations_are_not_taken_for_a_mesh(tmp_path):
    for dim in ("station", "point"):
        file = saved(synthetic.stations(5).rename(site=dim), tmp_path / f"{dim}.nc")
        assert recognise([str(file)]) == "series"


def test_the_real_meshes(real_data):
    ocean = hybridcast.read(real_data / "meshes" / "temp.fesom.1948.nc", "data.targets=[temp]")
    raw = xr.load_dataset(real_data / "meshes" / "temp.fesom.1948.nc")["temp"][0].to_numpy()
    np.testing.assert_array_equal(np.sort(ocean.to_dataarray()[:, 0].fillna(0), axis=0), np.sort(raw.T, axis=0))
    assert not (ocean.to_dataarray() == 0).any()
    pytest.importorskip("cfgrib")
    wind = hybridcast.read(real_data / "meshes" / "reduced_gg.grib")
    assert wind.sizes == {"time": 1, "point": 13_280}
    assert float(wind["area"].where(abs(wind["latitude"]) < 30, 0).mean()) == pytest.approx(0.5, abs=0.01)


def test_a_network_needs_positions():
    table = pd.DataFrame({"site": list("aabb"), "time": [*TIME["time"][:2]] * 2, "tmax": [1.0, 2, 3, 4]})
    with pytest.raises(UserError, match="latitude and longitude"):
        hybridcast.read(table, "data=points")
