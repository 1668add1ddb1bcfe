"""The rivals of sites in runs: as baselines, and as `model=linear` and `model=trees`."""

import shutil
import sys

import lightning
import pandas as pd
import pytest
import torch
import xarray as xr

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.tasks.rivals.sites import SiteRival
from tests import synthetic
from tests.release.cases import RELEASE
from tests.running import FORECAST, attempt, read_scores, refusal, saved, succeed, train

BOTH = "rivals=[linear,trees]"
TREES = f"train model=trees {FORECAST}"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return saved(synthetic.sites(ids=("a", "b", "c")), tmp_path_factory.mktemp("data") / "data.nc")


@pytest.fixture(scope="module")
def network_run(path):
    train(path.with_name("network"), path, f"model=lstm {FORECAST} {BOTH}")
    return path.with_name("network")


@pytest.fixture(scope="module")
def trees_run(path):
    outcome = succeed(f"{TREES} loss.kind=quantile data.path={path} hydra.run.dir={path.with_name('trees')}")
    assert "ignores" not in outcome.err
    return path.with_name("trees")


def forecasts(folder):
    return set(read_scores(folder).index.get_level_values("forecast"))


def stored(path):
    return torch.load(path, weights_only=True)["hybridcast"]["rivals"]


def refuse_to_fit(monkeypatch):
    monkeypatch.setattr(SiteRival, "fit", lambda *_: pytest.fail("It was fitted again."))


def test_both_are_fitted_by_default():
    assert hybridcast.compose()["rivals"] == ["linear", "trees"]


def test_evaluate_gives_the_scores_of_training_from_the_checkpoint_alone_and_without_lightgbm(
    network_run, here, monkeypatch
):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    shutil.copy(network_run / "model.ckpt", here)
    succeed("evaluate checkpoint=model.ckpt output=out")
    assert forecasts("out") >= {"linear", "trees"}
    pd.testing.assert_series_equal(read_scores("out")["test"], read_scores(network_run)["test"])


def test_they_are_scored_on_new_sites_and_beside_several_checkpoints(network_run, path, here):
    new = saved(synthetic.sites(seed=1, ids=("x", "b")), "new.nc")
    shutil.copytree(network_run, "copy")
    scores = hybridcast.load([network_run, "copy"]).evaluate(new)["nse"]
    assert scores.sel(forecast=["linear", "trees"]).min() > 0.5


def test_last_ckpt_has_none_and_is_evaluated_without_them(network_run, here):
    succeed(f"evaluate checkpoint={network_run / 'last.ckpt'} output=out")
    assert not forecasts("out") & {"linear", "trees"}


def test_a_users_file_takes_the_place_of_a_rival(network_run, here):
    succeed(f"predict checkpoint={network_run} starts=all output=own.nc")
    succeed(f"evaluate checkpoint={network_run} baselines.trees=own.nc output=out report=true")
    scores = read_scores("out")["test"].drop("observed_weather", level="metric")
    assert scores["trees"].to_dict() == pytest.approx(scores["model"].to_dict(), rel=1e-5, abs=1e-5, nan_ok=True)
    report = (here / "out" / "report.html").read_text(encoding="utf-8")
    assert "ridge regression" in report
    assert "(LightGBM)" not in report


def test_a_rival_that_fails_leaves_the_run_whole_and_resuming_adds_it(path, here, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lightgbm", None)
        outcome = train("run", path, f"model=lstm {FORECAST} {BOTH}")
    assert "trees could not be fitted" in outcome.err
    assert "libomp" in outcome.err
    assert forecasts("run") & {"linear", "trees"} == {"linear"}
    succeed("train resume=run")
    assert forecasts("run") >= {"linear", "trees"}


def test_a_released_run_gains_rivals_only_when_asked(here):
    shutil.copytree(RELEASE / "data", "data")
    shutil.copytree(RELEASE / "runs" / "sites" / "stopped", "run")
    succeed("train resume=run")
    assert not stored("run/model.ckpt")
    succeed("train resume=run rivals=linear")
    assert forecasts("run") & {"linear", "trees"} == {"linear"}


def test_fine_tuning_fits_them_on_the_new_data(network_run, here):
    new = saved(synthetic.sites(seed=1, ids=("x", "y")), "new.nc")
    train("tuned", new, f"model=lstm {FORECAST} init_from={network_run} rivals=[linear]", steps=1)
    (rival,) = stored("tuned/model.ckpt").values()
    assert len(rival["centre"]) == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda rivals: rivals["linear"].pop("centre"),
        lambda rivals: rivals["linear"].update({"mean.weights": rivals["linear"]["mean.weights"][:, :, 1:]}),
        lambda rivals: rivals["linear"]["spread"].fill_(torch.nan),
        lambda rivals: rivals["trees"]["mean.0.0.child"].fill_(10**6),
        lambda rivals: rivals["trees"]["mean.edges"].fill_(0),
        lambda rivals: rivals["trees"].update(centre="text"),
        lambda rivals: rivals.update(forest={}),
    ],
)
def test_damaged_arrays_are_refused(network_run, here, damage):
    contents = torch.load(network_run / "model.ckpt", weights_only=True)
    damage(contents["hybridcast"]["rivals"])
    torch.save(contents, "bad.ckpt")
    assert "bad.ckpt can't be loaded" in refusal("evaluate checkpoint=bad.ckpt")


