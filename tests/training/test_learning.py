"""What a run learns from, and which of its weights decay or are kept."""

import pandas as pd
import pytest
import torch

from tests import synthetic
from tests.jobs import CPU, assert_same_run
from tests.running import FORECAST, MAPS, saved, succeed, train, weights

pytestmark = pytest.mark.usefixtures("project")
TILED = f"{MAPS} data.tile=[3,4] data.horizon=1"


def test_each_epoch_has_new_tiles():
    """One batch holds a whole epoch, and the weights stand still, so the loss changes only if the tiles do."""
    line = f"{TILED} data.batch_size=999 optimizer.lr=1e-12 model.dropout=0 trainer.log_every_n_steps=1"
    train("run", saved(synthetic.maps(30), "maps.nc"), line, steps=3)
    losses = pd.read_csv("run/metrics.csv")["train/loss"].dropna()
    assert losses.sort_values().diff().min() > 1e-4


def test_tiles_are_the_same_with_workers_and_after_resuming():
    path = saved(synthetic.maps(30), "maps.nc")
    line = f"{TILED} data.batch_size=32 trainer.val_check_interval=2 early_stopping.min_delta=99"
    train("unbroken", path, line, steps=9)
    train("run", path, f"{line} data.workers=2 early_stopping.patience=1", steps=9)
    assert torch.load("run/last.ckpt", weights_only=True)["global_step"] == 4
    succeed("train resume=run early_stopping.patience=null")
    assert pd.read_csv("run/metrics.csv")["epoch"].max() >= 2
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize(
    ("data", "line", "stem"),
    [
        (synthetic.maps, MAPS, "network.embedding.stem.layers.0"),
        (synthetic.sites, f"model=lstm {FORECAST}", "network.embedding.0.stem.layers.0"),
    ],
    ids=["maps", "sites"],
)
def test_convolution_kernels_decay_and_their_biases_do_not(data, line, stem):
    """The head starts at zero, so in the first step no gradient reaches the stem."""
    path, line = saved(data(), "data.nc"), f"{line} model.stem=[4] optimizer.lr=0.1"
    train("kept", path, f"{line} optimizer.weight_decay=0", steps=1)
    train("decayed", path, f"{line} optimizer.weight_decay=2", steps=1)
    kept, decayed = weights("kept/model.ckpt"), weights("decayed/model.ckpt")
    torch.testing.assert_close(decayed[f"{stem}.weight"], 0.8 * kept[f"{stem}.weight"])
    torch.testing.assert_close(decayed[f"{stem}.bias"], kept[f"{stem}.bias"])


def test_a_position_table_of_another_region_is_named():
    line, maps = f"{MAPS} init_from=parent", synthetic.maps(40)
    train("parent", saved(maps, "parent.nc"), f"{MAPS} model.shifts=false", steps=1)
    assert "position table" not in train("same", saved(maps, "same.nc"), line, steps=1).err
    moved = saved(maps.assign_coords(latitude=maps.latitude.copy(data=[50.0, 45, 40, 35, 30])), "moved.nc")
    assert "position table" in train("moved", moved, line, steps=1).err
    assert "position table" not in train("fixed", moved, f"{line} model.position=sinusoidal", steps=1).err


def test_a_hybrids_weights_for_other_sites_are_named():
    roles = "data=series data.targets=[flow] data.forcings=[temperature] data.history=8"
    line = f"train model=hybrid physics=q10 {roles} {CPU} physics.parameters.rb.kind=site report=false"
    line += " physics.parameters.rb.predictors=[site] physics.variables.respiration=flow trainer.max_steps=1"
    for name, ids in {"old": ("a", "b"), "new": ("c", "d")}.items():
        sites = synthetic.sites(ids=ids).rename(wind="temperature")
        sites["temperature"].attrs, sites["flow"].attrs = {"units": "degC"}, {}
        saved(sites, f"{name}.nc")
    succeed(f"{line} data.path=old.nc hydra.run.dir=old")
    assert "other sites" not in succeed(f"{line} data.path=old.nc init_from=old").err
    assert "other sites" in succeed(f"{line} data.path=new.nc init_from=old").err
