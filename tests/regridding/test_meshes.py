"""Meshes as the source and the target of regridding, and their models at stations."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hybridcast.api.forecaster import Forecaster
from hybridcast.core.domain import unit_vectors
from hybridcast.core.points import Points
from hybridcast.core.regridding.cells import Rectilinear
from hybridcast.core.regridding.lookup import cells_of
from hybridcast.core.regridding.regridder import to_cells, to_points
from tests.regridding import fields
from tests.regridding.test_reading import assert_temperature, read
from tests.running import prepared, saved

AROUND = {"south": 38, "north": 49, "west": -6, "east": 7}


def spiral(count):
    """Points that cover the globe evenly."""
    north, east = np.degrees(np.arcsin(np.linspace(-1, 1, 2 * count + 1)[1::2])), np.arange(count) * 137.508 % 360
    return Points(north[None], east[None], np.ones((1, count)), geographic=True)


def regional_mesh():
    rows, columns = np.mgrid[39:48.1, -5:6.1].reshape(2, -1) + np.random.default_rng(0).uniform(-0.3, 0.3, (2, 120))
    north, east = xr.DataArray(rows, dims="node"), xr.DataArray(columns, dims="node")
    return xr.Dataset({"t2m": fields.temperature(north, east)}, {"lat": north, "lon": east})


def test_a_global_mesh_keeps_its_integral_and_has_no_seam():
    cells, world = cells_of(spiral(300)), Rectilinear(np.arange(-75.0, 90, 30), np.arange(0.0, 360, 5), True, True)
    values = np.random.default_rng(0).gamma(0.5, size=cells.shape)
    assert cells.areas.sum() == pytest.approx(4 * np.pi, rel=1e-9)
    smooth = unit_vectors(cells.north, cells.east) @ [1.0, -2.0, 0.5]
    expected = unit_vectors(world.north, world.east) @ [1.0, -2.0, 0.5]
    np.testing.assert_allclose(to_cells(cells, world, "bilinear")(smooth), expected, atol=0.04)
    other = cells_of(spiral(70))
    result = to_cells(cells, other, "conservative")(values)
    assert result.ravel() @ other.areas == pytest.approx(values.ravel() @ cells.areas, rel=1e-7)


def test_a_hole_in_a_mesh_is_not_bridged():
    whole = spiral(2000)
    at_sea = np.abs(whole.north[0] - 20) > 20
    ocean = Points(whole.north[:, at_sea], whole.east[:, at_sea], whole.area[:, at_sea], geographic=True)
    assert to_points(ocean, [-5, 20, 45, 90], 100).reached.tolist() == [True, False, True, True]


def test_a_mesh_goes_onto_a_grid_and_maps_onto_a_mesh(here):
    maps = read(regional_mesh(), grid=2)
    assert maps["t2m"][0].count() >= 20
    assert_temperature(maps.sel(y=slice(40, 47), x=slice(-4, 5)), atol=5e-3)
    mesh = read(regional_mesh(), fields.weather(**AROUND)[["orog"]], targets=["t2m"], statics=["orog"])
    assert mesh["orog"].shape == (120,)
    np.testing.assert_allclose(mesh["orog"], fields.height(mesh["latitude"], mesh["longitude"]), rtol=1e-5)


def test_a_model_of_a_mesh_predicts_at_stations_beside_a_baseline_on_a_grid(here):
    mesh = regional_mesh()
    model = Forecaster(prepared(mesh, source="mesh", horizon=1, legacy_reading=False)[0])
    points = pd.DataFrame(
        {"id": ["node", "far"], "lat": [float(mesh["lat"][40]), 60], "lon": [float(mesh["lon"][40]), 0]}
    )
    at_points = model.predict(mesh, points=points)["t2m"]
    np.testing.assert_allclose(at_points, model.predict(mesh)["t2m"].isel(node=[40]), rtol=1e-6)
    perfect = fields.weather(**AROUND)[["t2m"]].rename(time="valid_time")
    other = saved(perfect.assign_coords(lead_time=np.timedelta64(6, "h").astype("timedelta64[ns]")), "other.nc")
    assert model.evaluate(mesh, points=points, baselines={"other": other})["rmse"].sel(forecast="other").max() < 1e-3