def test_as_the_model_it_is_not_its_own_baseline_and_has_no_curve(trees_run):
    assert forecasts(trees_run) & {"model", "linear", "trees"} == {"model", "linear"}
    assert {"model", "linear"} <= set(read_scores(trees_run).xs("crps", level="metric").index.unique("forecast"))
    report = (trees_run / "report.html").read_text(encoding="utf-8")
    assert not any(words in report for words in ("could not be made", ">Training<", " 0 weights"))


def test_as_the_model_it_predicts_quantiles_and_names_unknown_sites(trees_run, here):
    new = saved(synthetic.sites(ids=("a", "x")), "new.nc")
    outcome = succeed(f"predict checkpoint={trees_run} data.path={new} starts=2001-03-01 output=out.nc")
    assert "was not trained on x" in outcome.err
    flow = xr.load_dataset("out.nc")["flow"]
    assert flow.sizes["quantile"] == 7
    assert (flow.diff("quantile") >= 0).all()
    assert "is not one" in refusal(f"predict checkpoint={trees_run} features=[0] output=features.nc starts=2001-03-01")


def test_as_the_model_it_is_explained_by_importance(trees_run):
    explanation = hybridcast.load(trees_run).explain(windows=60)
    assert set(explanation.children) == {"importance"}
    increase = explanation["importance"]["rmse_increase"].squeeze().to_series()
    assert increase.idxmax() == "rain"
    assert "site id" in increase


def test_resuming_keeps_a_finished_fit(trees_run, here, monkeypatch):
    shutil.copytree(trees_run, "run")
    (here / "run" / "scores.csv").unlink()
    refuse_to_fit(monkeypatch)
    succeed("train resume=run report=false")
    pd.testing.assert_series_equal(read_scores("run"), read_scores(trees_run))


def test_runs_of_rivals_and_networks_are_compared(trees_run, network_run, here):
    succeed(f"compare {network_run} {trees_run} output=ranking.csv")
    assert pd.read_csv("ranking.csv")["runs"].str.endswith("trees").tolist() == [True, False]


def test_python_trains_one_and_a_trainer_is_refused(path, here):
    words = "model=linear", *FORECAST.split(), "report=false", "rivals=[]"
    forecaster = hybridcast.train(xr.load_dataset(path), *words, folder="run")
    assert forecaster.evaluate()["nse"].sel(forecast="model").min() > 0.99
    datamodule = hybridcast.make_datamodule(hybridcast.compose(*words), path)
    trainer = lightning.Trainer(max_steps=1, logger=False, enable_checkpointing=False, accelerator="cpu")
    with pytest.raises(UserError, match=r"hybridcast\.train"):
        trainer.fit(hybridcast.make_task(datamodule), datamodule=datamodule)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.members=3", "makes no ensemble"),
        ("+model.num_leaves=63", "no key model.num_leaves"),
        ("freeze=[encoder]", "freeze is for networks"),
        ("physics=q10", "is for hybrid models"),
        ("rivals=[forest]", "'linear', 'trees' or"),
    ],
)
def test_keys_that_it_cannot_follow_are_refused(path, here, words, message):
    assert message in refusal(f"{TREES} data.path={path} {words}")


def test_it_takes_no_weights_and_gives_none(path, network_run, trees_run, here):
    assert "init_from is for networks" in refusal(f"{TREES} data.path={path} init_from={network_run}")
    assert "init_from is for networks" in refusal(f"train {FORECAST} data.path={path} init_from={trees_run}")
    assert attempt(f"train model=lstm {FORECAST} data.path={path} init_from={trees_run}").status == 1


def test_a_networks_tuning_is_ignored_with_a_notice(path, here):
    line = f"train model=linear {FORECAST} data.path={path} report=false rivals=[]"
    outcome = succeed(f"{line} +model.heads=2 trainer.max_steps=9 optimizer.lr=0.1")
    assert "ignores model.heads, trainer.max_steps, optimizer" in " ".join(outcome.err.split()).replace(" and", ",")
