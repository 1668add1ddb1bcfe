"""Maps whose coordinates hold NaN. The data is made up."""

import numpy as np
import pytest
import xarray as xr

import hybridcast
from hybridcast.io.maps.tidy import tidy_maps
from tests import synthetic
from tests.running import MAPS, read_scores, saved, succeed, train


def curvilinear():
    data = synthetic.maps(80).rename(latitude="j", longitude="i").drop_vars(["j", "i"])
    row, column = np.indices((5, 8))
    latitude, longitude = 40 + row + 0.2 * column, 10 + column - 0.2 * row
    latitude[0, 0] = longitude[0, 0] = latitude[2, 3] = np.nan
    return data.assign_coords(lat=(("j", "i"), latitude), lon=(("j", "i"), longitude))


def test_a_curvilinear_grid_with_missing_positions_trains_and_predicts(here):
    data = curvilinear()
    assert "nan" not in train("run", saved(data, "data.nc"), MAPS, steps=2).err.split()
    assert np.isfinite(read_scores("run")["test", "model", "msl", "", 1, "rmse"])
    model = hybridcast.load("run")
    forecast = model.predict(data)
    assert np.isfinite(forecast.msl).all()
    np.testing.assert_array_equal(forecast.lat, data.lat)
    with pytest.raises(hybridcast.UserError, match=r"grid differs.* 40\.2 to 45\.4.* 41\.2 to 46\.4"):
        model.predict(data.assign_coords(lat=data.lat + 1))


def test_downscaling_interpolates_to_the_cells_that_have_a_position(here):
    fine = curvilinear()[["msl"]]
    level = fine.msl.mean(["j", "i"])
    fine["msl"] = (level + 100 * fine.lat + 10 * fine.lon).assign_attrs(units="Pa").fillna(level)
    axes = xr.Dataset(coords={"latitude": np.arange(36.0, 52, 3), "longitude": np.arange(6.0, 22, 3)})
    coarse = (level + 100 * axes.latitude + 10 * axes.longitude).assign_attrs(units="Pa").to_dataset(name="msl")
    line = f"model=vit data=grid model.patch=1 model.heads=2 data.coarse.path={saved(coarse, 'coarse.nc')}"
    train("run", saved(fine, "fine.nc"), f"{line} model.levels=[]", steps=0)
    forecast = hybridcast.load("run").predict(coarse).msl
    assert np.isfinite(forecast).all()
    placed = fine.lat.notnull().to_numpy()
    np.testing.assert_allclose(forecast.to_numpy()[:, placed], fine.msl.to_numpy()[:, placed], rtol=1e-6)


@pytest.mark.parametrize("labels", [[np.nan, np.nan], [np.nan, 3.0]])
def test_a_side_variable_on_unlabelled_positions_leaves_the_others_readable(here, labels):
    data = synthetic.maps()
    data["side"] = xr.concat([data.msl, data.t2m], "ts").assign_coords(ts=labels)
    outcome = succeed(f"inspect data.path={saved(data, 'data.nc')}")
    assert "side is left out" in outcome.out + outcome.err
    assert list(tidy_maps([data])) == ["msl", "t2m"]
    chosen = tidy_maps([data], ["side"], select={"ts": 1 if np.isnan(labels[1]) else 3})
    np.testing.assert_array_equal(chosen.side, data.t2m.sortby("latitude"))
