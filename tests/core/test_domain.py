import numpy as np
import pytest

from hybridcast.core.domain import Grid, Site


def grid(shift=0.0, periodic=False):
    north, east = np.meshgrid([10.0, 20.0, 30.0], shift + np.arange(5.0), indexing="ij")
    return Grid(north, east, np.cos(np.radians(north)), geographic=True, periodic=periodic)


@pytest.mark.parametrize("domain", [Site(), grid()], ids=["site", "grid"])
def test_a_domain_agrees_with_itself_on_its_shape(domain):
    assert len(domain.dims) == len(domain.shape)
    assert domain.weights.shape == domain.boundary(1).shape == domain.shape
    assert not domain.boundary(0).any()


def test_a_domain_matches_only_the_same_places():
    domains = [Site(), grid(), grid(shift=0.5)]
    np.testing.assert_array_equal([[one.matches(other) for other in domains] for one in domains], np.eye(3))


def test_a_site_has_no_interior_and_a_periodic_grid_no_sides():
    interiors = [(~domain.boundary(1)).sum() for domain in (Site(), grid(), grid(periodic=True))]
    assert interiors == [0, 3, 5]


def test_places_are_named_and_counted():
    assert Site().place("Lobith", (7,)) == "Lobith"
    assert grid().place("", (7, 2, 1)) == "latitude 30, longitude 1"
    assert [Site().describe(1), Site().describe(1200)] == ["1 site", "1,200 sites"]
    assert grid().describe(1) == "3 × 5 cells, latitude 10 to 30, longitude 0 to 4"
