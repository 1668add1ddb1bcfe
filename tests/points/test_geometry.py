"""The areas of points, interpolation between them, and the cost of a network on them."""

import numpy as np
import pytest
import torch
from scipy.spatial import SphericalVoronoi
from torch.utils.flop_counter import FlopCounterMode

from hybridcast.core.neighbours import kriging
from hybridcast.core.points import Points
from hybridcast.io.maps.mesh_areas import voronoi_areas
from hybridcast.tasks.points import as_module, embedding_and_head


def points_at(north, east, geographic=True):
    north, east = np.ravel(north)[None].astype(float), np.ravel(east)[None].astype(float)
    return Points(north, east, np.ones_like(north), geographic)


def globe(count):
    random = np.random.default_rng(0)
    return points_at(np.degrees(np.arcsin(random.uniform(-1, 1, count))), random.uniform(0, 360, count))


def test_voronoi_areas_are_scipys():
    points = globe(3000)
    expected = SphericalVoronoi(points.vectors).calculate_areas()
    errors = np.abs(voronoi_areas(points) / expected - 1)
    assert np.quantile(errors, 0.95) < 0.01


@pytest.mark.parametrize("geographic", [True, False])
def test_a_regions_cells_stop_at_its_edge_and_its_holes(geographic):
    north, east = np.meshgrid(np.arange(20) * 0.01, np.arange(30) * 0.01, indexing="ij")
    is_sea = ~((abs(north - 0.1) < 0.055) & (abs(east - 0.15) < 0.055))
    areas = voronoi_areas(points_at(north[is_sea], east[is_sea], geographic))
    cell = np.radians(0.01) ** 2 if geographic else 0.01**2
    assert np.median(areas) == pytest.approx(cell, rel=1e-3)
    assert areas.sum() / cell == pytest.approx(19 * 29 - 12 * 12, rel=0.08)


def test_points_along_a_line_weigh_the_same():
    assert voronoi_areas(points_at([0, 0, 0, 0], [0, 1, 3, 7], geographic=False)).tolist() == [1] * 4


def test_kriging_follows_a_smooth_field_and_survives_repeated_points():
    sources, targets = np.tile(globe(2000).vectors, (2, 1)), globe(50).vectors[:, ::-1]
    found = kriging(sources, targets, 12, 0.01).interpolate(5 + sources[:, 0] * sources[:, 2])
    np.testing.assert_allclose(found, 5 + targets[:, 0] * targets[:, 2], atol=0.02)


def test_offsets_go_north_and_east_by_the_spacing():
    points = points_at(*np.meshgrid(np.arange(-3, 4), np.arange(177, 184), indexing="ij"))
    assert np.degrees(points.spacing) == pytest.approx(1, abs=0.25)
    moved = points.displaced(np.array([[2, 0], [0, 1]]) * np.radians(1) / points.spacing)[24]
    np.testing.assert_allclose(moved, points.as_vectors(np.array([2, 0]), np.array([180, 181])), atol=1e-4)
    grid = points.latent_grid
    assert not grid.periodic
    assert np.ptp(grid.east) < 8  # It crosses the date line, and doesn't go the long way round.


def test_the_gradient_of_an_interpolation_is_its_transpose():
    points = globe(40)
    layer = as_module(kriging(points.vectors, globe(7).vectors[:, ::-1], 3, 0.1))
    matrix = layer(torch.eye(40))
    values, weights = torch.randn(40, 2, requires_grad=True), torch.randn(7, 2)
    (layer(values) * weights).sum().backward()
    torch.testing.assert_close(values.grad, matrix.T @ weights)


def test_the_work_grows_as_the_points_do():
    def work(count):
        points = globe(count)
        embedding, head = embedding_and_head(points, 5, 1)
        maps = torch.zeros(1, 9, *points.latent_grid.shape)
        with FlopCounterMode(display=False) as counter:
            head(torch.zeros(1, 5, 1, count), maps)
        products = sum(each.numel() for layer in (embedding, head) for each in layer.buffers())
        return np.array([counter.get_total_flops(), products, maps.numel()])

    np.testing.assert_allclose(work(2000) / work(500), 4, rtol=0.2)
