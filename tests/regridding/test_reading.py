"""Regridding on reading: `data.grid`, `data.regrid`, and variables on several grids."""

import numpy as np
import pyproj
import pytest
import xarray as xr

from hybridcast.core.data_settings import DataSettings
from hybridcast.core.errors import UserError
from hybridcast.data.cache import cached_store
from hybridcast.data.reading import read_dataset
from hybridcast.data.regridding.methods import usual_method
from hybridcast.data.sources import Source
from tests.regridding import fields
from tests.running import saved


def settings(*datasets, **keys):
    paths = [saved(each, f"{number}.nc") for number, each in enumerate(datasets)]
    return DataSettings(**{"source": "grid", "path": paths, "history": 1, "horizon": 1, "legacy_reading": False} | keys)


def read(*datasets, **keys):
    return read_dataset(settings(*datasets, **keys))


def area_mean(maps, name):
    return (maps[name].astype(float) * maps["area"]).mean(["y", "x"]).to_numpy()


def lambert():
    crs = pyproj.CRS("+proj=lcc +lat_0=44 +lon_0=0 +lat_1=40 +lat_2=48")
    y, x = np.arange(-7e5, 7e5, 5e4), np.arange(-8e5, 8e5, 5e4)
    east, north = pyproj.Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(*np.meshgrid(x, y))
    t2m = fields.temperature(xr.DataArray(north, dims=("y", "x")), xr.DataArray(east, dims=("y", "x")))
    return xr.Dataset({"t2m": t2m[:3].assign_attrs(grid_mapping="crs"), "crs": ((), 0, crs.to_cf())}, {"y": y, "x": x})


def assert_temperature(maps, atol=1e-4):
    expected = fields.temperature(maps["latitude"], maps["longitude"]).sel(time=maps["time"])
    np.testing.assert_allclose(maps["t2m"], expected.where(maps["t2m"].notnull()), atol=atol)


@pytest.mark.parametrize(
    ("name", "attributes", "expected"),
    [
        ("t2m", {"units": "K", "cell_methods": "area: time: mean"}, "bilinear"),
        ("z", {"units": "m**2 s**-2"}, "bilinear"),
        ("u10", {"units": "m s**-1"}, "bilinear"),
        ("r", {"units": "%", "long_name": "Relative humidity"}, "bilinear"),
        ("tp", {"units": "m"}, "conservative"),
        ("precip", {}, "conservative"),
        ("pr", {"units": "kg m-2 s-1"}, "conservative"),
        ("rsds", {"units": "W/m2"}, "conservative"),
        ("gpp", {"units": "gC m**-2 d**-1"}, "conservative"),
        ("E", {"units": "mm/day"}, "conservative"),
        ("land_sea_mask", {}, "conservative"),
        ("clt", {"units": "%"}, "conservative"),
        ("land_cover_fraction", {"units": "1"}, "conservative"),
        ("slt", {"units": "~"}, "commonest"),
        ("landcover", {}, "commonest"),
        ("a", {"flag_meanings": "forest crops"}, "commonest"),
        ("mwd", {"units": "Degree true"}, "nearest"),
        ("people", {"cell_methods": "area: sum"}, "sum"),
    ],
)
def test_the_method_follows_from_the_variable(name, attributes, expected):
    assert usual_method(name, attributes, finer=2) == expected


def test_inputs_and_statics_come_onto_the_targets_grid(here, caplog):
    fine = fields.axes(0.125, 38, 49, -6, 7)
    cover = xr.where((fine["longitude"] * 8) % 8 == 0, 11, 40) + 0 * fine["latitude"]  # Stripes through the centres.
    statics = xr.Dataset(
        {"landcover": cover.drop_attrs(deep=False), "orog": fields.height(*fine.coords.values()) + (cover == 11) * 8}
    )
    coarse = fields.weather(2.5, south=35, north=50, west=-10, east=10)[["t2m"]]
    coarse = coarse.assign_coords(longitude=coarse["longitude"] % 360).sortby("longitude")
    roles = {"targets": ["sp"], "inputs": ["t2m"], "statics": ["orog", "landcover"]}
    maps = read(fields.weather()[["sp"]], coarse, statics, region={"latitude": [41, 42]}, **roles)
    assert maps["t2m"].shape == (48, 2, 10)
    assert_temperature(maps)
    assert (maps["landcover"] == 40).all()
    np.testing.assert_allclose(maps["orog"], fields.height(maps["latitude"], maps["longitude"]) + 1, atol=0.05)
    assert "t2m bilinearly. The old cells are 2.5 times as wide" in caplog.text
    assert "orog conservatively; landcover by the commonest class" in caplog.text


@pytest.mark.parametrize(("grid", "shape"), [(7.5, (24, 48)), (7, (26, 51)), ([10, 20], (18, 18)), ("2x", (18, 36))])
def test_a_coarser_globe_keeps_its_rain(here, grid, shape):
    rain = fields.showers(fields.axes(5, -90, 90, -180, 175))
    coarse = read(rain, grid=grid)
    assert coarse["area"].shape == shape
    np.testing.assert_allclose(area_mean(coarse, "tp"), area_mean(read(rain), "tp"), rtol=1e-7)


