"""Real archives. An error of the raw forecast that agrees with the known one shows that the times are right."""

import numpy as np
import pytest

from tests.io.forecasts.archives import forecasts, observed

MODELS = ["CMCG", "ETA", "GASP", "GFS", "JMA", "NGPS", "TCWB", "UKMO"]


@pytest.mark.parametrize(
    ("file", "target", "keys", "shape", "rmse"),
    [
        ("ecmwf_ens_t2m.nc", "t2m_obs", {}, (2, 4461, 2, 50), 1.813),
        ("mjo_geos.nc", "rmm1", {}, (1, 510, 45, 4), 0.425),
        ("graphcast_basins.nc", "precip", {}, (3, 722, 10), 3.295),
        ("ecmwf_hannover_t2m.csv", "obs", {}, (1, 2191, 5), 1.335),
        ("gefs_innsbruck_rain.csv", "rain", {"lead": "30h"}, (1, 2749, 1, 11), 4.672),
        ("ldaps_seoul.csv", "Next_Tmax", {"lead": "1d", "dated_by": "issue"}, (25, 310, 1), 1.850),
        (
            "uwme_t2m_48h.csv.gz",
            "observation",
            {"lead": "48h", "dated_by": "valid", "names": {"observation": MODELS}},
            (969, 52, 1, 8),
            3.231,
        ),
    ],
)
def test_each_file_gives_forecasts_and_observations_that_agree(real_data, file, target, keys, shape, rmse):
    path = real_data / "forecasts" / file
    archive = forecasts(path, path, [target], **keys)
    assert archive[target].shape == shape
    assert not {"Next_Tmin", "t2m_ens", "streamflow"} & set(archive)
    first = archive[target].isel(lead=0)
    first = first.mean("member") if "member" in first.dims else first
    first = first.assign_coords(issue_time=first.issue_time + first.lead).rename(issue_time="time")
    errors = first - observed(path, path, [target], **keys)[target]
    assert np.sqrt((errors**2).mean()) == pytest.approx(rmse, abs=1e-3)
