import numpy as np
import pytest
import xarray as xr

import hybridcast
from hybridcast.data.downscaling import block_means, interpolated, join_coarse
from hybridcast.io.maps.tidy import tidy_maps
from tests import synthetic
from tests.conventions import cf_complaints
from tests.running import TINY, read_scores, refusal, saved, succeed, train

LINE = "model=vit data=grid model.patch=2 data.batch_size=4 optimizer.lr=0.03"
FINE = {"latitude": np.arange(40.0, -31, -10), "longitude": np.arange(-50.0, 41, 10)}


def pair():
    """Global coarse maps, and a fine region across their seam in which hills are colder."""
    coarse = synthetic.maps(80)
    around = xr.concat([coarse.assign_coords(longitude=coarse["longitude"] - 360), coarse], "longitude")
    smooth = around.interp(FINE).astype("f4")
    hills = xr.DataArray(np.random.default_rng(0).uniform(0, 900, (8, 10)), FINE, attrs={"units": "m"})
    return coarse, smooth, xr.Dataset({"t2m": (smooth["t2m"] - 0.0065 * hills).assign_attrs(units="K"), "hills": hills})


def test_interpolation_is_bilinear_across_the_seam():
    coarse, smooth, fine = pair()
    ours = interpolated(tidy_maps([coarse]), tidy_maps([fine]))["t2m"]
    np.testing.assert_allclose(ours, smooth["t2m"].sortby("latitude"), rtol=1e-6)
    from_the_date_line = coarse.assign_coords(longitude=(coarse["longitude"] + 180) % 360 - 180).sortby("longitude")
    np.testing.assert_array_equal(interpolated(tidy_maps([from_the_date_line]), tidy_maps([fine]))["t2m"], ours)


def test_block_means_keep_the_area_mean_and_pass_over_missing_cells():
    tidy = tidy_maps([pair()[2]])
    blocks = block_means(tidy[["t2m"]].where(tidy["x"] != tidy["x"][0]), 3)
    assert blocks["t2m"].shape == (80, 3, 4)
    corner = tidy.isel(y=slice(3), x=slice(1, 3))
    np.testing.assert_allclose(blocks["t2m"][:, 0, 0], corner["t2m"].weighted(corner["area"]).mean(["y", "x"]), 1e-6)
    assert blocks["y"].to_numpy().tolist() == [-20, 10, 35]


def test_synthetic_coarse_maps_mark_the_pair_as_simulated():
    coarse, _, fine = pair()
    coarse, fine = (tidy_maps([maps]).assign_attrs(simulated=False) for maps in (coarse, fine))
    assert not join_coarse(fine, coarse).attrs["simulated"]
    assert join_coarse(fine, coarse.assign_attrs(simulated=True)).attrs["simulated"]


def test_coarse_files_are_downscaled_and_later_suffice_alone(here):
    coarse, smooth, fine = pair()
    saved(coarse, "coarse.nc")
    line = f"{LINE} data.coarse.path=coarse.nc data.statics=[hills] report=true"
    assert "could not be made" not in train("run", saved(fine.isel(time=slice(5, None)), "fine.nc"), line, 40).err
    rmse = read_scores("run")["test"].xs("rmse", level="metric")
    errors = (0.0065 * fine["hills"]) ** 2
    expected = errors.weighted(np.cos(np.radians(errors["latitude"]))).mean() ** 0.5
    assert rmse["interpolation"].item() == pytest.approx(float(expected), rel=1e-4)
    assert rmse["model"].item() < 0.3 * expected
    succeed("explain checkpoint=run windows=3")
    whole = hybridcast.load("run").predict("fine.nc")
    (here / "fine.nc").unlink()
    (here / "coarse.nc").rename("later.nc")
    succeed("predict checkpoint=run data.path=later.nc output=out.nc")
    result = xr.load_dataset("out.nc")
    assert not cf_complaints("out.nc")
    assert result["t2m"].shape == smooth["t2m"].shape
    xr.testing.assert_allclose(result.isel(time=slice(5, None)), whole)
    saved(coarse.isel(longitude=slice(None, None, 2)), "coarser.nc")
    assert "coarse cells of 36 × 45" in refusal("predict checkpoint=run data.path=coarser.nc output=out.nc")


def test_a_factor_makes_the_inputs_and_the_model_sees_nothing_finer(here):
    fine = pair()[2].assign_coords(latitude=np.arange(8) * 1e-2, longitude=np.arange(10) * 1e-2)
    train("run", saved(fine, "fine.nc"), f"{LINE} data.targets=[t2m] data.coarse.factor=2")
    model = hybridcast.load("run")
    checked = fine.assign(t2m=fine["t2m"].copy(data=fine["t2m"] + 5 * (-1) ** np.arange(10)))
    blocks = fine[["t2m"]].coarsen(latitude=2, longitude=2).mean()
    for data in (checked, blocks):
        xr.testing.assert_allclose(model.predict(data), model.predict(fine))
    halves = {axis: np.repeat(fine[axis].values, 2) + np.resize([-25e-4, 25e-4], 2 * fine.sizes[axis]) for axis in FINE}
    finer = fine[["t2m"]].reindex(halves, method="nearest")
    xr.testing.assert_allclose(model.predict(finer), model.predict(fine))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda coarse: coarse.isel(latitude=[0, 1]).assign_coords(latitude=[80.0, 70]), "don't cover"),
        (lambda coarse: coarse.isel(time=slice(None, None, 4)), "steps of 6 h"),
        (lambda coarse: coarse.assign_coords(time=coarse["time"] + np.timedelta64(400, "D")), "share no time"),
        (lambda coarse: coarse.assign(t2m=coarse["t2m"].assign_attrs(units="degC")), "in degC when coarse"),
    ],
)
def test_coarse_files_that_do_not_fit_are_named(here, change, expected):
    coarse, _, fine = pair()
    saved(change(coarse), "coarse.nc")
    assert expected in refusal(f"train {TINY} {LINE} data.path={saved(fine, 'fine.nc')} data.coarse.path=coarse.nc")


def test_a_region_needs_the_coarse_cells_beyond_it_and_days_may_be_stamped_at_noon(here):
    coarse, _, fine = (each.assign_coords(time=xr.date_range("2001", periods=80)) for each in pair())
    saved(coarse.assign_coords(time=coarse["time"] + np.timedelta64(12, "h")), "coarse.nc")
    region = "data.region.latitude=[10,30] data.region.longitude=[10,40]"
    train("run", saved(fine, "fine.nc"), f"{LINE} data.coarse.path=coarse.nc {region}")
    model, renamed = hybridcast.load("run"), saved(coarse.rename(t2m="tas"), "tas.nc")
    options = {"names": {"coarse_t2m": "tas"}}
    xr.testing.assert_allclose(model.predict(renamed, options=options), model.predict(fine))
    xr.testing.assert_allclose(model.evaluate(options=options | {"coarse": {"path": renamed}}), model.evaluate())
    assert "Scoring needs the fine maps" in refusal("evaluate checkpoint=run data.path=coarse.nc data.region=null")
