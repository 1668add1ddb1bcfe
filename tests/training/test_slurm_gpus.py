"""What the launcher asks SLURM for. `sbatch` is a script that keeps the request and turns it down."""

import os
import shutil
from pathlib import Path

import pytest
import torch

from tests.jobs import RUN
from tests.running import attempt, refusal

SUBMIT = f"{RUN} hydra/launcher=slurm trainer=ddp trainer.accelerator=gpu"


@pytest.fixture(autouse=True)
def sbatch(project, monkeypatch):
    Path("sbatch").write_text('#!/bin/sh\ncp "$1" request\nexit 1\n')
    Path("sbatch").chmod(0o755)
    shutil.copy("sbatch", "srun")
    monkeypatch.setenv("PATH", f"{project}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ("trainer.devices=4 hydra.launcher.gpus_per_task=1", ["--gpus-per-node=4"]),
        ("trainer.devices=1 hydra.launcher.gpus_per_task=1", ["--gpus-per-task=1"]),
        ("trainer.devices=4 hydra.launcher.gres=gpu:a100:4", ["--gres=gpu:a100:4"]),
        ("trainer.devices=2 hydra.launcher.gres=scratch:10", ["--gpus-per-node=2", "--gres=scratch:10"]),
    ],
)
def test_every_task_sees_all_of_its_nodes_gpus(keys, flags):
    assert "SLURM refused" in attempt(f"{SUBMIT} {keys}").err
    assert [word for word in Path("request").read_text().split() if word.startswith(("--gpu", "--gres"))] == flags


@pytest.mark.parametrize(
    "key",
    [
        "hydra.launcher.gpus_per_node=2",
        "hydra.launcher.gres=gpu:a100",
        "+hydra.launcher.additional_parameters.gpu_bind=closest",
        "+hydra.launcher.additional_parameters.gpus-per-task=1",
    ],
)
def test_a_request_that_would_fail_after_queueing_is_refused(key):
    assert key.lstrip("+") in refusal(f"{SUBMIT} trainer.devices=4 {key}")
    assert not Path("request").exists()


def test_a_task_of_a_batch_script_that_sees_one_gpu_names_the_flag(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    monkeypatch.setenv("SLURM_PROCID", "0")
    for name in ("SLURM_NTASKS_PER_NODE", "SLURM_NNODES"):  # The run sets them, and the test's end removes them.
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    assert "--gpus-per-node=4" in refusal(f"{RUN} trainer=ddp trainer.accelerator=gpu")
