import gzip
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.io.maps.tidy import grid
from hybridcast.io.recognition import recognise
from tests import running

rasterio = pytest.importorskip("rasterio")
CELLS = np.arange(12, dtype="float32").reshape(3, 4)
HALF_DEGREES = (0.5, 0, 30, 0, -0.5, 1.5)
UTM = {"crs": "EPSG:32633", "transform": (1000, 0, 499_500, 0, -1000, 5_002_500)}


def write(path, values=CELLS, transform=HALF_DEGREES, crs="EPSG:4326", nodata=None, tags=None, **properties):
    bands = values.reshape(-1, *values.shape[-2:])
    path.parent.mkdir(parents=True, exist_ok=True)
    sizes = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    place = {"crs": crs, "transform": rasterio.Affine(*transform)}
    with rasterio.open(path, "w", "GTiff", dtype=bands.dtype, nodata=nodata, **sizes, **place) as raster:
        raster.write(bands)
        for band, entries in (tags or {}).items():
            raster.update_tags(band, **entries)
        for key, value in properties.items():
            setattr(raster, key, value)
    return str(path)


def dates(maps):
    return maps["time"].dt.strftime("%Y-%m-%d").values.tolist()


def test_one_file_is_a_static_map_at_the_centres_of_its_cells(tmp_path):
    elevation = hybridcast.read(write(tmp_path / "elevation.tif", CELLS + 100))["elevation"]
    assert elevation.dims == ("y", "x")
    assert elevation.sel(y=1.25, x=30.25) == 100
    assert elevation.sel(y=0.25, x=31.75) == 111


@pytest.mark.parametrize(
    "packing",
    [{"scales": [0.5], "offsets": [10], "units": ["K"]}, {"tags": {0: {"scale_factor": 0.5, "add_offset": 10}}}],
)
def test_scale_offset_and_nodata_apply(tmp_path, packing):
    found = grid([write(tmp_path / "t.tif", CELLS.astype("int16"), nodata=5, **packing)], None)["t"]
    np.testing.assert_array_equal(found[::-1], np.where(CELLS == 5, np.nan, CELLS / 2 + 10))
    assert found.attrs.get("units") == packing.get("units", [None])[0]


def test_files_are_dated_by_name_whatever_their_band_is_called(tmp_path):
    for day in (1, 2, 3):
        rain = np.where(CELLS == 11, -9999, CELLS + day)
        write(tmp_path / f"202{day}" / f"chirps-v2.0.202{day}.01.0{day}.tif", rain, descriptions=[f"sin_{day}"])
    assert recognise([str(tmp_path)]) == "grid"
    found = grid([str(tmp_path)], None, region={"longitude": [31, 32]})
    assert dates(found) == ["2021-01-01", "2022-01-02", "2023-01-03"]
    np.testing.assert_array_equal(found["chirps_v2_0"][:, 0], [[11, np.nan], [12, np.nan], [13, np.nan]])


def test_files_that_are_named_only_for_their_dates_take_their_folders_names(tmp_path):
    for name, offset in ("tmin", 0), ("tmax", 10):
        for month in (1, 2):
            write(tmp_path / name / f"2021-0{month}.tif", CELLS + offset)
    found = grid([str(tmp_path)], None)
    assert dates(found) == ["2021-01-01", "2021-02-01"]
    assert (found["tmax"] - found["tmin"] == 10).all()


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("precipitation", {"descriptions": ["20210102_precipitation", "20210101_precipitation"]}),
        ("export", {"descriptions": ["X2021.01.02", "X2021.01.01"]}),
        (
            "export",
            {
                "tags": {
                    0: {"time#units": "days since 2021-01-01"},
                    1: {"NETCDF_DIM_time": 1},
                    2: {"NETCDF_DIM_time": 0},
                }
            },
        ),
    ],
)
def test_dated_bands_make_a_time_axis(tmp_path, name, keys):
    found = grid([write(tmp_path / "export.tif", np.stack([CELLS + 2, CELLS + 1]), **keys)], None)
    assert dates(found) == ["2021-01-01", "2021-01-02"]
    np.testing.assert_array_equal(found[name][:, -1, 0], [1, 2])


