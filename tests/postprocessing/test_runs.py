"""Post-processing from the command line, on made-up data."""

import shutil

import numpy as np
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.tasks import Task
from hybridcast.training.preparation import make_datamodule, make_task
from tests.postprocessing import made_up
from tests.postprocessing.conftest import MAPS, SITES, post_processed
from tests.running import read_forecast, read_scores, saved, stirred, succeed, whole_batch


def overall(run, variable, metric):
    return read_scores(run).xs(("test", variable, "", 0, metric), level=(0, 2, 3, 4, 5))


def test_sites_get_calibrated_quantiles_that_beat_the_raw_forecast(station_run):
    for variable in ("t2m_obs", "rain_obs"):
        crps = overall(station_run, variable, "crps")
        assert crps[["model", "linear", "trees"]].max() < 0.7 * crps["raw"]
    assert overall(station_run, "t2m_obs", "coverage")["model"] == pytest.approx(0.9, abs=0.05)
    assert "below raw" in " ".join(station_run.with_name("printed.txt").read_text().split())


def test_the_network_learns_what_emos_cannot(station_run):
    crps = overall(station_run, "t2m_obs", "crps")
    assert crps["model"] < 0.9 * crps["linear"]


def test_a_network_that_gains_nothing_leaves_emos_as_it_is(grid_run):
    crps = overall(grid_run, "t2m_obs", "crps")
    assert crps["model"] == pytest.approx(crps["linear"], rel=1e-5)
    assert "The model is EMOS alone" in grid_run.with_name("printed.txt").read_text()


def test_each_cell_of_a_map_loses_its_own_bias(grid_run):
    # The noise of the observations has a deviation of 1, and the cells' biases one of 2.
    assert overall(grid_run, "t2m_obs", "rmse")["model"] < 1.1
    assert overall(grid_run, "t2m_obs", "coverage")["model"] == pytest.approx(0.9, abs=0.03)


def test_raw_is_the_archive_s_own_ensemble(station_run):
    data, windows = made_up.stations(), read_scores(station_run).xs(("test", "raw", "rain_obs", "", 1))
    first = Task.load_from_checkpoint(station_run).info.segments_of("test")[0].first
    members = data["rain_ens"].isel(lead=0).shift(issue_time=1).rename(issue_time="time")
    errors = (members - data["rain_obs"]).sel(time=slice(np.datetime64(first, "s"), "2002-05-14"))
    differences = abs(errors - errors.rename(member="other")).sum(["member", "other"]) / (2 * 5 * 4)
    assert windows["crps"] == pytest.approx(float((abs(errors).mean("member") - differences).mean()), rel=1e-5)
    assert windows["rmse"] == pytest.approx(float((errors.mean("member") ** 2).mean() ** 0.5), rel=1e-5)


def test_the_checkpoint_alone_forecasts_a_new_site_with_fewer_members(station_run, here):
    shutil.copy(station_run / "model.ckpt", here)
    data = made_up.stations(60, members=3).assign_coords(site=["007", "birch", "new"])
    data["t2m_ens"][:, 1, 1] = np.nan
    saved(data, "new.nc")
    files = "checkpoint=model.ckpt data.path=new.nc data.forecasts=new.nc output=f.nc"
    succeed(f"predict {files} starts=[2001-01-20,2001-02-20]")
    forecast = read_forecast("f.nc")
    rain, temperature = forecast["rain_obs"], forecast["t2m_obs"]
    assert rain.min() == 0
    assert 0.2 < (rain.sel(quantile=0.5) == 0).mean() < 0.8
    assert (rain.diff("quantile") >= 0).all()
    lacking = temperature.isnull().any(["init_time", "quantile"]).transpose("site", "lead_time")
    assert lacking.to_numpy().tolist() == [[False, False], [False, True], [False, False]]


def test_a_model_that_is_worse_than_its_input_is_told_so(station_run, here):
    data = made_up.stations(200)
    for name in ("t2m", "rain"):  # This archive is nearly perfect, so the model's corrections spoil it.
        truth = xr.concat([data[f"{name}_obs"].shift(time=-lead) for lead in (1, 2)], data["lead"])
        data[f"{name}_ens"] = (0.01 * data[f"{name}_ens"] + truth.rename(time="issue_time")).assign_attrs(truth.attrs)
    saved(data.assign_coords({dim: data[dim] + np.timedelta64(1000, "D") for dim in ("time", "issue_time")}), "new.nc")
    printed = succeed(f"evaluate checkpoint={station_run} data.path=new.nc data.forecasts=new.nc output=out").out
    assert "By CRPS the model loses to the best baseline, raw." in printed


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (made_up.stations(members=1), f"model=lstm {SITES} data.targets=[t2m_obs] data.batch_size=32"),
        (made_up.maps(), f"model=unet {MAPS} data.tile=[4,4] model.patch=2"),
    ],
    ids=["sites", "maps"],
)
def test_members_are_calibrated(data, line, here):
    run = post_processed(here, data, f"{line} model.members=19", 4)
    assert overall(run, "t2m_obs", "coverage")["model"] == pytest.approx(0.9, abs=0.05)
    crps = overall(run, "t2m_obs", "crps")
    assert crps["model"] < 0.5 * crps["raw"]


@pytest.mark.parametrize(
    "line",
    [f"model=encoder {SITES} model.summaries=false", f"model=seq2seq {SITES} loss.kind=mse", f"model=seq2seq {MAPS}"],
)
def test_any_network_starts_from_emos_and_can_correct_it(line, here):
    path = saved(made_up.maps(40) if "grid" in line else made_up.stations(60), "data.nc")
    datamodule = make_datamodule(hybridcast.compose(*line.split(), f"data.forecasts={path}"), path)
    task, batch = make_task(datamodule), whole_batch(datamodule, "val")
    assert not task.terms(batch).correction.any()
    assert stirred(task).terms(batch).correction.all()
    task.loss(batch).backward()
    assert all(torch.isfinite(weight.grad).all() for weight in task.parameters() if weight.grad is not None)


def test_the_ecmwf_experiment_finds_its_file_and_scores_both_stations(real_data, here):
    line = "experiment=ecmwf_postprocessing model=linear rivals=[] report=false hydra.run.dir=run"
    succeed(f"train {line}", f"data.path={real_data / 'forecasts'}")
    crps = read_scores("run").xs(("test", "t2m_obs", 1, "crps"), level=(0, 2, 4, 5))
    assert crps["raw"][["Magdeburg", "List_auf_Sylt"]].tolist() == pytest.approx([0.91, 1.31], abs=0.02)
    assert (crps["model"] < 0.85 * crps["raw"]).all()


def test_the_gaussian_baseline_has_the_spread_of_the_recalibrated_forecasts_errors(grid_run):
    rmse = read_scores(grid_run).xs(("val", "model", "t2m_obs", "", 1, "rmse"))
    assert Task.load_from_checkpoint(grid_run).fitted_spread[-1, 0, 0].item() == pytest.approx(rmse, rel=1e-6)
