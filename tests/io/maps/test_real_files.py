import numpy as np
import pytest
import xarray as xr

from hybridcast.io.maps.tidy import grid

pytestmark = pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")


@pytest.mark.parametrize(
    ("file", "asked", "name", "where"),
    [
        ("grids/cds_new_irregular_time.nc", "10m_u_component_of_wind", "u10", {}),
        ("grids/cds_new_model_level.nc", "q_80", "q", {"model_level": 80}),
        ("grids/cds_old_expver_dim.nc", "v100", "v100", {}),
        ("grids/cds_old_packed_levels.nc", "q_850", "q", {"level": 850}),
        ("grids/era5_64x32_lon_lat_scalar_time.nc", "z_500", "geopotential", {"level": 500}),
        ("grids/weatherbench_constants_5.625deg.nc", "land_sea_mask", "lsm", {}),
        ("grids/ncep_r1_hgt.1960.nc", "hgt_1000", "hgt", {"level": 1000}),
        ("grids/ersst_monthly_landmask.nc", "sst", "sst", {}),
        ("grids/era5-2mt-2019-03-uk.grib", "t2m", "t2m", {}),
        ("grids/era5_levels_members.grib", "t_850", "t", {"isobaricInhPa": 850, "number": 3}),
        ("era5_global/era5_vo850_2025-2026_djf_2.5x2.5.zarr", "vo_850", "vo", {"pressure_level": 850}),
    ],
)
def test_values_agree_with_a_plain_read(real_data, file, asked, name, where):
    options = {"indexpath": ""} if file.endswith(".grib") and pytest.importorskip("cfgrib") else {}
    tidy = grid([str(real_data / file)], [asked], select={"number": 3} if "number" in where else None)
    plain = xr.open_dataset(real_data / file, **options)[name].sel(where)
    plain = plain.mean("expver") if "expver" in plain.dims else plain
    y, x = ("lat", "lon") if "lat" in plain.dims else ("latitude", "longitude")
    expected = plain.sortby(y).transpose(..., y, x).values.astype("f4")
    np.testing.assert_array_equal(tidy[asked].values.squeeze(), expected.squeeze())


def test_the_cds_zip(real_data):
    tidy = grid([str(real_data / "grids/cds_new_zip_named_nc.nc")], None)
    assert dict(tidy.sizes) == {"time": 600, "y": 5, "x": 5}
    assert (tidy.sst.GRIB_stepType, tidy.ssr.GRIB_stepType) == ("instant", "accum")
    assert "standard_name" not in tidy.sst.attrs


def test_yearly_files_whose_names_are_out_of_order(real_data):
    tidy = grid([str(real_data / "era5")], ["msl"])
    plain = xr.open_dataset(next((real_data / "era5").glob("*2021.nc"))).msl
    assert tidy.sizes["time"] == 21920
    np.testing.assert_array_equal(tidy.msl.sel(time="2021"), plain.sortby("latitude"))
