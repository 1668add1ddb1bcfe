import os
import random
import resource
import shlex
import shutil
import signal
import time
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

from hybridcast.commands import job
from hybridcast.tasks.window import WindowTask
from tests import synthetic
from tests.jobs import CPU, Q10, RUN, TROUBLED, assert_same_run, record, saved_step, started, status_of, wait_until
from tests.running import MAPS, attempt, contents, refusal, succeed

pytestmark = pytest.mark.usefixtures("project")
VIT = f"train {MAPS} {CPU} data.path=maps.nc model.width=16 model.depth=1 model.dropout=0.1 report=false"
AVERAGED = "model=seq2seq model.copies=2 optimizer.averaging=0.5"
HYBRID = f"{Q10} data.batch_size=8"


def during(line, batch, action):
    """The outcome of a command in whose `batch`th batch `action` happens."""
    step, calls = WindowTask.training_step, []

    def training_step(*arguments):
        calls.append(None)
        if len(calls) == batch:
            action()
        return step(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(WindowTask, "training_step", training_step)
        return attempt(line)


def stopped(line, batch, number=signal.SIGTERM):
    outcome = during(line, batch, lambda: signal.raise_signal(number))
    assert outcome.status == 128 + number, outcome.err
    return outcome


@pytest.mark.parametrize(
    ("line", "batches", "step"),
    [
        pytest.param(f"{RUN} trainer.max_epochs=4 rivals=[linear,trees]", [22], 22, id="after 2 of 4 epochs"),
        pytest.param(f"{RUN} trainer.max_steps=45", [1, 19, 7, 17], 44, id="at a validation and around it"),
        pytest.param(f"{RUN} trainer.max_epochs=3 trainer.check_val_every_n_epoch=1", [11, 5], 16, id="by epochs"),
        pytest.param(f"{RUN} trainer.max_steps=25 trainer.accumulate_grad_batches=3", [16], 6, id="accumulating"),
        pytest.param(f"{RUN} trainer.max_steps=30 data.workers=2", [14], 14, id="with workers"),
        pytest.param(f"{RUN} trainer.max_steps=20 model.members=3", [10, 4], 14, id="ensemble"),
        pytest.param(f"{RUN} trainer.max_steps=24 {AVERAGED}", [10, 11], 21, id="copies and averaging"),
        pytest.param(f"{VIT} trainer.max_steps=16 rollout.start=0.5", [5, 7], 12, id="rollout"),
        pytest.param(f"{HYBRID} trainer.max_steps=8", [4], 4, id="hybrid"),
    ],
)
def test_a_stopped_and_resumed_run_equals_an_unbroken_one(line, batches, step):
    synthetic.maps().to_netcdf("maps.nc")
    succeed(f"{line} hydra.run.dir=unbroken")
    stopped(f"{line} hydra.run.dir=run", batches[0])
    for batch in batches[1:]:
        stopped("train resume=run", batch)
    assert saved_step("run") == step
    assert f"Resuming at step {step} " in succeed("train resume=run").err
    assert_same_run("run", "unbroken")
    assert len(record("run")["attempts"]) == len(batches) + 1


@pytest.mark.parametrize(("number", "workers"), [(signal.SIGINT, 0), (signal.SIGTERM, 1), (signal.SIGHUP, 0)])
def test_a_signal_to_the_whole_job_saves_first_and_the_printed_command_goes_on(number, workers):
    Path("hold").touch()
    with started(f"{TROUBLED} trainer.max_steps=60 data.workers={workers} 'hydra.run.dir=my run'") as process:
        wait_until(Path("holding").exists, "training to start")
        os.killpg(process.pid, number)
        assert status_of(process) == 128 + number
    assert saved_step("my run") >= 3
    Path("hold").unlink()
    assert "trust_checkpoint=true" in refusal("train 'resume=my run'")
    program, *words = shlex.split(Path("log.txt").read_text().splitlines()[-1])
    assert program == "hybridcast"
    succeed("", *words)
    assert saved_step("my run") == 60


def test_a_second_ctrl_c_stops_at_once():
    outcome = during(f"{RUN} hydra.run.dir=run", 1, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)])
    assert outcome.status == 130
    assert not Path("run/last.ckpt").exists()


