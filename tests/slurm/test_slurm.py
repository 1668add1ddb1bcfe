"""Jobs on a real SLURM."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import torch

from tests import offline_wandb
from tests.jobs import RUN, TROUBLED, assert_same_run, record, started, status_of, wait_until
from tests.running import attempt, read_scores, refusal, succeed, weights

SLURM = "hydra/launcher=slurm hydra.sweep.dir=sweep"
SBATCH = Path(__file__).parents[2] / "scripts" / "train.sbatch"


def shell(*words):
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout.strip()


def field(job, name):
    return re.search(rf"\b{name}=(\S+)", shell("scontrol", "show", "job", job))[1]


def job_of(folder):
    return record(folder)["attempts"][0]["slurm_job"]


def wait_for_empty_queue():
    wait_until(lambda: not shell("squeue", "--noheader"), "the jobs to end")


def test_a_sweep_is_a_job_array_that_outlives_a_logout_and_compare_ranks_it():
    keys = "hydra.launcher.partition=local hydra.launcher.timeout_min=17 hydra.launcher.mem_gb=2"
    setup = "'hydra.launcher.setup=[\"touch ready$SLURM_ARRAY_TASK_ID\"]'"
    with started(f"{TROUBLED} -m {SLURM} {keys} {setup} trainer.max_steps=30 optimizer.lr=1e-6,0.02") as launcher:
        wait_until(lambda: Path("log.txt").exists() and "logging out" in Path("log.txt").read_text(), "the submission")
        os.killpg(launcher.pid, signal.SIGHUP)
        assert status_of(launcher) == -signal.SIGHUP
    wait_for_empty_queue()
    array = re.search(r"SLURM job (\d+)", Path("log.txt").read_text())[1]
    assert [job_of(f"sweep/{number}") for number in (0, 1)] == [f"{array}_0", f"{array}_1"]
    facts = [field(f"{array}_0", name) for name in ("JobState", "Partition", "TimeLimit", "MinMemoryNode")]
    assert facts == ["COMPLETED", "local", "00:17:00", "2G"]
    assert Path("ready0").exists() and Path("ready1").exists()
    assert "hydra/launcher=slurm" in record("sweep/1")["attempts"][0]["command"]
    succeed("compare sweep output=ranking.csv")
    assert list(pd.read_csv("ranking.csv")["optimizer.lr"]) == [0.02, 1e-6]


def test_a_job_that_dies_is_reported_and_the_other_finishes():
    outcome = attempt(f"{TROUBLED} -m {SLURM} trainer.max_steps=5 +model.trouble=die,none")
    assert outcome.status == 1
    assert "1 of 2 runs failed" in outcome.err
    assert Path(re.search(r"trouble=die: .* See (\S+)\.\n", outcome.err)[1]).is_file()
    assert field(job_of("sweep/0"), "JobState") == "FAILED"
    assert Path("sweep/1/scores.csv").exists()


def test_two_tasks_train_one_model_without_being_told_to_sweep():
    line = f"{RUN} trainer.max_steps=12 model.dropout=0 model.summaries=false"  # Their noise differs by rank.
    succeed(f"{line} {SLURM} trainer=ddp trainer.devices=2")
    succeed(f"{line} hydra.run.dir=alone")
    assert sorted(path.name for path in Path("sweep").iterdir()) == ["0", "slurm"]
    assert [field(job_of("sweep/0"), name) for name in ("NumNodes", "NumTasks")] == ["1", "2"]
    assert [each["ranks"] for each in record("sweep/0")["attempts"]] == [2]
    torch.testing.assert_close(weights("sweep/0/model.ckpt"), weights("alone/model.ckpt"), rtol=0, atol=1e-4)
    pd.testing.assert_series_equal(read_scores("sweep/0"), read_scores("alone"), atol=1e-3)


def test_a_job_near_its_time_limit_is_requeued_once_and_ends_as_an_unbroken_run():
    line = f"{TROUBLED} trainer.max_steps=300"
    succeed(f"{line} hydra.run.dir=unbroken")
    Path("hold").touch()
    with started(f"{line} {SLURM} logger=wandb hydra.launcher.signal_delay_s=600") as launcher:
        wait_until(Path("holding").exists, "training to start")
        job = job_of("sweep/0")
        # SLURM itself sends the signal, once the limit is this near.
        shell("scontrol", "update", f"JobId={job}", "TimeLimit=9")
        wait_until(lambda: field(job, "Restarts") == "1", "the requeue")
        shell("scontrol", "update", f"JobId={job}", "TimeLimit=240")
        assert status_of(launcher) == 0
    assert [field(job, name) for name in ("Restarts", "JobState")] == ["1", "COMPLETED"]
    assert [each["slurm_job"] for each in record("sweep/0")["attempts"]] == [job, job]
    assert sorted(path.name for path in Path("sweep/0").glob("*.ckpt")) == ["last.ckpt", "model.ckpt"]
    assert_same_run("sweep/0", "unbroken")
    first, second = offline_wandb.read("sweep/0")
    assert first.id == second.id == record("sweep/0")["id"]
    assert (first.status, second.status) == (128 + signal.SIGUSR2, 0)
    assert first.steps("train/loss") + second.steps("train/loss") == list(range(10, 301, 10))


def test_the_sbatch_example_goes_on_in_its_folder_after_the_signal():
    Path("hold").touch()
    job = shell(
        "sbatch", "--parsable", "--ntasks-per-node=2", SBATCH, *shlex.split(TROUBLED)[1:], "trainer.max_steps=200"
    )
    wait_until(Path("holding").exists, "training to start")
    shell("scancel", "--signal=USR1", job)
    wait_for_empty_queue()
    assert [field(job, name) for name in ("Restarts", "JobState")] == ["1", "COMPLETED"]
    (folder,) = Path("runs").iterdir()
    assert [each["ranks"] for each in record(folder)["attempts"]] == [2, 2]
    assert int(re.search(r"Resuming at step (\d+)", Path(f"slurm-{job}.out").read_text())[1]) >= 3
    assert (folder / "scores.csv").exists()


def test_tasks_that_disagree_with_the_devices_are_explained_before_the_data_is_read():
    command = ["srun", "--ntasks=2", "--nodes=1", "hybridcast", *shlex.split(RUN), "data.path=absent.nc"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "SLURM gives 2 task(s)" in done.stderr
    assert "set trainer.devices=2" in done.stderr


@pytest.mark.parametrize(
    ("keys", "reason"),
    [("hydra.launcher.partition=absent", "invalid partition"), ("trainer.accelerator=gpu", "gres")],
)
def test_slurms_refusal_is_passed_on(keys, reason):
    assert reason in refusal(f"{RUN} {SLURM} {keys}").lower()


def test_folds_are_jobs_of_an_array_and_a_later_job_refits_and_pools_them():
    folds = "data.split.folds=2 data.split.fold=all data.split.refit=true trainer.max_steps=3"
    array, last = re.search(r"SLURM job (\d+) and (\d+)", succeed(f"{RUN} {SLURM} {folds}").err).groups()
    assert [job_of(f"sweep/0/{part}") for part in ("folds/0", "folds/1", "refit")] == [f"{array}_0", f"{array}_1", last]
    assert len(read_scores("sweep/0")["test", "model", "flow", :, 0, "nse"].drop(["", "median"])) == 5
