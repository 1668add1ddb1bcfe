import numpy as np
import pandas as pd
import pytest

import hybridcast
from hybridcast.data.insolation import potential_radiation
from tests import synthetic

TOWERS = {"DE-Abc": (51.0, 13.0, "ENF"), "AU-Xyz": (-20.0, 131.0, "SAV")}
FAO_EXAMPLE = 32.2e6 / 86_400  # FAO-56's eighth: 32.2 MJ m-2 on 3 September at 20°S.


def test_potential_radiation_is_that_of_fao_56_and_of_the_poles():
    assert potential_radiation(np.array(-20.0), np.array(245 / 365)) == pytest.approx(FAO_EXAMPLE, rel=2e-3)
    night, day = potential_radiation(np.array([-90.0, 90]), np.array(171 / 365))
    assert (night, day) == (0, pytest.approx(525, rel=0.01))


def test_potential_radiation_needs_a_latitude():
    with pytest.raises(hybridcast.UserError, match="computed from the latitude"):
        hybridcast.read(synthetic.sites(5), "data.targets=[flow]", "data.forcings=[potential_radiation]")


@pytest.mark.parametrize("described_in", ["sites.csv", "FLX_AA-Flx_BIF_DD_20200501.xlsx"])
def test_the_experiment_reads_the_providers_layout(described_in, here):
    for site in TOWERS:
        values = {"TA_F": 9.0, "SW_IN_F": 150.0, "VPD_F": 4.0, "NEE_VUT_REF": -1.0, "GPP_NT_VUT_REF": [3.0, 4, 5]}
        days = pd.DataFrame({"TIMESTAMP": [20100902, 20100903, 20100904], **values, "NEE_VUT_REF_QC": [1, 0.8, 0.5]})
        (here / site).mkdir()
        days.to_csv(here / site / f"FLX_{site}_FLUXNET2015_FULLSET_DD_2010-2010_1-4.csv", index=False)
    table = pd.DataFrame(TOWERS, ["LOCATION_LAT", "LOCATION_LONG", "IGBP"]).T.rename_axis("SITE_ID")
    if described_in == "sites.csv":
        table.to_csv(described_in)
    else:
        rows = table.rename_axis(columns="VARIABLE").stack().rename("DATAVALUE").reset_index()
        rows.assign(GROUP_ID=7, VARIABLE_GROUP="GRP").to_excel(described_in, index=False)
    towers = hybridcast.read(here, "experiment=fluxnet_towers", "data.targets=[gpp_nt]")
    assert towers["igbp"].to_series().to_dict() == {"AU-Xyz": "SAV", "DE-Abc": "ENF"}
    np.testing.assert_array_equal(towers["gpp_nt"], [[3, 4, np.nan]] * 2)
    assert towers["potential_radiation"].sel(site="AU-Xyz", time="2010-09-03") == pytest.approx(FAO_EXAMPLE, rel=5e-3)
