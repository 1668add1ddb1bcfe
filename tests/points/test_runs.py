"""Training on stations and on a mesh, and forecasting at other points than those of training."""

import numpy as np
import pytest
import xarray as xr

import hybridcast
from hybridcast.training.preparation import make_datamodule
from tests import synthetic
from tests.running import read_forecast, read_scores, refusal, saved, succeed, train

SMALL = "model.heads=2 model.levels=[8] model.patch=2 data.history=2 data.batch_size=8 rivals=[linear]"
ROLES = "data=points data.targets=[tmax] data.inputs=[wind]"
LATE = "007"


def network():
    """One station opens after training, and another closes before the test."""
    data = synthetic.stations()
    data["tmax"].loc[LATE, :"2001-05-10"] = np.nan
    data["tmax"].loc["011", "2001-03-01":] = np.nan
    return data


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stations")
    table = network().to_dataframe().reset_index().dropna()
    table.to_csv(folder / "stations.csv", index=False)
    train(folder / "run", folder / "stations.csv", f"{ROLES} {SMALL} optimizer.lr=0.01", steps=40)
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return hybridcast.load(run)


def test_neighbours_tell_what_is_coming(run):
    rmse = read_scores(run)["test", :, "tmax", "", 0, "rmse"]
    assert max(rmse["model"], rmse["linear"]) < 0.6 * rmse["persistence"]


def test_a_station_that_training_never_saw_is_forecast_from_its_neighbours(model):
    data = network()
    forecast = model.predict(data, starts=["2001-05-20", "2001-06-05"])["tmax"].sel(site=LATE).squeeze()
    truth = data["tmax"].sel(site=LATE)
    error = forecast.to_numpy() - truth.sel(time=forecast["valid_time"]).to_numpy()
    assert np.sqrt(np.mean(error**2)) < 0.7 * float(truth.diff("time").std())


def test_stations_may_be_fewer_more_and_in_another_order(model, caplog):
    data = synthetic.stations()
    whole = model.predict(data)["tmax"]
    renamed = data.assign_coords(site=[f"s{99 - int(name)}" for name in data["site"].values])
    reordered = model.predict(renamed)["tmax"]
    assert reordered["site"].values[0] == "s70"
    np.testing.assert_allclose(reordered[..., ::-1], whole, atol=1e-3)
    new = data.isel(site=[3]).assign_coords(site=["new"])
    new = new.assign_coords(latitude=("site", data["latitude"].values[3:4] + 0.1))
    changed = model.predict(xr.concat([data.isel(site=slice(2, None)), new], "site"))["tmax"]
    assert "never saw 1 of these 29 stations" in caplog.text
    assert float(abs(changed.sel(site="new") - changed.sel(site="003")).max()) < 0.5
    assert float(abs(changed - whole).mean()) < 0.3


def test_the_baselines_follow_the_stations_too(model):
    data = synthetic.stations().sel(time=slice("2001-05-20", None))
    renamed = data.assign_coords(site=[f"s{99 - int(name)}" for name in data["site"].values])
    xr.testing.assert_allclose(*(model.evaluate(each)["rmse"].sel(site="") for each in (renamed, data)), rtol=1e-3)


def test_each_station_has_scores_of_its_own(model):
    data = synthetic.stations().sel(time=slice("2001-05-20", None))
    scores = model.evaluate(data).sel(forecast="persistence", variable="tmax", lead=1)
    errors = -data["tmax"].diff("time").isel(time=slice(1, None))
    own = scores.sel(site=data["site"])
    np.testing.assert_allclose(own["rmse"], np.sqrt((errors**2).mean("time")), rtol=1e-4)
    np.testing.assert_allclose(own["bias"], errors.mean("time"), atol=1e-4)
    assert own["mae"].mean() == pytest.approx(scores["mae"].sel(site="").item(), rel=1e-4)


def test_the_stations_of_training_need_no_positions(model):
    data = synthetic.stations().isel(site=slice(3, None))
    unplaced = model.predict(data.drop_vars(["latitude", "longitude"]))
    xr.testing.assert_allclose(unplaced["tmax"], model.predict(data)["tmax"], atol=1e-3)


def test_stations_are_written_as_sites_and_drawn_as_a_map(run, here):
    succeed(f"predict checkpoint={run} output=tomorrow.csv")
    assert (here / "tomorrow.csv").read_text().splitlines()[1].startswith("000,2001-06-09")
    succeed(f"plot checkpoint={run} output=map.png")
    assert (here / "map.png").exists()


def test_stations_far_from_training_are_refused(run, tmp_path):
    data = synthetic.stations(5)
    file = saved(data.assign_coords(latitude=data["latitude"] - 60), tmp_path / "south.nc")
    assert "none of them near" in refusal(f"predict checkpoint={run} data.path={file} output={tmp_path}/out.nc")


def test_the_normals_of_a_late_station_owe_nothing_to_the_test_period():
    def climatology(shift):
        data = network()
        data["tmax"].loc[:, "2001-05-20":] += shift
        return make_datamodule(hybridcast.compose(*ROLES.split()), data).info.climatology

    plain, shifted = climatology(0), climatology(1000)
    assert np.isfinite(plain.mean).all()
    np.testing.assert_array_equal(plain.table, shifted.table)


def test_a_mesh_rolls_out_and_keeps_its_layout_in_any_order(here):
    data = synthetic.mesh()
    train(here / "run", saved(data, here / "mesh.nc"), f"data=mesh data.horizon=2 {SMALL}")
    rmse = read_scores(here / "run")["test", :, "msl", "", 1, "rmse"]
    area, change = hybridcast.read(data)["area"].to_numpy(), data["msl"].diff("time")[-12:-1].to_numpy()
    assert rmse["persistence"] == pytest.approx(np.sqrt(np.mean(change**2 * area)), rel=0.01)
    assert rmse["linear"] < 0.3 * rmse["persistence"]
    succeed("predict checkpoint=run horizon=3 output=forecast.nc")
    forecast, order = read_forecast("forecast.nc"), np.random.default_rng(0).permutation(150)
    assert forecast["msl"].dims == ("init_time", "lead_time", "cell")
    np.testing.assert_array_equal(forecast["lon"], data["lon"])
    shuffled = hybridcast.load("run").predict(data.isel(cell=order), horizon=3)
    np.testing.assert_allclose(shuffled["msl"], forecast["msl"][..., order], atol=0.1)