def test_a_run_killed_at_ten_random_moments_ends_as_an_unbroken_one():
    """It saves at every step, so that many of the kills land inside a write."""
    line, steps, moments = f"{RUN} trainer.max_steps=200", [], random.Random(0)
    succeed(f"{line} hydra.run.dir=unbroken")
    last = Path("run/last.ckpt")
    for kill in range(10):
        with started("train resume=run" if kill else f"{line} checkpoint_minutes=1e-9 hydra.run.dir=run") as process:
            wait_until(lambda: Path("run/config.yaml").exists() and len(record("run")["attempts"]) > kill, "the start")  # noqa: B023
            if kill % 4:  # The others die while they prepare.
                target = max(steps, default=0) + moments.randint(1, 12)
                wait_until(lambda: last.exists() and saved_step("run") >= target, "some steps")  # noqa: B023
            time.sleep(moments.uniform(0, 0.03))
            process.kill()
            assert status_of(process) == -signal.SIGKILL
        steps += [saved_step("run")] if last.exists() else []
    assert steps == sorted(steps) and len(set(steps)) >= 7
    succeed("train resume=run checkpoint_minutes=5")
    assert_same_run("run", "unbroken")
    assert not list(Path("run").glob(".*"))


def test_a_disk_that_fills_up_leaves_the_last_checkpoint_whole():
    line, limits = f"{RUN} trainer.max_steps=50", resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        outcome = during(
            f"{line} hydra.run.dir=run", 30, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.status == 1
    assert "Could not write" in outcome.err and "Free some space" in outcome.err
    assert saved_step("run") == 20
    succeed("train resume=run")
    succeed(f"{line} hydra.run.dir=unbroken")
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize("keys", ["hydra.run.dir=sites.nc/run", "-m seed=0,1 hydra.sweep.dir=sites.nc/sweep"])
def test_a_folder_that_cannot_be_made_is_named(keys):
    assert "Could not write in sites.nc/" in refusal(f"{RUN} {keys}")


def test_a_finished_run_is_never_overwritten_but_can_be_given_more_steps():
    line = f"{RUN} trainer.max_steps=5 hydra.run.dir=run"
    succeed(line)
    before = contents("run")
    assert "resume=run" in refusal(f"{line} seed=1")
    assert "init_from=" in refusal("train resume=run optimizer.lr=0.1")
    assert "init_from=" in refusal("train resume=run model=seq2seq")
    assert contents("run") == before
    succeed(f"{line} resume=run")
    assert Path("run/scores.csv").read_bytes() == before[Path("run/scores.csv")]
    stopped("train resume=run/last.ckpt trainer.max_epochs=2", 3)
    assert record("run")["validation_score"] is None
    succeed("train resume=run")
    assert saved_step("run") == 22
    Path("run/last.ckpt").unlink()
    assert "has finished" in refusal("train resume=run")


def test_a_run_that_stopped_early_stays_stopped():
    succeed(f"{RUN} trainer.max_steps=200 early_stopping.patience=1 early_stopping.min_delta=9 hydra.run.dir=run")
    succeed("train resume=run")
    assert saved_step("run") == 20  # With summaries, the first validation is after step 1.


def test_a_run_that_the_clock_ends_validates_on_the_way_and_keeps_its_time():
    succeed(f"{RUN} trainer.max_time=1 hydra.run.dir=run")
    step, curves = saved_step("run"), pd.read_csv("run/metrics.csv")
    assert curves["val/loss"].count() >= min(step, 2)
    succeed("train resume=run")
    assert saved_step("run") == step


def test_other_data_is_refused_and_moved_data_is_not():
    stopped(f"{RUN} trainer.max_steps=6 hydra.run.dir=run", 2)
    shutil.move("sites.nc", "moved.nc")
    synthetic.sites(seed=1).to_netcdf("sites.nc")
    assert "data has changed" in refusal("train resume=run")
    succeed("train resume=run data.path=moved.nc")
    assert saved_step("run") == 6


def test_what_is_no_run_or_is_in_use_is_refused(monkeypatch):
    assert "not a run's folder" in refusal("train resume=absent")
    Path("mine").mkdir()
    Path("mine/config.yaml").write_text("my: notes")
    assert "would overwrite" in refusal(f"{RUN} hydra.run.dir=mine")
    stopped(f"{RUN} hydra.run.dir=run", 1)
    monkeypatch.setattr(job, "LOCK_SECONDS", 0)
    with FileLock("run/.lock"):
        assert "Another process" in refusal("train resume=run")
    Path("run/last.ckpt").write_bytes(b"half")
    assert "not a whole hybridcast checkpoint" in refusal("train resume=run")
