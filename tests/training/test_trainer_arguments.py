"""Each of Lightning's arguments works, or is refused in a few plain lines."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from tests import synthetic
from tests.jobs import CALM, Q10, RUN, saved_step
from tests.running import FORECAST, IMAGES, MAPS, read_scores, refusal, saved, succeed, train, weights

pytestmark = pytest.mark.usefixtures("project")
SHORT = f"{RUN} trainer.max_steps=3 hydra.run.dir=run"
MEMBERS = "model.members=2 ensemble.samples=2"


def stored_dtypes():
    return {weight.dtype for weight in weights("run/model.ckpt").values() if weight.is_floating_point()}


@pytest.mark.parametrize(("batches", "steps"), [(1, 1), (0.2, 2)])
def test_overfitting_repeats_the_same_batches(batches, steps):
    still = f"optimizer.lr=1e-12 {CALM} trainer.log_every_n_steps=1"
    succeed(f"{SHORT} {still} trainer.max_steps={3 * steps} +trainer.overfit_batches={batches}")
    losses = pd.read_csv("run/metrics.csv")["train/loss"].dropna().tolist()
    assert losses == pytest.approx(losses[:steps] * 3)
    assert len(set(losses[:steps])) == steps
    assert "another run" in refusal("train resume=run +trainer.overfit_batches=3")


@pytest.mark.parametrize("profiler", ["simple", "advanced", "pytorch"])
def test_a_profile_is_written_and_named(profiler):
    assert "run/fit-profile.txt" in succeed(f"{SHORT} +trainer.profiler={profiler}").err
    assert "Profiler Report" in Path("run/fit-profile.txt").read_text()


def test_bfloat16_weights_learn_a_pressure_as_well_as_float32_ones(map_run):
    """In bfloat16 the pressure itself, of deviation 900 Pa, would come in steps of 512."""
    train("run", map_run.parent / "data.nc", f"{MAPS} optimizer.lr=0.03 trainer.precision=bf16-true", steps=100)
    ours, usual = (read_scores(run)["test", "model", "msl", "", 1, "rmse"] for run in ("run", map_run))
    assert ours == pytest.approx(usual, rel=0.1)
    assert torch.load("run/last.ckpt")["trained_weights"]["network.embedding.linear.weight"].dtype == torch.bfloat16
    assert stored_dtypes() == {torch.float32}


@pytest.mark.parametrize("precision", ["bf16-true", "64-true"])
@pytest.mark.parametrize("kind", ["tiles", "lstm", "seq2seq", "hybrid", "images"])
def test_every_kind_of_model_trains_and_resumes_in_other_precisions_and_is_stored_in_float32(here, kind, precision):
    chosen = f"trainer.precision={precision}"
    if kind == "hybrid":
        succeed(f"{Q10} {chosen} trainer.max_steps=2 hydra.run.dir=run")
    elif kind == "images":
        train("run", synthetic.pictures(here / "pictures"), f"{IMAGES} {chosen}", steps=2)
    elif kind == "tiles":
        line = f"{MAPS} data.tile=[4,6] model.stem=[4] {MEMBERS} model.norm=layer {chosen}"
        train("run", saved(synthetic.maps(40), "maps.nc"), line, steps=2)
    else:
        train("run", "sites.nc", f"model={kind} {FORECAST} {MEMBERS} model.averages=[3] {chosen}", steps=2)
    succeed("train resume=run trainer.max_steps=3")
    assert saved_step("run") == 3
    assert stored_dtypes() == {torch.float32}


@pytest.mark.parametrize(
    ("keys", "steps"),
    [
        ("+trainer.fast_dev_run=true early_stopping.patience=1", 1),
        ("trainer.limit_train_batches=2 trainer.limit_val_batches=0.5 trainer.num_sanity_val_steps=1", 3),
        ("trainer.limit_val_batches=0 +trainer.min_epochs=2 +trainer.inference_mode=false", 3),
        ("+trainer.detect_anomaly=true +trainer.gradient_clip_algorithm=value +trainer.sync_batchnorm=true", 3),
        ("+trainer.reload_dataloaders_every_n_epochs=1 trainer.limit_train_batches=1 +trainer.min_steps=2", 3),
        ("trainer.limit_val_batches=0 trainer.val_check_interval=0", 3),
        ("trainer.limit_val_batches=0 trainer.log_every_n_steps=0 +trainer.barebones=true", 3),
        ("trainer.precision=16-mixed +trainer.enable_model_summary=true trainer.log_every_n_steps=0", 3),
    ],
)
def test_other_arguments_work(keys, steps):
    succeed(f"{SHORT} {keys}")
    assert saved_step("run") == steps
    assert read_scores("run")["test", "model", "flow", "", 0, "rmse"] > 0


def test_half_precision_is_accepted_where_nothing_is_trained():
    succeed(f"{SHORT} trainer.precision=16-true trainer.max_steps=0")
    assert read_scores("run")["test", "model", "flow", "", 0, "rmse"] > 0


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ("trainer.precision=16-true", "Use 16-mixed or bf16-true"),
        ("trainer.precision=transformer-engine", "transformer_engine"),
        ("+trainer.barebones=true trainer.log_every_n_steps=0", "trainer.barebones"),
        ("+trainer.profiler=xla", "torch_xla"),
        ("+trainer.overfit_batches=-1", "invalid value -1"),
        ("trainer.limit_train_batches=0.001", "limit_train_batches"),
        ("trainer.limit_val_batches=0.001", "limit_val_batches"),
        ("trainer.val_check_interval=0", "val_check_interval"),
        ("trainer.val_check_interval=50 trainer.check_val_every_n_epoch=1", "val_check_interval"),
        ("trainer.check_val_every_n_epoch=0", "check_val_every_n_epoch"),
    ],
)
def test_arguments_that_cannot_work_are_refused(keys, reason):
    assert reason in refusal(f"{SHORT} {keys}")
