"""`data.split.fold=all`, the refit, and what `compare` makes of folds and seeds."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import hybridcast
from hybridcast.core.record import Record
from hybridcast.core.signals import Stopped
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import Task
from hybridcast.training import run as training
from tests import synthetic
from tests.jobs import saved_step
from tests.running import (
    FORECAST,
    IMAGES,
    MAPS,
    SIMULATION,
    TINY,
    attempt,
    contents,
    read_forecast,
    read_scores,
    refusal,
    saved,
    succeed,
    train,
)

DATA = synthetic.sites(120)
FOLDS = f"model=lstm {SIMULATION} data.split.folds=2 data.split.fold=all"
PERIODS = "data.split.train=[2001-01,2001-02] data.split.val=[2001-01,2001-02] data.split.test=[2001-03,2001-04]"


def mean_rain(path):
    """The mean over what a checkpoint was trained on."""
    return checkpoint.load(Path(path), Task).info.statistics["rain"].mean


@pytest.fixture(scope="module")
def ungauged(tmp_path_factory, isolated_environment):
    folder = tmp_path_factory.mktemp("ungauged")
    train(folder / "run", saved(DATA, folder / "data.nc"), f"{FOLDS} {PERIODS} rivals=[linear]", 3)
    return folder / "run"


@pytest.fixture
def run(ungauged, here):
    return Path(shutil.copytree(ungauged, "run"))


def test_each_site_has_the_scores_of_the_fold_that_tested_it_and_the_median_is_over_all(ungauged):
    pooled = read_scores(ungauged)
    assert set(pooled.index.get_level_values("split")) == {"test"}
    folds = [read_scores(ungauged / "folds" / name)["test"] for name in "01"]
    for forecast in ("model", "linear", "climatology"):
        by_site = pd.concat(each[forecast, "flow", :, 0, "nse"].drop(["", "median"]) for each in folds).sort_index()
        own = pooled["test", forecast, "flow", :, 0, "nse"]
        assert list(by_site.index) == list(synthetic.SITES)
        np.testing.assert_allclose(own[by_site.index], by_site, rtol=1e-4)
        assert own["median"] == pytest.approx(by_site.median(), rel=1e-4)
    scores = [Record.read(ungauged / "folds" / name).validation_score for name in "01"]
    assert Record.read(ungauged).validation_score == pytest.approx(np.mean(scores))


def test_the_predictions_are_those_that_were_scored(ungauged):
    flow = read_forecast(ungauged / "predictions.nc")["flow"]
    assert [str(time)[:10] for time in flow["time"].to_numpy()[[0, -1]]] == ["2001-03-01", "2001-04-30"]
    errors = flow.transpose("site", "time").to_numpy() - DATA["flow"].sel(time=slice("2001-03", None)).to_numpy()
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(
        read_scores(ungauged)["test", "model", "flow", "", 0, "rmse"], 1e-4
    )


def test_a_stopped_run_says_how_to_resume_and_then_equals_an_unbroken_one(ungauged, here, monkeypatch):
    def stop_in_the_second(*arguments):
        if arguments[3].name == "1":
            raise Stopped(15)
        return evaluate(*arguments)

    evaluate = training.evaluate
    shutil.copy(ungauged.with_name("data.nc"), here)
    with monkeypatch.context() as patch:
        patch.setattr(training, "evaluate", stop_in_the_second)
        line = f"train {TINY} {FOLDS} {PERIODS} rivals=[linear] trainer.max_steps=3 data.path=data.nc hydra.run.dir=run"
        assert "hybridcast train resume=run\n" in attempt(line).err
    assert "already holds a run" in refusal(line)
    assert "run has not finished" in attempt("compare run").out
    first = contents(here / "run/folds/0")
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")
    succeed("train resume=../run")
    assert contents(here / "run/folds/0") == first
    pd.testing.assert_series_equal(read_scores(here / "run"), read_scores(ungauged))


def test_a_refit_trains_on_every_site_and_is_made_anew_when_the_folds_train_on(run):
    assert "such as run/folds/0" in refusal("predict checkpoint=run output=a.nc")
    out = succeed("train resume=run data.split.refit=true").out
    assert "checkpoint=run/refit/model.ckpt" in out
    assert saved_step("run/refit") == 3
    assert mean_rain("run/refit/model.ckpt") == pytest.approx(float(DATA["rain"].mean()), 1e-5)
    assert "is a refit" in succeed("evaluate checkpoint=run/refit").err
    succeed("train resume=run trainer.max_steps=5")
    assert [saved_step(run / part) for part in ("folds/0", "folds/1", "refit")] == [5, 5, 5]


def test_a_refit_lasts_as_long_as_validation_found_best(run):
    for fold, best in enumerate((2, 6)):
        losses = {"step": [2, 6, 9], "val/loss": [1 if step == best else 2 for step in (2, 6, 9)]}
        pd.DataFrame(losses).to_csv(run / f"folds/{fold}/metrics.csv")
    succeed("train resume=run data.split.refit=true")
    assert saved_step("run/refit") == 4


@pytest.mark.parametrize("model", ["model=linear", "model=auto model.networks=[lstm] model.width=8 rivals=[linear]"])
def test_models_that_choose_on_validation_keep_it_out_of_their_refit(model, here):
    line = f"{model} {FORECAST} trainer=cpu trainer.max_steps=1 report=false rivals=[linear] data.split.refit=true"
    refit = hybridcast.train(DATA, *line.split(), folder="run")
    assert refit.folder == here / "run/refit"
    kept = DATA["rain"].drop_isel(time=range(84, 102))
    for path in Path("run/refit").rglob("model.ckpt"):
        assert mean_rain(path) == pytest.approx(float(kept.mean()), 1e-5)
    assert mean_rain("run/model.ckpt") == pytest.approx(float(DATA["rain"][:, :84].mean()), 1e-5)


def test_folds_of_time_pool_the_forecasts_of_maps(here):
    maps = synthetic.maps()
    train("run", saved(maps, "data.nc"), f"{MAPS} data.split.block=5D data.split.folds=2 data.split.fold=all", 1)
    forecast = read_forecast("run/predictions.nc")["t2m"].isel(lead_time=2)
    errors = forecast - maps["t2m"].sel(time=forecast["valid_time"])
    assert errors.notnull().all()
    # The areas of the rows are bands of 36°, of which those at the poles end there.
    areas = -np.diff(np.sin(np.radians([90, 54, 18, -18, -54, -90])))
    rmse = np.sqrt(np.average((errors**2).mean(["init_time", "longitude"]), weights=areas))
    assert rmse == pytest.approx(read_scores("run")["test", "model", "t2m", "", 3, "rmse"], 1e-4)


def test_the_report_is_of_all_folds(run):
    succeed("train resume=run report=true")
    page = (run / "report.html").read_text("utf-8")
    assert "could not be made" not in page
    assert "tested out of fold, in 2 folds, within 2001-03-01 to 2001-04-30" in page
    assert "2001-03-01 to 2001-04-30 at 3 of the sites" in page
    assert all(site in page for site in synthetic.SITES)
    assert (run / "figures/loss_fold_1.png").exists()


@pytest.mark.parametrize(
    ("line", "hint"),
    [
        (f"{FOLDS} data.split.folds=9", "5 sites are too few"),
        (f"{FOLDS} data.targets=[flwo]", "flwo"),
        (f"{IMAGES} data.split.refit=true", "for maps and sites"),
    ],
)
def test_a_refused_run_leaves_nothing(line, hint, here):
    assert hint in refusal(f"train {TINY} {line} data.path={saved(DATA, 'data.nc')} hydra.run.dir=run")
    assert not Path("run").exists()


def test_tasks_that_were_started_together_are_refused(here, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "hydra/launcher=slurm" in refusal(f"train {FOLDS} data.path=data.nc")


def copy_of_fold(ungauged, folder, fold, seed, lr, score):
    """A finished run of one fold, with this validation score and with `score` added to each row of scores.csv."""
    shutil.copytree(ungauged / f"folds/{fold}", folder)
    config = yaml.safe_load(Path(folder, "config.yaml").read_text())
    config["seed"], config["optimizer"]["lr"] = seed, lr
    Path(folder, "config.yaml").write_text(yaml.safe_dump(config))
    overrides = [f"data.split.fold={fold}", f"seed={seed}", f"optimizer.lr={lr}"]
    Record(seed=seed, overrides=overrides, validation_score=score).write(Path(folder))
    table = pd.read_csv(Path(folder, "scores.csv"), dtype=str)
    table.assign(value=score).to_csv(Path(folder, "scores.csv"), index=False)


def test_folds_are_averaged_and_not_ranked_and_the_spread_is_over_seeds(ungauged, here):
    for seed, fold in np.ndindex(2, 2):
        copy_of_fold(ungauged, f"slow/{seed}{fold}", fold, seed, 0.001, 0.5 + 0.3 * fold + 0.1 * seed)
        copy_of_fold(ungauged, f"fast/{seed}{fold}", fold, seed, 0.01, 0.6)
    assert not succeed("compare slow fast output=ranking.csv").err
    table = pd.read_csv("ranking.csv")
    assert list(table["optimizer.lr"]) == [0.01, 0.001]
    assert list(table.loc[1, ["score", "std"]]) == pytest.approx([0.7, 0.1 / 2**0.5])
    assert list(table.loc[1, ["seeds", "folds"]]) == ["0 1", "0 1"]
    succeed("compare slow fast metric=nse variable=flow output=ranking.csv")
    assert list(pd.read_csv("ranking.csv")["optimizer.lr"]) == [0.001, 0.01]
    summary = succeed("compare slow").out.partition("Test scores: the mean and standard deviation over 2 seeds")[2]
    assert "0.7000 ± 0.0707" in summary
    shutil.rmtree("fast/11")
    assert "the folds that have finished" in succeed("compare slow fast").err


def test_compare_takes_validation_from_the_folds_and_the_test_from_their_pool(ungauged, here):
    folds = [read_scores(ungauged / "folds" / name)["val", "model", "flow", "median", 0, "kge"] for name in "01"]
    pooled = read_scores(ungauged)["test", "model", "flow", "median", 0, "kge"]
    for split, expected in (("val", np.mean(folds)), ("test", pooled)):
        succeed(f"compare {ungauged} metric=kge split={split} output=ranking.csv")
        assert pd.read_csv("ranking.csv")["score"].item() == pytest.approx(expected, 1e-4)
