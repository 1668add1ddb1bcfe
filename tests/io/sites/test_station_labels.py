"""Lead times and site ids in station Datasets. The data is made up."""

import numpy as np
import pytest
import xarray as xr

from hybridcast.io.sites.stations import tidy_sites
from tests import synthetic

LEADS = {
    "hours": ("lead_time", [24, 48], {"units": "hours"}),
    "days": ("lead_time", [1.0, 2.0], {"units": "days"}),
    "timedeltas": np.array([24, 48], "timedelta64[h]").astype("timedelta64[ns]"),
}


def perfect_forecasts(truth, leads):
    shifted = xr.concat([truth.shift(time=-days) for days in (1, 2)], "lead_time")
    return shifted.isel(time=slice(-2)).rename(time="init_time").assign_coords(lead_time=LEADS[leads])


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    ("leads", "label"), [("hours", 48), ("hours", "48h"), ("days", 2), ("days", "48h"), ("timedeltas", "2D")]
)
def test_forecasts_of_one_lead_are_read_at_their_valid_times(leads, label, calendar):
    truth = synthetic.sites(10, calendar=calendar)[["flow"]]
    tidy = tidy_sites([perfect_forecasts(truth, leads)], ["flow"], select={"lead_time": label})
    xr.testing.assert_equal(tidy, tidy_sites([truth.isel(time=slice(2, None))], ["flow"]))


@pytest.mark.parametrize("lead", [1, [1]])
@pytest.mark.parametrize("with_valid_time", [False, True])
def test_a_files_only_lead_is_added_once(lead, with_valid_time):
    truth = synthetic.sites(10)[["flow"]]
    forecasts = perfect_forecasts(truth, "timedeltas").isel(lead_time=lead)
    if with_valid_time:
        forecasts = forecasts.assign_coords(valid_time=("init_time", truth.time.values[2:]))
    xr.testing.assert_equal(tidy_sites([forecasts], ["flow"]), tidy_sites([truth.isel(time=slice(2, None))], ["flow"]))


def test_ids_that_look_alike_are_named_and_stay_apart(caplog):
    tidy = tidy_sites([synthetic.sites(5, ids=["Elbe", "elbe", "12", "12.", "120", "1.2"])])
    assert tidy.sizes["site"] == 6
    assert "point: '12' and '12.', 'Elbe' and 'elbe'." in caplog.text
