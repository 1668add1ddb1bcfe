"""`model=auto`, from the command to its checkpoint, on simulated data."""

import math
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import yaml
from lightning.pytorch.loggers.logger import DummyLogger

import hybridcast
from hybridcast.core.errors import UserError
from hybridcast.tasks import checkpoint
from hybridcast.tasks.blend.task import BlendTask
from hybridcast.training import blending
from tests import synthetic
from tests.jobs import CPU, record, saved_step
from tests.running import FORECAST, SIMULATION, contents, read_scores, refusal, saved, succeed, weights
from tests.training.test_resume import stopped

SMALL = f"{CPU} report=false rivals=[linear] model.width=16 model.depth=1"
AUTO = f"train model=auto {SMALL} trainer.max_steps=4"
NETWORKS = ("lstm", "seq2seq")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return saved(synthetic.sites(), tmp_path_factory.mktemp("auto") / "sites.nc")


@pytest.fixture(scope="module")
def trained(data, isolated_environment):
    """A finished run, and what it printed. Tests share it, so they must not change it."""
    run = data.with_name("run")
    return run, succeed(f"{AUTO} {FORECAST} data.path={data} report=true hydra.run.dir={run}")


def assert_same_weights(folder, other):
    torch.testing.assert_close(*(weights(Path(each, "model.ckpt")) for each in (folder, other)), rtol=0, atol=0)


@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_is_trained_and_scored_as_a_run_of_its_own_preset_is(here, data, trained, name):
    line = f"train model={name} {SMALL} trainer.max_steps=4 {FORECAST} data.path={data}"
    succeed(f"{line} hydra.run.dir=lone")
    run, _ = trained
    assert_same_weights("lone", run / "networks" / name)
    lone = read_scores("lone").drop("observed_weather", level="metric")
    pd.testing.assert_series_equal(read_scores(run).xs(name, level=1), lone.xs("model", level=1))
    pd.testing.assert_series_equal(*(read_scores(each).xs("linear", level=1) for each in (run, "lone")))


def test_the_checkpoint_alone_forecasts_the_weighted_mean_of_its_parts(here, data, trained):
    run, _ = trained
    shutil.copy(run / "model.ckpt", "copy.ckpt")
    succeed(f"train model=linear {FORECAST} data.path={data} report=false rivals=[] hydra.run.dir=linear")
    folders = ["copy.ckpt", *(run / "networks" / name for name in NETWORKS), "linear"]
    starts = ("2001-06-01", "2001-06-20")
    blend, *parts = (hybridcast.load(each).predict(data, starts=starts)["flow"] for each in folders)
    shares = xr.DataArray(weights("copy.ckpt")["weights"][:, 0].numpy(), dims=("lead_time", "part"))
    assert shares.max() > 0.5
    xr.testing.assert_allclose((xr.concat(parts, "part") * shares).sum("part").transpose(*blend.dims), blend, atol=1e-4)


def test_evaluate_repeats_the_test_scores_and_validation_was_scored_with_other_weights(here, trained):
    run, _ = trained
    succeed(f"evaluate checkpoint={run} output=again")
    pd.testing.assert_series_equal(read_scores("again")["test"], read_scores(run)["test"])
    config = yaml.safe_load((run / "config.yaml").read_text())
    task, datamodule = checkpoint.load(run / "model.ckpt", BlendTask), hybridcast.make_datamodule(config)
    datamodule.serve(task)
    batch = datamodule.batches("val")[np.arange(len(datamodule.windows["val"]))]
    flattered = float((task(batch) - batch.truth).square().mean().sqrt())
    scores = read_scores(run)["val", :, "flow", "", 0, "rmse"]
    assert scores["model"] != pytest.approx(flattered, rel=1e-5)
    assert scores["model"] == pytest.approx(flattered, rel=0.2)


def test_the_weights_are_shown_and_the_networks_are_no_baselines(trained):
    run, outcome = trained
    table, _, verdict = outcome.out.partition("The blend's weights")[2].partition("By RMSE")
    assert f"{weights(run / 'model.ckpt')['weights'][2, 0, 2]:.2f}" in table.partition("flow, 3 d")[2].splitlines()[0]
    assert "linear" in verdict
    assert not any(name in verdict.partition("Open ")[0] for name in NETWORKS)
    assert {"weights_flow.png", "loss_lstm.png", "loss_seq2seq.png"} <= {each.name for each in run.glob("figures/*")}
    assert "could not be made" not in outcome.err


