import shutil

import numpy as np
import pandas as pd
import pytest

from tests import running, synthetic
from tests.running import read_scores, refusal, saved, succeed


@pytest.mark.parametrize("run", ["map_run", "forecast_run", "simulation_run"])
def test_the_test_period_scores_as_it_did_after_training(run, request, here):
    run = request.getfixturevalue(run)
    outcome = succeed("evaluate", f"checkpoint={run / 'model.ckpt'}")
    (folder,) = (here / "evaluations").iterdir()
    pd.testing.assert_series_equal(read_scores(folder), read_scores(run).loc[["test"]])
    assert "Test scores" in outcome.out
    assert "simulated" in outcome.out
    assert "overlaps" not in outcome.err


@pytest.mark.parametrize(("start", "overlaps"), [("2001-01-21", True), ("2001-01-22", False)])
def test_other_data_is_scored_whole_with_a_warning_where_training_saw_its_dates(map_run, here, start, overlaps):
    data = synthetic.maps(20, start=start, seed=1)
    outcome = succeed(f"evaluate data.path={saved(data, 'new.nc')} output=new", f"checkpoint={map_run}")
    assert ("overlaps the model's training period" in outcome.err) == overlaps
    scores = read_scores("new")
    assert set(scores.index.get_level_values("split")) == {"all"}
    change = (data.t2m.shift(time=-1) - data.t2m).isel(time=slice(1, -3))
    expected = np.sqrt((change**2).weighted(np.cos(np.deg2rad(data.latitude))).mean())
    assert scores["all", "persistence", "t2m", "", 1, "rmse"] == pytest.approx(float(expected), rel=1e-5)


def test_new_sites_are_scored_and_one_without_observations_is_left_out_of_the_median(simulation_run, here):
    data = synthetic.sites(60, seed=1, ids=["elm", "fir", "oak"])
    data["flow"][1] = np.nan
    outcome = succeed(f"evaluate data.path={saved(data, 'new.nc')} output=new", f"checkpoint={simulation_run}")
    assert "overlaps" not in outcome.err
    assert "training mean" in outcome.err
    assert "no observed value of flow at fir" in outcome.err
    nse = read_scores("new")["all", "model", "flow", :, 0, "nse"]
    assert set(nse.index) == {"", "median", "elm", "oak"}
    assert nse["median"] == pytest.approx((nse["elm"] + nse["oak"]) / 2)


def test_files_that_have_moved_since_training(here):
    running.train("run", saved(synthetic.maps(40), "data.nc"), running.MAPS, steps=0)
    (here / "data.nc").rename("moved.nc")
    message = refusal("evaluate checkpoint=run")
    assert str(here / "data.nc") in message
    assert "give data.path" in message


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda data: data.drop_vars("flow"), "needs flow"),
        (lambda data: data.assign(flow=data.flow * np.nan), "no observed value of flow"),
        (lambda data: data.isel(time=slice(10)), "too few steps"),
    ],
)
def test_data_that_cannot_be_scored(forecast_run, here, change, expected):
    path = saved(change(synthetic.sites(30)), "new.nc")
    assert expected in refusal(f"evaluate data.path={path} output=new", f"checkpoint={forecast_run}")
    assert not (here / "new").exists()


def test_neither_a_runs_scores_nor_an_input_is_overwritten(simulation_run, here):
    shutil.copytree(simulation_run, "run")
    synthetic.sites(30).to_dataframe().to_csv("scores.csv")
    before = running.contents(here)
    assert "would be lost" in refusal("evaluate checkpoint=run output=run")
    assert "overwrite" in refusal("evaluate checkpoint=run data.path=scores.csv output=.")
    assert "scores.csv" in refusal("evaluate checkpoint=run output=scores.csv")
    assert running.contents(here) == before