def test_stated_bounds_count_and_fill_values_are_never_averaged(here):
    rain = fields.showers(fields.axes(1, 0, 3, 0, 3), steps=2)
    rain["tp"][:] = [1, 2, 4, -9999]
    rain["latitude_bnds"] = ("latitude", "end"), rain["latitude"].to_numpy()[:, None] + [0.5, -0.5]
    rain["longitude_bnds"] = ("longitude", "end"), [[-0.5, 0.1], [0.1, 1.5], [1.5, 2.5], [2.5, 3.5]]
    coarse = read(rain, grid=2, missing_values=[-9999])
    np.testing.assert_allclose(coarse["tp"][0], [[0.3 * 1 + 0.7 * 2, 4]] * 2, rtol=1e-6)


def test_the_grid_may_be_a_files_or_a_variables_and_the_method_a_stated_one(here):
    fine, template = fields.weather(0.5), fields.axes(2, 41, 45, -2, 4)
    maps = read(fine, grid=saved(template, "template.nc"), regrid={"sp": "nearest"})
    assert maps["area"].shape == (3, 4)
    assert_temperature(maps)
    xr.testing.assert_equal(read(fine, fields.showers(template), grid="tp", targets=["t2m"])["t2m"], maps["t2m"])
    rain = fields.showers(fields.axes(1))
    sampled = read(rain, grid="template.nc", regrid="bilinear")["tp"]
    np.testing.assert_array_equal(sampled, rain["tp"].sel(template.coords).sortby("latitude"))


def test_a_projected_grid_is_regridded_and_coarsened(here):
    regular = read(lambert(), grid=1)
    assert 0 < regular["t2m"][0].isnull().mean() < 0.3
    assert_temperature(regular.sel(y=slice(39, 49), x=slice(-8, 8)), atol=2e-3)
    blocks = read(lambert(), grid="4x", regrid="conservative")
    np.testing.assert_allclose(np.diff(blocks["x"]), 2e5)
    assert_temperature(blocks, atol=2e-2)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"targets": ["t2m"], "inputs": ["tp"]}, "doesn't cover 16 of the cells, as at latitude 40, longitude 4"),
        ({"grid": 2, "targets": ["t2m"], "regrid": False}, "leave out data.regrid=none"),
        ({"targets": ["t2m"], "grid": 0.25}, "4 times as wide.*data.regrid.t2m=bilinear"),
        ({"targets": ["t2m"], "grid": 1000}, "data.grid=1000: it leaves fewer than two rows"),
        ({"targets": ["t2m"], "grid": "t2"}, "Did you mean t2m"),
        ({"targets": ["t2m"], "grid": 2, "quality": {"t2m": {"flag": "sp", "min": 0}}}, "before data.quality.t2m"),
    ],
)
def test_what_would_mislead_is_refused(here, keys, expected):
    with pytest.raises(UserError, match=expected):
        read(fields.weather(), fields.showers(fields.axes(2, 40, 48, -4, 2)), **keys)


def test_winds_along_a_projection_and_maps_without_a_place_are_refused(here):
    wind = lambert().rename(t2m="u")
    with pytest.raises(UserError, match="vectors are not rotated"):
        read(wind.assign(u=wind["u"].assign_attrs(standard_name="x_wind")), grid=1)
    with pytest.raises(UserError, match="both need latitudes and longitudes"):
        read(fields.weather(), xr.Dataset({"soil": (("y", "x"), np.ones((9, 11)))}), statics=["soil"])


def test_a_record_whose_grid_changes_is_joined_only_on_a_stated_grid(here):
    halves = fields.weather()[["t2m"]].isel(time=slice(5)), fields.weather(0.5)[["t2m"]].isel(time=slice(5, 9))
    with pytest.raises(UserError, match=r"grids differ.*data\.grid"):
        read(*halves)
    assert_temperature(maps := read(*halves, grid=2))
    assert maps["t2m"].count() == 9 * 4 * 5


def test_the_grid_its_file_and_the_methods_are_in_the_caches_key(here):
    data = settings(fields.weather(0.5), grid=saved(fields.axes(1), "template.nc"))

    def folder(**keys):
        changed = data.model_copy(update=keys)
        return cached_store(Source(changed), changed).folder

    folders = [folder(), folder(), folder(grid=2.0), folder(regrid={"t2m": "conservative"})]
    saved(fields.axes(1.5, 41), "template.nc")
    assert len({*folders, folder()}) == 4


def test_real_global_files_keep_their_integral(real_data):
    data = settings(path=[str(real_data / "era5_global")], regrid="conservative")
    fine, coarse = read_dataset(data), read_dataset(data.model_copy(update={"grid": 7.0}))
    for name in fine:
        change = area_mean(coarse, name) - area_mean(fine, name)
        assert np.abs(change / area_mean(abs(fine), name)).max() < 1e-7
