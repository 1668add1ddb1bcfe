"""`model=auto` with hybrids, and with networks that have their own recipes, windows and variables."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
import yaml

import hybridcast
from hybridcast.tasks import checkpoint
from hybridcast.tasks.blend.task import BlendTask
from tests import synthetic
from tests.jobs import CPU
from tests.running import FORECAST, read_scores, refusal, saved, succeed, weights
from tests.training.test_resume import stopped

EXPERIMENTS = {
    "stores": """
defaults: [override /model: hybrid, override /data: camels, override /physics: hbv, _self_]
data: {history: 40, warmup: 30, batch_size: 4}
model: {network: {kind: mlp, width: 8, depth: 1}}
physics: {variables: {discharge: flow, precipitation: rain}}
optimizer: {lr: 0.02}
""",
    "together": """
defaults: [override /model: auto, override /data: series, _self_]
data: {targets: [flow], forcings: [rain, wind, tmean], statics: [rate], history: 16, horizon: 0}
model:
  networks:
    hbv: stores
    short: {recipe: lstm, seed: 1, data: {history: 11, warmup: 4, forcings: [wind, rain]}, trainer: {max_steps: 900}}
""",
}
SMALL = f"{CPU} report=false rivals=[linear] model.width=8 trainer.max_steps=4"
NETWORKS = ("hbv", "short")


def catchments():
    data = synthetic.sites()
    return data.assign(tmean=(3 * data["wind"]).assign_attrs(units="degC"), latitude=("site", [40, 42, 44, 46, 48]))


@pytest.fixture(scope="module")
def command(tmp_path_factory, isolated_environment):
    folder = tmp_path_factory.mktemp("parts")
    (folder / "experiment").mkdir()
    for name, text in EXPERIMENTS.items():
        (folder / "experiment" / f"{name}.yaml").write_text(f"# @package _global_{text}")
    data = saved(catchments(), folder / "sites.nc")
    return f"train --config-dir {folder} experiment=together {SMALL} seed=5 data.path={data}"


@pytest.fixture(scope="module")
def run(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts") / "run"
    succeed(f"{command} hydra.run.dir={folder}")
    return folder


def test_each_network_has_its_recipe_and_own_keys_and_the_blend_the_longest_warm_up(run):
    blend = checkpoint.load(run / "model.ckpt", BlendTask)
    hbv, short = (blend.networks[name].settings for name in NETWORKS)
    assert (hbv.physics.kind, hbv.optimizer.lr, hbv.data.batch_size, hbv.data.source) == ("hbv", 0.02, 4, "series")
    assert (short.physics.kind, short.model.options["width"], short.data.forcings) == (None, 8, ["wind", "rain"])
    assert [each.info.roles.statics for each in blend.networks.values()] == [("rate", "latitude"), ("rate",)]
    assert [(each.seed, each.trainer["max_steps"]) for each in (hbv, short)] == [(5, 4), (6, 4)]
    assert [each.info.window.past for each in (blend, *blend.networks.values())] == [30, 30, 4]


def test_the_checkpoint_alone_gives_the_weighted_mean_of_what_its_parts_give_alone(here, run):
    shutil.copy(run / "model.ckpt", "copy.ckpt")
    window = (
        "data.history=40 data.warmup=30 data.horizon=0 data.forcings=[rain,wind,tmean] data.statics=[rate,latitude]"
    )
    line = f"model=linear data=series data.targets=[flow] {window} report=false rivals=[]"
    hybridcast.train(catchments(), *line.split(), folder="linear")
    data = catchments().drop_vars("flow").drop_isel(time=[90, 91])
    folders = ["copy.ckpt", *(run / "networks" / name for name in NETWORKS), "linear"]
    blend, *parts = (hybridcast.load(each).predict(data, starts="all")["flow"] for each in folders)
    shares = weights("copy.ckpt")["weights"].flatten().tolist()
    assert min(shares) > 0
    assert blend.notnull().all()
    expected = sum(share * part for share, part in zip(shares, parts, strict=True))
    xr.testing.assert_allclose(blend, expected.sel(time=blend["time"]), rtol=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_has_the_scores_that_it_has_alone(here, run, name):
    succeed(f"evaluate checkpoint={run / 'networks' / name} output=alone")
    ours, alone = read_scores(run)["test", name], read_scores("alone")["test", "model"]
    pd.testing.assert_series_equal(ours.xs("rmse", level="metric"), alone.xs("rmse", level="metric"), rtol=1e-5)


def test_where_the_hybrid_lacks_a_forcing_the_others_stand_in(run):
    data = catchments()
    data["tmean"][0, 150] = np.nan
    assert hybridcast.load(run / "networks" / "hbv").predict(data, starts="all")["flow"].isnull().sum() == 1
    assert hybridcast.load(run).predict(data, starts="all")["flow"].notnull().all()


def test_it_is_explained(run):
    importance = hybridcast.load(run).explain(windows=10)["importance"]["rmse_increase"].sel(target="flow")
    assert importance.idxmax("variable") == "rain"


def test_a_stopped_run_ends_as_an_unbroken_one(here, command, run):
    stopped(f"{command} hydra.run.dir=run", 6)
    succeed("train resume=run")
    torch.testing.assert_close(weights("run/model.ckpt"), weights(run / "model.ckpt"), rtol=0, atol=0)


def test_a_forecasts_networks_have_their_own_histories_and_budgets(here):
    data = saved(synthetic.sites(), "sites.nc")
    own = "model.networks.lstm.data.history=5 model.networks.lstm.trainer.max_steps=2"
    longer = "model.networks.long.recipe=lstm model.networks.long.data.history=12 model.networks.long.data.statics=[]"
    succeed(f"train model=auto {SMALL} rivals=[] {FORECAST} {own} {longer} data.path={data} hydra.run.dir=run")
    configs = [yaml.safe_load(Path("run", part, "config.yaml").read_text()) for part in ("", "networks/lstm")]
    assert [(each["data"]["history"], each["trainer"]["max_steps"]) for each in configs] == [(12, 4), (5, 2)]
    blend, *parts = (
        hybridcast.load(Path("run", part)).predict(data, starts="2001-06-01")["flow"]
        for part in ("", "networks/lstm", "networks/long")
    )
    shares = xr.DataArray(weights("run/model.ckpt")["weights"][:, 0].numpy(), dims=("lead_time", "part"))
    xr.testing.assert_allclose((xr.concat(parts, "part") * shares).sum("part").transpose(*blend.dims), blend, atol=1e-4)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("model.networks.trees.recipe=lstm", "model.networks.trees: that name is taken"),
        ("model.networks.short.rivals=[]", "rivals can't be set for one network"),
        ("model.networks.short.data.step=2D", "sets data.step, which all networks share"),
        ("model.networks.short.data.forcings=[level]", "Add that to the run's data.forcings"),
        ("model.networks.short.loss.kind=quantile", "hold for all networks or none"),
        ("model.networks.short.recipe=together", "must name the presets or experiments"),
    ],
)
def test_a_network_that_does_not_fit_the_blend_is_named(here, command, words, advice):
    assert advice in refusal(f"{command} model.networks.hbv=null {words} hydra.run.dir=run")
    assert not Path("run").exists()