def test_bands_may_hold_several_variables(tmp_path):
    names = ["2021_01_01_NDVI", "2021_01_01_EVI", "2021_01_17_NDVI", "2021_01_17_EVI", "height", None]
    found = grid([write(tmp_path / "a.tif", CELLS + np.arange(6)[:, None, None], descriptions=names)], None)
    assert list(found) == ["NDVI", "EVI", "height", "a_6"]
    np.testing.assert_array_equal(found["EVI"][:, -1, 0], [1, 3])
    assert found["height"][-1, 0] == 4


def test_a_band_for_each_day_of_the_named_month_is_dated_with_a_notice(tmp_path, caplog):
    found = grid([write(tmp_path / "rain_2021-02.tif", CELLS + np.arange(28)[:, None, None])], None)
    assert found["rain"].sel(time="2021-02-28")[-1, 0] == 27
    assert "days of the month" in caplog.text


@pytest.mark.parametrize("shear", [0, 100])
def test_a_projected_grid_gets_its_latitudes(tmp_path, shear):
    transform = (1000, shear, 499_500 - shear / 2, 0, -1000, 5_000_500)
    found = grid([write(tmp_path / "a.tif", crs="EPSG:32633", transform=transform)], None)
    corner = found.isel(y=-1, x=0)
    assert corner["a"] == 0
    np.testing.assert_allclose([corner["latitude"], corner["longitude"]], [45.153477, 15], atol=1e-5)


def test_projected_files_train_and_forecast_on_their_own_grid(here):
    random = np.random.default_rng(0)
    for day in pd.date_range("2021-01-01", periods=30):
        write(here / "ndvi" / f"ndvi_{day:%Y%j}.tif", random.random((3, 4), "float32"), **UTM)
    running.train("run", "ndvi", "model=vit data=grid data.history=1 data.horizon=1", steps=1)
    running.succeed("predict checkpoint=run data.path=ndvi/ndvi_2021030.tif output=next.nc")
    with xr.open_dataset("next.nc") as forecast:
        assert forecast["y"].values.tolist() == [5_002_000, 5_001_000, 5_000_000]
        assert "33N" in forecast[forecast["ndvi"].attrs["grid_mapping"]].attrs["crs_wkt"]
        assert forecast["ndvi"].notnull().all()


def test_a_tiff_among_other_maps_is_read_only_if_it_fits_them(tmp_path, weather, caplog):
    weather(latitude=(0.25, 0.75, 1.25), longitude=(30.25, 30.75, 31.25, 31.75))[["t2m"]].to_netcdf(tmp_path / "a.nc")
    write(tmp_path / "height_2019.tif")
    write(tmp_path / "figure.tif", CELLS[:2])
    found = grid([str(tmp_path)], None)
    assert {name: each.ndim for name, each in found.items()} == {"t2m": 3, "height": 2}
    assert "other files: figure.tif" in caplog.text


def test_presets_are_told_apart(tmp_path):
    for west, name in enumerate(("forest", "river")):
        write(tmp_path / "classes" / name / f"{name}_200{west}.tif", transform=(0.5, 0, west, 0, -0.5, 1.5))
    write(tmp_path / "gauges" / "catchment.tif")
    (tmp_path / "gauges" / "flow.csv").write_text("date,flow\n2021-01-01,1\n")
    assert [recognise([str(tmp_path / name)]) for name in ("classes", "gauges")] == ["images", "series"]


def test_archives_of_tiffs_are_read(tmp_path):
    content = (tmp_path / write(tmp_path / "a.tif")).read_bytes()
    (tmp_path / "height.tif.gz").write_bytes(gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.writestr("height.tif", content)
        archive.writestr("readme.txt", "Heights")
    for name in ("height.tif.gz", "download.zip"):
        np.testing.assert_array_equal(hybridcast.read(tmp_path / name)["height"], CELLS[::-1])


def test_a_damaged_file_and_a_missing_extra_are_named(tmp_path, monkeypatch):
    (tmp_path / "cut.tif").write_bytes((tmp_path / write(tmp_path / "a.tif")).read_bytes()[:40])
    with pytest.raises(UserError, match=r"cut\.tif is truncated"):
        grid([str(tmp_path / "cut.tif")], None)
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(UserError, match=r"pip install 'hybridcast\[geotiff\]'"):
        hybridcast.read(tmp_path / "a.tif")
