"""`evaluate` with a `data.region` inside the model's grid."""

import numpy as np
import pytest
import xarray as xr

import hybridcast
from hybridcast.api.forecaster import Forecaster
from tests import synthetic
from tests.running import prepared, read_scores, succeed


def test_a_region_across_the_seam_is_scored_alone(map_run, here):
    region = "data.region.latitude=[0,40] data.region.longitude=[-50,50]"
    assert "only the cells of data.region" in succeed(f"evaluate checkpoint={map_run} {region} output=.").out
    data = xr.load_dataset(map_run.parent / "data.nc")
    forecast = hybridcast.load(map_run).predict(data, starts=data.time.values[[101, 116]]).t2m.astype(float)
    errors = (forecast - data.t2m.sel(time=forecast.valid_time)).sel(latitude=[0, 36], longitude=[315, 0, 45])
    expected = (errors**2).weighted(np.cos(np.deg2rad(errors.latitude))).mean() ** 0.5
    assert read_scores(here)["test", "model", "t2m", "", 0, "rmse"] == pytest.approx(float(expected), rel=1e-5)


def test_a_regional_model_takes_a_part_of_its_region_and_no_more():
    data = synthetic.maps(30)[["t2m"]]
    data["t2m"][:] = np.arange(30)[:, None, None] * np.arange(8)  # Persistence errs by the column's number.
    model = Forecaster(prepared(data, region={"longitude": [40, 230]})[0])
    scores = model.evaluate(data, options={"region": {"longitude": [90, 135]}})
    assert scores["mae"].sel(forecast="persistence", lead=1).item() == pytest.approx(2.5)
    with pytest.raises(hybridcast.UserError, match="no part of the model's grid"):
        model.evaluate(data, options={"region": {"longitude": [90, 315]}})
