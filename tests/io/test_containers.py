import bz2
import gzip
import lzma
import sys
import zipfile

import numpy as np
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.containers import SUFFIXES, open_container
from hybridcast.io.paths import find_files


@pytest.fixture
def dataset():
    values = np.random.default_rng(0).integers(1, 99, (2, 7, 3, 5)).astype("int16")
    return xr.Dataset(
        {"a": (("time", "lat", "lon"), values[0]), "b": (("time", "lat", "lon"), values[1] * 1.0)},
        {"time": xr.date_range("2000-01-01", periods=7, unit="ns"), "lat": [1.0, 2, 3], "lon": np.arange(5.0)},
    )


@pytest.mark.parametrize("unlimited", [[], ["time"]])
@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF3_64BIT", "NETCDF3_64BIT_DATA", "NETCDF4"])
def test_netcdf_opens_whole_and_is_refused_when_cut_short(tmp_path, dataset, form, unlimited):
    dataset.to_netcdf(file := tmp_path / "whole.nc", format=form, engine="netcdf4", unlimited_dims=unlimited)
    xr.testing.assert_equal(open_container(str(file))[0], dataset)
    for length in (30, file.stat().st_size // 2, file.stat().st_size - 4):
        (cut := tmp_path / f"cut{length}.nc").write_bytes(file.read_bytes()[:length])
        with pytest.raises(UserError, match=f"^.*{cut.name} is truncated.*$"):
            open_container(str(cut))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(("version", "consolidated"), [(2, True), (2, False), (3, True), (3, False)])
def test_zarr(tmp_path, dataset, version, consolidated):
    dataset.to_zarr(tmp_path / "store", zarr_format=version, consolidated=consolidated)
    xr.testing.assert_equal(open_container(str(tmp_path / "store"))[0], dataset)


def test_variables_in_a_group(tmp_path, dataset):
    dataset.to_netcdf(tmp_path / "a.nc", group="Grid")
    xr.testing.assert_equal(open_container(str(tmp_path / "a.nc"))[0], dataset)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><html>403</html>", "is a web page"),
        (b"version https://git-lfs", "is a Git LFS pointer"),
        (b"PK\x03\x04 and no more", "is truncated"),
        (b"date,flow\n", "is not NetCDF"),
    ],
)
def test_what_is_not_data_is_named_in_one_line(tmp_path, content, message):
    (file := tmp_path / "era5.nc").write_bytes(content)
    with pytest.raises(UserError, match=f"^.*era5.nc {message}.*$"):
        open_container(str(file))


def test_a_zip_named_nc_is_unpacked_elsewhere_and_within_the_limit(tmp_path, dataset):
    with zipfile.ZipFile(file := tmp_path / "download.nc", "w") as archive:
        for name in "ab":
            archive.writestr(f"{name}.nc", bytes(dataset[[name]].to_netcdf(engine="netcdf4")))
    with pytest.raises(UserError, match=r"data\.max_unpacked_gb=1 "):
        open_container(str(file), max_unpacked_gb=1e-6)
    xr.testing.assert_equal(xr.merge(open_container(str(file))), dataset)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(("calendar", "kind"), [("standard", "M"), ("360", "O")])
def test_months_since_a_date(tmp_path, dataset, calendar, kind):
    time = ("time", np.arange(7) + 10.5, {"units": "months since 1960-01-01", "calendar": calendar})
    dataset.assign_coords(time=time).to_netcdf(tmp_path / "a.nc")
    decoded = open_container(str(tmp_path / "a.nc"))[0].time
    assert decoded.dtype.kind == kind
    assert decoded.dt.strftime("%Y-%m").values[1:3].tolist() == ["1960-12", "1961-01"]


def test_grib_leaves_no_index_and_is_refused_when_cut_short(tmp_path):
    eccodes = pytest.importorskip("eccodes")
    message = eccodes.codes_get_message(eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib2"))
    (file := tmp_path / "a.grib").write_bytes(message)
    assert open_container(str(file))[0].data_vars
    assert list(tmp_path.iterdir()) == [file]
    file.write_bytes(message + message[:-20])
    with pytest.raises(UserError, match="truncated"):
        open_container(str(file))


def test_grib_without_the_extra_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cfgrib", None)
    (file := tmp_path / "a.grib").write_bytes(b"GRIB\0\0\0\x02")
    with pytest.raises(UserError, match=r"hybridcast\[grib\]"):
        open_container(str(file))


def test_a_file_with_strings_can_be_open_twice(tmp_path):
    """With a handle for each, HDF5 would crash the process in the loop."""
    xr.Dataset({"flow": ("site", [1.0, 2.0])}, {"site": ["elm", "oak"]}).to_netcdf(path := str(tmp_path / "a.nc"))
    (kept,) = open_container(path)
    for _ in range(3):
        with open_container(path)[0] as again:
            assert list(again.site.values) == ["elm", "oak"]
    assert list(kept.flow.values) == [1, 2]


@pytest.mark.parametrize(("library", "suffix"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")])
def test_compressed_netcdf_is_unpacked_elsewhere_and_within_the_limit(tmp_path, dataset, library, suffix):
    content = library.compress(bytes(dataset.to_netcdf(engine="netcdf4")))
    (file := tmp_path / f"a.nc.{suffix}").write_bytes(content)
    with pytest.raises(UserError, match=r"more than data\.max_unpacked_gb=1e-06"):
        open_container(str(file), max_unpacked_gb=1e-6)
    xr.testing.assert_equal(open_container(str(file))[0], dataset)
    assert find_files([str(tmp_path)], SUFFIXES) == [str(file)]
    for damaged in (content[:-20], content[:20] + bytes(40) + content[60:]):
        file.write_bytes(damaged)
        with pytest.raises(UserError, match="is truncated or damaged"):
            open_container(str(file))
    file.write_bytes(library.compress(content))
    with pytest.raises(UserError, match="holds another archive"):
        open_container(str(file))


def test_a_download_beside_its_unpacked_copy_is_passed_over(tmp_path):
    for name in ("a.nc", "a.nc.gz", "b.nc.gz"):
        (tmp_path / name).touch()
    assert find_files([str(tmp_path)], SUFFIXES) == [str(tmp_path / "a.nc"), str(tmp_path / "b.nc.gz")]
