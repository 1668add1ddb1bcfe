"""What differs on Windows, with mocks for it."""

import multiprocessing.process
import os
import pickle
import platform
import signal
from pathlib import Path

import lightning
import pytest
import torch

from hybridcast.training import processes
from tests import synthetic
from tests.jobs import RUN, TROUBLED, saved_step, wait_until
from tests.running import IMAGES, attempt, refusal, succeed, train

pytestmark = pytest.mark.usefixtures("project")


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Windows")


def test_a_search_needs_no_symbolic_link(monkeypatch):
    def forbidden(*_, **__):
        raise PermissionError(1, "A required privilege is not held by the client")

    monkeypatch.setattr(os, "symlink", forbidden)
    succeed(f"{RUN} trainer.max_steps=1 hydra/sweeper=optuna hydra.sweeper.n_trials=1 model.depth=1,2")


@pytest.mark.parametrize(
    ("name", "printed"),
    [
        (r"C:\data\era5.nc", r"data.path=C:\data\era5.nc"),
        ("my (1).nc", '"data.path=my (1).nc"'),
        ("my data\\", r'"data.path=my data\\"'),
    ],
)
def test_printed_commands_are_quoted_for_its_shells(windows, name, printed):
    Path(name).touch()
    assert f"Did you mean {printed}?" in refusal("train", name)


def test_ctrl_c_lets_a_sweeps_run_save(windows, monkeypatch):
    """There `terminate` kills at once, and the console gives Ctrl-C to each process."""
    process = multiprocessing.process.BaseProcess
    start = process.start

    def start_and_interrupt(child):
        start(child)
        wait_until(Path("holding").exists, "training to start")
        os.kill(child.pid, signal.SIGINT)

    def interrupted_wait(*arguments, **options):
        monkeypatch.setattr(processes, "wait", wait)
        signal.raise_signal(signal.SIGINT)
        return []

    wait = processes.wait
    monkeypatch.setattr(process, "start", start_and_interrupt)
    monkeypatch.setattr(process, "terminate", lambda child: os.kill(child.pid, signal.SIGKILL))
    monkeypatch.setattr(processes, "wait", interrupted_wait)
    Path("hold").touch()
    assert attempt(f"{TROUBLED} trainer.max_steps=150 -m seed=0 hydra.sweep.dir=sweep").status == 130
    assert saved_step("sweep/0") >= 3


def test_a_loaders_workers_are_not_sent_the_network(here, monkeypatch):
    """Workers that are spawned get the dataset by pickling, which a compiled network does not survive."""
    fit, sent = lightning.Trainer.fit, []

    def fit_and_pickle(trainer, *arguments, **options):
        fit(trainer, *arguments, **options)
        dataset = trainer.train_dataloader.dataset
        sent.append(pickle.dumps(dataset))
        positions = torch.arange(4).numpy()
        torch.testing.assert_close(pickle.loads(sent[0])[positions], dataset[positions])

    monkeypatch.setattr(lightning.Trainer, "fit", fit_and_pickle)
    train("run", synthetic.pictures(here / "pictures"), IMAGES, steps=1)
    assert b"Attention" not in sent[0]


def test_ranks_talk_over_gloo_where_torch_has_no_nccl(monkeypatch):
    def fit(trainer, *_, **__):
        raise SystemExit(trainer.strategy.process_group_backend)

    for name, value in {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: False)
    monkeypatch.setattr(lightning.Trainer, "fit", fit)
    assert attempt(f"{RUN} trainer=ddp").status == "gloo"
