"""The coastlines, the units and the colours of maps."""

import numpy as np
import pyproj
import pytest

from hybridcast.core.domain import Grid
from hybridcast.report.cartography import coastline
from hybridcast.report.quantities import Quantity
from hybridcast.report.style import in_palette, new_figure

# Longitude and latitude of Land's End, Cape Horn and the east end of Chukotka.
LANDS_END, CAPE_HORN, CHUKOTKA = (-5.71, 50.07), (-67.29, -55.98), (-169.65, 66.08)


def regular(latitudes, longitudes):
    north, east = np.meshgrid(latitudes, longitudes, indexing="ij")
    return Grid(north, east, np.ones_like(north), geographic=True, periodic=np.ptp(longitudes) > 350)


def distance(path, point):
    return np.linalg.norm(path.vertices - point, axis=1).min()


def test_coasts_lie_where_they_should_in_either_convention_of_longitude():
    europe = coastline(regular(np.arange(40.0, 61), np.arange(-10.0, 21)))
    assert distance(europe, LANDS_END) < 0.1
    assert distance(europe, (2.35, 48.85)) > 1  # Paris is inland.
    bering = coastline(regular(np.arange(55.0, 75), np.arange(160.0, 210)))
    assert distance(bering, np.add(CHUKOTKA, (360, 0))) < 0.3
    assert coastline(regular(np.arange(-50.0, -45), np.arange(-130.0, -120))) is None


def test_no_line_crosses_the_globe_or_follows_a_cut():
    world = coastline(regular(np.arange(-90.0, 91, 5), np.arange(0.0, 360, 5)))
    assert distance(world, np.add(CAPE_HORN, (360, 0))) < 1.5
    steps = np.diff(world.vertices, axis=0)[world.codes[1:] == world.LINETO]
    assert np.abs(steps[:, 0]).max() < 60
    assert world.vertices[:, 1].min() > -86


@pytest.mark.parametrize(
    ("projection", "cape", "cell"),
    [("+proj=lcc +lat_1=45 +lat_2=55 +lon_0=20", LANDS_END, 5e4), ("+proj=stere +lat_0=90", CHUKOTKA, 2e5)],
)
def test_coasts_follow_a_projection(projection, cape, cell):
    project = pyproj.Proj(projection)
    x, y = project(*cape)
    east, north = project(*np.meshgrid(x + cell * np.arange(-7.3, 30), y + cell * np.arange(-20.6, 9)), inverse=True)
    coast = coastline(Grid(north, east, np.ones_like(north), geographic=True, periodic=False))
    assert distance(coast, (7.3, 20.6)) < 0.15
    assert (coast.vertices >= -1).all()


@pytest.mark.parametrize(
    ("name", "units", "value", "wanted", "shown"),
    [
        ("msl", "Pa", 101_325, None, "1,013 hPa"),
        ("t2m", "K", 270, None, "−3.15 °C"),
        ("sst_anomaly", "K", 1.5, None, "1.5 K"),
        ("tp", "m", 0.002, None, "2 mm"),
        ("orography", "m", 20, None, "20 m"),
        ("pr", "kg m-2 s-1", 1e-4, None, "8.64 mm day⁻¹"),
        ("z_500", "m**2 s**-2", 54_917, None, "560 dam"),
        ("vo_850", "s**-1", 3e-5, None, "3×10⁻⁵ s⁻¹"),
        ("z_500", "m**2 s**-2", 54_917, "m", "5,600 m"),
        ("tp", "m", 0.002, "mm/day", "8 mm/day"),
        ("t2m", "K", 273.15, "degF", "32 °F"),
    ],
)
def test_a_value_is_shown_in_its_everyday_unit_or_the_wanted_one(name, units, value, wanted, shown):
    quantity = Quantity.of(name, {"units": units}, abs(value), 6 * 3600, wanted)
    assert quantity.amount(float(quantity.shown(value))) == shown


def test_pale_bands_keep_their_colours_in_a_palette():
    pale = [(255, 255, 255), (248, 242, 238), (238, 242, 246), (255, 255, 229)]
    noise = np.random.default_rng(0).integers(256, size=(20, 80, 3))
    figure = new_figure(0.5, 0.25)
    figure.figimage(np.concatenate([np.repeat([pale] * 20, 20, axis=1), noise]).astype(np.uint8))
    picture = in_palette(figure).convert("RGB")
    assert [picture.getpixel((10 + 20 * band, 10)) for band in range(4)] == pale
    assert np.abs(np.array(picture)[20:] - noise).mean() < 30
