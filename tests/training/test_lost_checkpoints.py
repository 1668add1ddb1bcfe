"""No way of resuming starts again at step 0 over a model that has been trained."""

import shutil
import signal
from pathlib import Path

import lightning
import pytest

from hybridcast.commands.job import anchor_paths
from tests.jobs import RUN, assert_same_run
from tests.running import attempt, refusal, succeed

pytestmark = pytest.mark.usefixtures("project")
LINE = f"{RUN} trainer.max_steps=6 trainer.val_check_interval=2"


def cut_off(line, checkpoints):
    """Run the command until it is about to write last.ckpt once more than `checkpoints` times, and end it there."""
    save, saves = lightning.Trainer.save_checkpoint, []

    def save_or_end(*arguments):
        if len(saves) == checkpoints:
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
        saves.append(save(*arguments))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lightning.Trainer, "save_checkpoint", save_or_end)
        assert attempt(line).status == 130


def test_a_damaged_replaced_or_deleted_last_checkpoint_is_refused_and_the_advice_works():
    cut_off(f"{LINE} hydra.run.dir=run", checkpoints=1)
    last, best = Path("run/last.ckpt"), Path("run/model.ckpt").read_bytes()
    for damage in (
        lambda: last.write_bytes(last.read_bytes()[:2000]),
        lambda: shutil.copy("run/model.ckpt", last),
        last.unlink,
    ):
        damage()
        assert "init_from=run" in refusal("train resume=run")
        assert Path("run/model.ckpt").read_bytes() == best
    succeed(f"{LINE} init_from=run")


def test_a_requeued_job_that_has_lost_its_last_checkpoint_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    cut_off(f"{LINE} hydra.run.dir=run", checkpoints=1)
    Path("run/last.ckpt").unlink()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "init_from=run" in refusal(f"{LINE} hydra.run.dir=run")


def test_a_run_that_ends_between_its_first_model_and_its_first_last_checkpoint_resumes():
    cut_off(f"{LINE} hydra.run.dir=run", checkpoints=0)
    assert Path("run/model.ckpt").exists()
    assert not Path("run/last.ckpt").exists()
    succeed("train resume=run")
    succeed(f"{LINE} hydra.run.dir=unbroken")
    assert_same_run("run", "unbroken")


def test_a_run_that_died_before_reading_finds_all_its_files_from_another_folder(here):
    config = {"data": {"path": ["a.nc"], "forecasts": {"path": ["b.nc", "/c.nc"]}, "series": None}}
    anchor_paths(config, here)
    assert config["data"]["path"] == [str(here / "a.nc")]
    assert config["data"]["forecasts"]["path"] == [str(here / "b.nc"), "/c.nc"]
