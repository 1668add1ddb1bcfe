"""`trainer=fsdp` on two CPU ranks trains the model of one process, in half the memory on each."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from scripts.bench.sharding import WATCHED, held_bytes
from tests import synthetic
from tests.jobs import CPU, assert_alike, saved_step
from tests.running import MAPS, refusal, succeed, weights

pytestmark = pytest.mark.usefixtures("project")
# It has blocks of both kinds, Muon, AdamW, clipping, an average of the weights, rollouts and windows.
LINE = (
    f"train {MAPS} data.path=maps.nc model.width=32 model.depth=2 model.levels=[8,8] model.level_depth=1 model.patch=2 "
    f"model.shifts=false model.dropout=0 {CPU} report=false trainer.log_every_n_steps=1 trainer.max_steps=8 "
    "trainer.val_check_interval=4 optimizer.averaging=0.5 rollout.start=0.5 model.window=2 recompute=true"
)


def test_sharded_ranks_train_save_and_resume_as_one_process_does():
    synthetic.maps().to_netcdf("maps.nc")
    succeed(f"{LINE} {WATCHED} hydra.run.dir=one")
    halfway = "+trainer.callbacks.copy={_target_:lightning.pytorch.callbacks.ModelCheckpoint,every_n_train_steps:5}"
    succeed(f"{LINE} {WATCHED} {halfway} trainer=fsdp hydra.run.dir=two")
    assert_alike("two", "one")
    (alone,), shared = held_bytes(Path("one")), held_bytes(Path("two"))
    assert len(shared) == 2
    assert max(shared) < 0.6 * alone

    unbroken, curve = weights("two/last.ckpt"), pd.read_csv("two/metrics.csv")
    next(Path("two/checkpoints").glob("*step=5.ckpt")).replace("two/last.ckpt")
    assert saved_step("two") == 5
    succeed("train resume=two trust_checkpoint=true")
    torch.testing.assert_close(weights("two/last.ckpt"), unbroken, rtol=0, atol=0, equal_nan=True)
    assert pd.read_csv("two/metrics.csv").iloc[-1].equals(curve.iloc[-1])


def test_a_hybrids_global_parameters_are_kept_whole_and_trained_alike():
    line = f"train experiment=q10_recovery {CPU} report=false rivals=[] physics.intervals=false trainer.max_steps=4"
    line += " optimizer.averaging=0.5 trainer.accumulate_grad_batches=2 trainer.log_every_n_steps=1"
    succeed(f"{line} hydra.run.dir=one")
    succeed(f"{line} trainer=fsdp hydra.run.dir=two")
    assert_alike("two", "one")


def test_weights_in_bfloat16_are_refused():
    line = f"{LINE} trainer=fsdp trainer.devices=1 trainer.precision=bf16-true"
    assert "bf16-mixed" in refusal(line)
