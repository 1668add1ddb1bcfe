import dask.array
import netCDF4
import numpy as np
import pytest
import xarray as xr

from hybridcast.core.errors import UserError
from hybridcast.io.conventions import read_values
from hybridcast.io.maps.tidy import grid
from hybridcast.io.sites import series
from tests import synthetic


@pytest.mark.filterwarnings("ignore:.*missing_value cannot be safely cast")
@pytest.mark.parametrize(
    ("key", "stated"), [("missing_value", "-77.7"), ("missing_value", np.float64(-77.7)), ("NoData", -77.7)]
)
@pytest.mark.parametrize(
    ("make", "read", "name"), [(synthetic.maps, grid, "t2m"), (synthetic.sites, series.read, "flow")]
)
def test_a_fill_that_xarray_passes_over_is_missing(tmp_path, make, read, name, key, stated):
    dataset = make(steps=6)
    dataset[name][{"time": 2}] = -77.7
    dataset.to_netcdf(tmp_path / "a.nc", encoding={name: {"_FillValue": None}})
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:
        file[name].setncattr(key, stated)
    values = read([str(tmp_path)], [name])[name]
    assert values.isel(time=2).isnull().all()
    assert values.drop_isel(time=2).notnull().all()


def test_zarrs_default_fill_of_zero_is_a_value(tmp_path):
    dataset = (synthetic.maps(steps=6) > 280).astype("i2")
    dataset.to_zarr(tmp_path / "a.zarr", zarr_format=3, consolidated=False)
    np.testing.assert_array_equal(grid([str(tmp_path)], ["t2m"]).t2m, dataset.t2m.sortby("latitude"))


def test_a_failure_without_a_message_is_named_by_its_kind():
    def time_out(block):
        raise TimeoutError

    lazy = dask.array.zeros(3).map_blocks(time_out, meta=np.empty(0))
    with pytest.raises(UserError, match=r"flow from a\.zarr \(TimeoutError\)"):
        read_values(xr.Variable("time", lazy), ["time"], "flow", "a.zarr")