def test_it_explains_and_counts_as_one_run(here, trained):
    run, _ = trained
    importance = hybridcast.load(run).explain(windows=20)["importance"]["rmse_increase"].sel(target="flow")
    assert importance.idxmax("variable") == "rain"
    succeed(f"compare {run.parent} output=ranking.csv")
    assert pd.read_csv("ranking.csv")["score"].tolist() == [pytest.approx(record(run)["validation_score"])]


def test_the_test_years_change_no_network_rival_or_weight(here, data, trained):
    run, _ = trained
    task, changed = checkpoint.load(run / "model.ckpt", BlendTask), synthetic.sites()
    first = np.datetime64(min(each.first for each in task.info.segments_of("test")), "s")
    for name in ("flow", "rain"):
        changed[name].loc[{"time": slice(first, None)}] += 1000
    succeed(f"{AUTO} {FORECAST} data.path={saved(changed, 'changed.nc')} hydra.run.dir=changed")
    assert_same_weights("changed", run)
    other = checkpoint.load(Path("changed/model.ckpt"), BlendTask)
    np.testing.assert_equal(other.rivals["linear"].arrays, task.rivals["linear"].arrays)
    pd.testing.assert_series_equal(read_scores("changed")["val"], read_scores(run)["val"])
    assert not read_scores("changed")["test"].equals(read_scores(run)["test"])


def test_a_run_that_is_stopped_in_each_network_ends_as_an_unbroken_one(here, data, trained):
    line = f"{AUTO} {FORECAST} data.path={data} hydra.run.dir=run"
    stopped(line, 2)
    kept = contents("run")
    assert "already holds a run" in refusal(line)
    assert contents("run") == kept
    stopped("train resume=run", 3)
    assert [saved_step(f"run/networks/{name}") for name in NETWORKS] == [4, 1]
    succeed("train resume=run")
    assert_same_weights("run", trained[0])
    assert Path("run/scores.csv").read_text() == (trained[0] / "scores.csv").read_text()


def test_an_experiment_may_choose_the_networks_and_keys_that_only_some_of_them_have(here, data):
    Path("experiment").mkdir()
    Path("experiment/mine.yaml").write_text(
        "# @package _global_\ndefaults: [override /model: auto]\nmodel: {networks: [encoder, lstm], heads: 2}\n"
    )
    line = f"train --config-dir . experiment=mine {SMALL} {FORECAST} data.path={data}"
    succeed(f"{line} trainer.max_steps=0 hydra.run.dir=run")
    networks = checkpoint.load(Path("run/model.ckpt"), BlendTask).networks
    assert {name: each.settings.model.options.get("heads") for name, each in networks.items()} == {
        "encoder": 2,
        "lstm": None,
    }


@pytest.mark.parametrize(("limit", "steps"), [("trainer.max_steps=3", 3), ("trainer.max_epochs=4", 4)])
def test_a_resumed_run_takes_a_limit_in_the_place_of_the_presets_budgets(here, data, limit, steps):
    stopped(f"train model=auto {SMALL} {FORECAST} data.path={data} hydra.run.dir=run", 1)
    before = yaml.safe_load(Path("run/config.yaml").read_text())["model"]["networks"]
    succeed(f"train resume=run {limit}")
    for name, network in checkpoint.load(Path("run/model.ckpt"), BlendTask).networks.items():
        assert network.settings.model.model_dump() == before[name]["model"]
        per_epoch = math.ceil(650 / network.settings.data.batch_size) if "epochs" in limit else 1
        assert saved_step(f"run/networks/{name}") == steps * per_epoch


def test_the_networks_share_what_is_left_of_the_time_and_keep_their_budgets(here, data, monkeypatch):
    now, given, train = [0.0], [], blending.NetworkRun.train

    def take_time(run, seconds, *others):
        given.append((seconds, run.task.settings.trainer["max_steps"]))
        run.task.settings.trainer["max_steps"] = 1
        now[0] += 100
        return train(run, seconds, *others)

    clock = type("Clock", (), {"monotonic": lambda: now[0]})
    for module in ("blending", "run"):
        monkeypatch.setattr(f"hybridcast.training.{module}.time", clock)
    monkeypatch.setattr(blending.NetworkRun, "train", take_time)
    succeed(f"train model=auto {SMALL} {FORECAST} data.path={data} trainer.max_time=1000 hydra.run.dir=run")
    assert [seconds for seconds, _ in given] == [400, 700]
    assert all(steps >= 10 for _, steps in given)


