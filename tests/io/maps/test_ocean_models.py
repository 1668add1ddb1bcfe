"""Land masks and staggered grids."""

import numpy as np
import pytest
import xarray as xr

from hybridcast.core.reading_rules import ReadingRules
from hybridcast.io.maps.tidy import tidy_maps

TIME = {"time": xr.date_range("2021-01-01", periods=2, unit="ns")}
SEA = np.array([[1, 1, 1, 1], [1, 1, 1, 1], [1, 1, 1, 0]])


def twice(values):
    return np.stack([values, values]).astype("f4")


def roms(u=("eta_u", "xi_u"), v=("eta_v", "xi_v")):
    """Each velocity is its own position along its direction, counted in cells from 1, and 0 beside land."""
    row, column = np.mgrid[1:4, 1:5].astype(float)
    rho = "eta_rho", "xi_rho"
    variables = {
        "mask_rho": (rho, SEA),
        "h": (rho, row),
        "zeta": (("time", *rho), twice(SEA * 0.5)),
        "ubar": (("time", *u), twice((column[:, 1:] - 0.5) * SEA[:, 1:] * SEA[:, :-1])),
        "vbar": (("time", *v), twice((row[1:] - 0.5) * SEA[1:] * SEA[:-1])),
    }
    positions = {"lat_rho": (rho, row), "lon_rho": (rho, column), "lat_u": (u, row[:, 1:])}
    return xr.Dataset(variables, TIME | positions | {"lon_u": (u, column[:, 1:] - 0.5)})


@pytest.mark.parametrize("dims", [{}, {"u": ("eta_rho", "xi_u"), "v": ("eta_v", "xi_rho")}])
def test_land_is_missing_and_velocities_come_onto_the_cells(dims):
    maps = tidy_maps([roms(**dims)])
    assert list(maps) == ["mask_rho", "h", "zeta", "ubar", "vbar"]
    np.testing.assert_array_equal(maps["zeta"][1], np.where(SEA, 0.5, np.nan))
    np.testing.assert_array_equal(maps["ubar"][1], [[1.5, 2, 3, 3.5], [1.5, 2, 3, 3.5], [1.5, 2, 2.5, np.nan]])
    np.testing.assert_array_equal(maps["vbar"][1], [[1.5] * 4, [2, 2, 2, 1.5], [2.5, 2.5, 2.5, np.nan]])
    np.testing.assert_array_equal(maps["mask_rho"], SEA)
    assert maps["h"].notnull().all()


def test_a_region_takes_the_faces_just_outside_it():
    part = tidy_maps([roms()], ["ubar"], region={"longitude": [2, 3], "latitude": [1, 2]})
    np.testing.assert_array_equal(part["ubar"][0], [[2, 3], [2, 3]])


def test_the_mask_may_be_in_the_grid_file_and_change_in_time():
    model = roms()
    assert tidy_maps([model[["zeta"]], model[["mask_rho"]]], ["zeta"])["zeta"].isnull().sum() == 2
    wet = xr.ones_like(model["zeta"])
    wet[1, 0, 0] = 0
    drying = tidy_maps([model.assign(wetdry_mask_rho=wet)], ["zeta"])["zeta"]
    assert drying.isnull().sum(["y", "x"]).values.tolist() == [1, 2]


def test_a_mask_on_levels_follows_the_sea_floor():
    levels = np.stack([SEA, SEA * (np.arange(4) > 0)])
    mesh = xr.Dataset({"tmask": (("t", "z", "y", "x"), levels[None])})
    variables = {"heat": (("time", "deptht", "y", "x"), twice(levels)), "ssh": (("time", "y", "x"), twice(SEA))}
    maps = tidy_maps([xr.Dataset(variables, TIME | {"deptht": [5, 50]}), mesh], ["heat", "ssh"])
    assert {name: int(each[0].isnull().sum()) for name, each in maps.items()} == {"heat_5": 1, "heat_50": 4, "ssh": 1}


def test_a_land_mask_leaves_the_air_above_the_land():
    ones = ("time", "y", "x"), twice(np.ones(SEA.shape))
    variables = {
        "lsm": (("y", "x"), 1 - SEA, {"standard_name": "land_binary_mask"}),
        "t2m": ones,
        "sst": (*ones, {"standard_name": "sea_surface_temperature"}),
    }
    maps = tidy_maps([xr.Dataset(variables, TIME)])
    assert [int(maps[name].isnull().sum()) for name in ("t2m", "sst")] == [0, 2]


@pytest.mark.parametrize(
    ("cells", "faces", "positions", "expected"),
    [
        ("west_east", "west_east_stag", [0.5, 1.5, 2.5, 3.5, 4.5], [1, 2, 3, 4]),
        ("xh", "xq", [1.5, 2.5, 3.5, 4.5], [1.5, 2, 3, 4]),
        ("lon", "slon", [0.5, 1.5, 2.5, 3.5], [1, 2, 3, 3.5]),
    ],
)
def test_other_models_faces_are_placed_by_their_sizes_and_positions(cells, faces, positions, expected):
    variables = {"t": (("time", "y", cells), twice(SEA)), "u": (("time", "y", faces), twice([positions] * 3))}
    coords = {cells: (cells, [1, 2, 3, 4], {"axis": "X"}), faces: positions}
    np.testing.assert_array_equal(tidy_maps([xr.Dataset(variables, TIME | coords)])["u"][0, 0], expected)


def test_an_older_checkpoint_keeps_its_staggered_grid_and_its_zeros():
    ubar = ReadingRules(legacy=True).applied_to(lambda names: tidy_maps([roms()], names))(["ubar"])["ubar"]
    np.testing.assert_array_equal(ubar, roms()["ubar"])
