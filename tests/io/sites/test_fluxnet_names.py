"""The short names of a tower's variables, in the layouts of FLUXNET2015 and AmeriFlux, and in one NetCDF file."""

import numpy as np
import pandas as pd
import pytest

from hybridcast.core.errors import UserError
from hybridcast.io.sites import fluxnet

NAMES = ["nee", "nee_qc", "ta", "sw_in", "vpd", "ustar"]


def tower(path, **columns):
    stamps = {"TIMESTAMP_START": [201101010000, 201101010030], "TIMESTAMP_END": [201101010030, 201101010100]}
    pd.DataFrame(stamps | columns).to_csv(path, index=False)
    return fluxnet.read([str(path.parent)], NAMES, resolution="HH")


def test_fluxnet2015_has_its_filled_drivers_and_its_flags(tmp_path):
    columns = {"NEE_VUT_REF": [1, 2], "NEE_VUT_REF_QC": [0, 2], "TA_F": 5, "SW_IN_F": 0, "VPD_F": 3, "USTAR": 0.5}
    found = tower(tmp_path / "FLX_XX-Abc_FLUXNET2015_FULLSET_HH_2011-2011_1-4.csv", **columns)
    assert list(found) == NAMES
    assert found.to_dataarray()[:, 0, 1].values.tolist() == [2, 2, 5, 0, 3, 0.5]
    assert (found.nee.units, found.vpd.units) == ("umol m-2 s-1", "hPa")


def test_ameriflux_gets_its_net_exchange_from_two_fluxes_and_its_deficit_from_humidity(tmp_path, caplog):
    path = tmp_path / "AMF_XX-Abc_BASE_HH_1-5.csv"
    columns = {"NEE_PI": -9999, "FC": [1, -9999], "TA_1_1_1": 20, "RH": [50, 102], "SW_IN": 0, "USTAR": 0.5}
    found = tower(path, SC=0.5, **columns).isel(site=0)
    np.testing.assert_array_equal([found.nee, found.nee_qc], [[1.5, np.nan], [0, np.nan]])
    np.testing.assert_allclose(found.vpd, [23.38 / 2, 0], atol=0.01)
    assert not caplog.text
    assert tower(path, **columns).nee[0, 0] == 1
    assert "turbulent flux FC alone" in caplog.text


def test_the_resolution_chooses_among_netcdf_files_of_many_towers(tmp_path):
    towers = tower(tmp_path / "towers.csv", NEE_PI=[1, 2]).drop_vars("recorded").drop_attrs(deep=False)
    towers.to_netcdf(tmp_path / "half_hourly.nc")
    (10 * towers).to_netcdf(tmp_path / "daily.nc")
    assert fluxnet.read([str(tmp_path)], ["nee"], resolution="HH").nee.max() == 2
    assert fluxnet.read([str(tmp_path / "daily.nc")], ["nee"]).nee.max() == 20
    with pytest.raises(UserError, match=r"data\.resolution=DD"):
        fluxnet.read([str(tmp_path)], ["nee"])