class Recorder(DummyLogger):
    names: set[str] = set()

    def log_metrics(self, metrics, step=None):
        self.names.update(metrics)


def test_a_simulation_with_quantiles_logs_each_networks_curves_to_one_logger(here, data):
    line = f"{AUTO} {SIMULATION} data.path={data} loss.kind=quantile +logger._target_={__name__}.Recorder"
    succeed(f"{line} +model.heads=2 hydra.run.dir=run")  # The LSTM has no heads.
    assert {"val/loss/lstm", "val/loss/seq2seq", "scores/test/lstm/flow/crps"} <= Recorder.names
    assert {"model", "gaussian", "linear"} <= set(read_scores("run")["val", :, "flow", "", 0, "crps"].index)
    assert hybridcast.load("run").predict(data)["flow"].dropna("time").diff("quantile").min() >= 0


def test_maps_are_blended_and_a_cell_that_is_never_observed_stays_missing(here):
    maps = synthetic.maps()
    maps["t2m"][:, 1, 2] = np.nan
    succeed(f"{AUTO} data=grid data.path={saved(maps, 'maps.nc')} +model.patch=1 data.horizon=2 hydra.run.dir=run")
    assert checkpoint.load(Path("run/model.ckpt"), BlendTask).parts == ["vit", "linear"]
    missing = hybridcast.load("run").predict("maps.nc")["t2m"].isnull()
    assert (missing == maps["t2m"][0].isnull().drop_vars("time")).all()


def test_a_blend_of_maps_keeps_the_rim_that_is_prescribed(here):
    maps = synthetic.maps().assign_coords(longitude=lambda data: data.longitude.copy(data=np.arange(8.0)))
    line = f"{AUTO} data=grid data.path={saved(maps, 'maps.nc')} +model.patch=1 data.horizon=1 data.rim=1"
    succeed(f"{line} hydra.run.dir=run")
    forecast = hybridcast.load("run").predict(maps, starts="2001-01-20T00:00")["t2m"].squeeze()
    np.testing.assert_allclose(forecast[0], maps["t2m"].sel(time="2001-01-20T06:00")[0], rtol=1e-6)


def test_two_ranks_train_the_blend_of_one_process(here, data):
    line = f"{AUTO} {FORECAST} data.path={data} +model.dropout=0 +model.summaries=false"  # Their noise differs by rank.
    succeed(f"{line} hydra.run.dir=one")
    succeed(f"{line} trainer=ddp hydra.run.dir=two")
    assert record("two")["attempts"][0]["ranks"] == 2
    torch.testing.assert_close(weights("two/model.ckpt"), weights("one/model.ckpt"), rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("data=images", "use model=vit_scalar"),
        ("data=documents", "use model=encoder"),
        (f"{FORECAST} physics=q10", "Use model=hybrid"),
        (f"{FORECAST} model.members=4", "loss.kind=quantile"),
        (f"{FORECAST} freeze=[encoder]", "freeze is for a single network"),
        (f"{FORECAST} model.networks=[trees]", "The key rivals"),
        (f"{FORECAST} model.networks=[lsmt]", "lstm"),
        (f"{FORECAST} model.networks=[vit]", "None of model.networks (vit)"),
        (f"{FORECAST} +model.widht=8", "no key model.widht"),
        (f"{FORECAST} trainer.max_time=soon", "DD:HH:MM:SS"),
    ],
)
def test_what_can_not_be_blended_is_refused_with_advice_and_leaves_nothing(here, data, words, advice):
    assert advice in refusal(f"{AUTO} {words} data.path={data} hydra.run.dir=run")
    assert not Path("run").exists()


def test_fine_tuning_and_a_trainer_of_ones_own_are_pointed_to_a_network(here, data, trained):
    run, _ = trained
    assert str(run / "networks" / "lstm") in refusal(f"train init_from={run} data.path={data}")
    assert "init_from is for a single network" in refusal(f"{AUTO} {FORECAST} init_from={run}/networks/lstm")
    with pytest.raises(UserError, match=r"hybridcast\.train"):
        hybridcast.make_datamodule(hybridcast.compose("model=auto", *FORECAST.split()), data)


def test_inspect_suggests_a_command_that_works(here, data):
    report = succeed(f"inspect data.path={data} data.targets=[flow] data.history=8").out
    (line,) = (line for line in report.splitlines() if "model=auto" in line)
    succeed(f"{line.replace('hybridcast ', '', 1)} {SMALL} trainer.max_steps=0 hydra.run.dir=run")
    assert np.isfinite(record("run")["validation_score"])
