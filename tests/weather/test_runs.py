"""Training, scoring and predicting with forecast weather."""

import numpy as np
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.data.batches import batch_first
from hybridcast.inference.weather import pooled
from hybridcast.scores.distributions import MEMBER, QUANTILE, DistributionAxis
from hybridcast.tasks.model import Prediction
from hybridcast.tasks.series import SeriesTask
from tests import running
from tests.running import read_scores, refusal, saved, succeed, weights
from tests.weather.archives import RECORDS, noisy


def test_the_scores_say_which_weather_they_had(weather_run, forecast_run):
    scores, printed = read_scores(weather_run), " ".join((weather_run.parent / "printed.txt").read_text().split())
    said = {split: scores[split, "model", "flow", "", 0, "observed_weather"] for split in scores.index.unique("split")}
    assert said == {"val": 0, "test": 0, "test_observed_weather": 1}
    assert read_scores(forecast_run)["test", "model", "flow", "", 0, "observed_weather"] == 1
    assert "(median over sites), on simulated data, with forecast weather" in printed
    assert "rain as forecast by each start, in 4 members" in printed
    assert "with forecast weather, and with that later observed" in printed
    rmse = scores.xs(("flow", "", 0, "rmse"), level=["variable", "site", "lead", "metric"])
    assert rmse["test_observed_weather", "persistence"] == rmse["test", "persistence"]
    assert rmse["test_observed_weather", "linear"] < rmse["test", "linear"]
    for forecast in ("model", "linear", "trees"):
        assert scores["test", forecast, "flow", "", 0, "spread"] > 0


def test_evaluate_repeats_both_scores_and_reports_them(weather_run, here):
    succeed(f"evaluate checkpoint={weather_run} output=again report=true")
    again, trained = read_scores("again"), read_scores(weather_run).drop("val")
    np.testing.assert_allclose(again, trained[again.index], rtol=1e-6)
    assert len(again) == len(trained)
    page = (here / "again" / "report.html").read_text()
    assert "Forecast and observed weather" in page
    assert "Calibration" in page
    assert "could not be made" not in page
    assert (here / "again" / "figures" / "weather_flow.png").exists()


def test_a_model_trained_without_an_archive_is_scored_with_one(forecast_run, here):
    observed = xr.load_dataset(forecast_run.parent / "data.nc")
    saved(noisy(observed["rain"], noise=0), "perfect.nc")
    succeed(f"evaluate checkpoint={forecast_run} data.forecasts=perfect.nc output=out")
    scores, trained = (read_scores(each).drop("observed_weather", level="metric") for each in ("out", forecast_run))
    for split in ("test", "test_observed_weather"):
        np.testing.assert_allclose(scores[split], trained["test"], rtol=1e-5)


def test_each_member_of_the_weather_gives_a_member_of_the_forecast(weather_run, here):
    model, archive = hybridcast.load(weather_run), noisy(RECORDS["rain"], [389], members=3)
    known = RECORDS.isel(time=slice(380, 390))  # It has no rows for the future.
    ensemble = model.predict(known, options={"forecasts": str(saved(archive, "all.nc"))})["flow"]
    assert ensemble.sizes == {"init_time": 1, "lead_time": 3, "member": 3, "site": 2}
    single = model.predict(known, options={"forecasts": str(saved(archive.isel(member=1), "one.nc"))})["flow"]
    np.testing.assert_allclose(ensemble.isel(member=1), single, rtol=1e-6)
    assert (ensemble.std("member") > 0).all()


def test_a_start_that_no_run_reaches_is_refused(weather_run, here):
    saved(noisy(RECORDS["rain"], [300]), "old.nc")
    message = refusal(f"predict checkpoint={weather_run} data.forecasts=old.nc starts=[2002,2002] output=out.csv")
    assert "No run of data.forecasts is delivered" in message
    assert "1 run, issued 2001-10-28" in message


def test_an_archive_of_the_test_period_alone_leaves_training_as_it_was(weather_run, here):
    saved(noisy(RECORDS["rain"], slice(365, None)), "late.nc")
    line, path = f"model=lstm {running.FORECAST} data.split.test=[2002]", weather_run.parent / "data.nc"
    running.train("plain", path, line, 4)
    assert "therefore has the observed weather" in running.train("late", path, f"{line} data.forecasts=late.nc", 4).err
    torch.testing.assert_close(weights("late/model.ckpt"), weights("plain/model.ckpt"), rtol=0, atol=0)
    said = read_scores("late").xs("observed_weather", level="metric").groupby("split").max()
    assert said.to_dict() == {"val": 1, "test": 0, "test_observed_weather": 1}


def test_training_goes_on_from_observed_weather_to_forecasts_and_resumes_exactly(weather_run, here, monkeypatch):
    saved(noisy(xr.full_like(RECORDS["rain"], 77), slice(200, None), noise=0), "marked.nc")
    line = f"model=lstm {running.FORECAST} data.forecasts=marked.nc data.forecasts.observed_share=0.5"
    line += " data.batch_size=8 checkpoint_minutes=1e-9"
    loss, had_forecasts = SeriesTask.loss, []

    def watched(task, batch):
        if task.training:
            had_forecasts.append(bool(batch_first(batch.future)[:, 0].eq(77).all()))
            if len(had_forecasts) == 8 + 6:
                raise KeyboardInterrupt
        return loss(task, batch)

    monkeypatch.setattr(SeriesTask, "loss", watched)
    running.train("whole", weather_run.parent / "data.nc", line, 8)
    assert had_forecasts == [False] * 4 + [True] * 4
    with pytest.raises(AssertionError):
        running.train("stopped", weather_run.parent / "data.nc", line, 8)
    assert "Resuming at step 5" in succeed("train resume=stopped").err
    torch.testing.assert_close(weights("stopped/last.ckpt"), weights("whole/last.ckpt"), rtol=0, atol=0)


def test_folds_that_the_archive_does_not_all_reach_are_pooled_with_observed_weather(weather_run, here):
    line = f"model=linear {running.FORECAST} data.forecasts={weather_run.parent / 'archive.nc'}"
    line += " data.split.folds=2 data.split.by=time data.split.fold=all"
    succeed(f"train {line} data.path={weather_run.parent / 'data.nc'} rivals=[] report=false hydra.run.dir=run")
    said = [read_scores(each)["test", "model", "flow", "", 0, "observed_weather"] for each in ("run/folds/1", "run")]
    assert said == [0, 1]


def predictions(axis, *by_weather):
    return [Prediction.from_realizations(axis, torch.tensor(each).reshape(-1, 1, 1, 1)) for each in by_weather]


def test_a_models_own_members_are_paired_with_those_of_the_weather():
    own = DistributionAxis(MEMBER, (0, 1, 2))
    assert pooled(predictions(own, [1.0, 2, 3], [10.0, 20, 30])).realizations.flatten().tolist() == [1, 20, 3]


def test_quantiles_become_those_of_the_mixture():
    axis, normal = DistributionAxis(QUANTILE, (0.1, 0.5, 0.9)), np.float32([-1.2816, 0, 1.2816])
    np.testing.assert_array_equal(pooled(predictions(axis, normal, normal)).realizations.flatten(), normal)
    # Unit normals whose means are themselves normal with a deviation of 2 mix to a deviation of √5.
    means = 2 * torch.special.ndtri((torch.arange(40) + 0.5) / 40).numpy()
    mixed = pooled(predictions(axis, *(normal + mean for mean in means))).realizations.flatten()
    np.testing.assert_allclose(mixed, 5**0.5 * normal, atol=0.03)
