import numpy as np
import pytest
import xarray as xr

from hybridcast.io.maps.restore import restore_layout
from hybridcast.io.maps.tidy import tidy_maps


def test_variables_at_different_levels_share_the_dimension(weather):
    dataset = weather().assign(t=weather(1).z)
    tidy = tidy_maps([dataset], ["geopotential_500", "temperature_850"])
    restored = restore_layout(tidy.rename(time="init_time").expand_dims("member"), tidy)
    assert restored.z.dims == restored.t.dims == ("member", "init_time", "level", "lat", "lon")
    np.testing.assert_array_equal(restored.t.sel(level=850)[0], dataset.t.sel(level=850))
    assert restored.t.sel(level=500).isnull().all()


def test_what_is_restored_follows_cf(tmp_path, weather):
    suite = pytest.importorskip("compliance_checker.suite").CheckSuite()
    tidy = tidy_maps([weather().isel(time=0, drop=True)])
    forecast = xr.Dataset(tidy.data_vars, attrs={"Conventions": "CF-1.8", "title": "test", "history": "test"})
    restore_layout(forecast, tidy).to_netcdf(tmp_path / "a.nc")
    suite.load_all_available_checkers()
    with suite.load_dataset(str(tmp_path / "a.nc")) as file:
        results, errors = suite.run_all(file, ["cf:1.8"])["cf:1.8"]
    assert not errors
    assert not [message for result in results if result.weight > 1 for message in result.msgs]
