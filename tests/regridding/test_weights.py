"""The weights of regridding, against known values and against xarray-regrid."""

import numpy as np
import pyproj
import pytest
import xarray as xr

from hybridcast.core.domain import Grid, unit_vectors
from hybridcast.core.regridding.cells import Curvilinear, Rectilinear
from hybridcast.core.regridding.lookup import cells_of
from hybridcast.core.regridding.overlaps import overlaps
from hybridcast.core.regridding.regridder import to_cells, to_points

GAUSSIAN = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(24)[0]))
WORLDS = {
    "poles": Rectilinear(np.arange(-90.0, 91, 5), np.arange(0.0, 360, 5), True, True),
    "offset": Rectilinear(np.arange(-84.375, 90, 11.25), np.arange(-174.375, 180, 11.25), True, True),
    "gaussian": Rectilinear(GAUSSIAN, np.arange(0.0, 360, 7.5), True, True),
}


def region(south, west, rows, columns, size):
    return Rectilinear(south + size * np.arange(rows), west + size * np.arange(columns), True, False)


def polar(size=2e5):
    """A stereographic grid that holds the North Pole, away from any centre or corner."""
    to_globe = pyproj.Transformer.from_crs("EPSG:3413", "EPSG:4326", always_xy=True)
    east, north = to_globe.transform(*np.meshgrid(np.arange(-2.03e6, 2e6, size), np.arange(-1.56e6, 1.5e6, size)))
    return Curvilinear(north, east, False)


def smooth(north, east):
    return unit_vectors(north, east) @ [1.0, -2.0, 0.5]


def noise(cells, seed=0):
    return np.random.default_rng(seed).gamma(0.5, size=cells.shape)


@pytest.mark.parametrize("source", WORLDS)
@pytest.mark.parametrize("target", WORLDS)
def test_conservative_regridding_keeps_the_global_integral(source, target):
    source, target = WORLDS[source], WORLDS[target]
    values = noise(source)
    result = to_cells(source, target, "conservative")(values)
    assert target.areas.sum() == pytest.approx(4 * np.pi)
    assert result.ravel() @ target.areas == pytest.approx(values.ravel() @ source.areas, rel=1e-7)
    assert to_cells(source, target, "sum")(values).sum(dtype=float) == pytest.approx(values.sum(), rel=1e-7)


@pytest.mark.parametrize("method", ["conservative", "bilinear", "nearest"])
def test_the_results_are_those_of_xarray_regrid(method):
    import xarray_regrid  # noqa: F401 (it adds the accessor)

    source, target = region(30.0, -20.0, 31, 41, 1.0), region(33.3, -16.2, 9, 12, 2.7)
    values = noise(source)
    if method == "conservative":
        values[4:12, 5:11] = np.nan
    maps = xr.DataArray(values, {"latitude": source.y, "longitude": source.x})
    theirs = getattr(maps.regrid, "linear" if method == "bilinear" else method)
    expected = theirs(xr.Dataset(coords={"latitude": target.y, "longitude": target.x})).transpose(*maps.dims)
    ours, untied = (
        to_cells(source, target, method)(values),
        np.ix_(target.y.round(1) % 1 != 0.5, target.x.round(1) % 1 != 0.5),
    )
    # It weighs the part of a row as the row's middle, and we by its own latitude.
    np.testing.assert_allclose(
        ours[untied], expected.to_numpy()[untied], rtol=5e-3 if method == "conservative" else 1e-6
    )


def test_points_may_have_either_longitude_and_lie_across_the_seam():
    world = WORLDS["poles"]
    values = np.broadcast_to(world.x, (2, *world.shape)) + world.north
    regridder = to_points(world, [2.5, 2.5, 90, 91, np.nan], [-2.5, 717.5, 12, 0, 0])
    np.testing.assert_allclose(regridder(values)[1], [180, 180, 102, np.nan, np.nan])
    assert regridder.reached.tolist() == [True, True, True, False, False]


def test_a_region_ends_at_the_edges_of_its_cells():
    north, east = np.meshgrid([0.0, 2], [178.0, -180, -178], indexing="ij")
    grid = Grid(north, east, np.ones((2, 3)), geographic=True, periodic=False)
    regridder = to_points(grid, [1, -0.9, -1.1, 0, 0], [-179, 177.1, 180, 183.1, 0])
    np.testing.assert_allclose(regridder(np.arange(6.0).reshape(2, 3)), [3, 0, np.nan, np.nan, np.nan])
    assert isinstance(cells_of(grid), Rectilinear)


def test_a_missing_cell_gives_its_weight_to_the_others_and_stays_missing():
    values = np.array([[1, np.nan], [3, 5]])
    result = to_points(region(0.0, 0.0, 2, 2, 1.0), [0.5, 0, 1e-6], [0.5, 1, 1])(values)
    np.testing.assert_allclose(result, [3, np.nan, np.nan])


def test_a_projected_grid_is_interpolated_around_its_pole():
    cells, random = polar(), np.random.default_rng(0)
    north, east = np.r_[90, random.uniform(78, 90, 200), 60, -85], np.r_[0, random.uniform(-180, 360, 202)]
    regridder = to_points(cells, north, east)
    assert regridder.reached.tolist() == [True] * 201 + [False] * 2
    np.testing.assert_allclose(regridder(smooth(cells.north, cells.east))[:201], smooth(north, east)[:201], atol=3e-4)


def test_polygons_share_out_all_of_their_area():
    cells, world = polar(), Rectilinear(np.arange(62.5, 90, 5), np.arange(0.0, 360, 30), True, True)
    np.testing.assert_allclose(overlaps(cells, world).sum(axis=0), cells.areas, rtol=1e-9)
    cap = Rectilinear(np.arange(81.0, 90, 2), world.x, True, True)
    np.testing.assert_allclose(overlaps(cells, cap).sum(axis=1), cap.areas, rtol=1e-6)
    result = to_cells(fine := polar(7e4), cells, "conservative")(smooth(fine.north, fine.east))
    np.testing.assert_allclose(result[1:-1, 1:-1], smooth(cells.north, cells.east)[1:-1, 1:-1], atol=1e-3)


def test_the_commonest_class_is_found_by_area():
    source, target = region(0.5, 0.5, 2, 6, 1.0), region(1.0, 1.0, 1, 3, 2.0)
    target.y_edges = np.array([0.0, 2])
    values = np.array([[7, 7.0003, 1, np.nan, np.nan, np.nan], [6.9998, 3, np.nan, np.nan, np.nan, np.nan]])
    np.testing.assert_array_equal(to_cells(source, target, "commonest")(values), [[7, 1, np.nan]])


def test_at_a_pole_the_longitude_chooses_the_nearest_cell():
    world = WORLDS["poles"]
    assert np.unravel_index(world.nearest(np.array([89.0]), np.array([-11.0]))[0], world.shape) == (36, 70)
