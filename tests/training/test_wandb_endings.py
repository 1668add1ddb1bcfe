"""How attempts at a run end in wandb. It stays offline, and a stalled server is a mock."""

import os
import signal
import threading
from pathlib import Path

import pytest
import wandb

from hybridcast.training import tracking
from tests import offline_wandb
from tests.jobs import RUN, wait_until
from tests.running import attempt, succeed

pytestmark = pytest.mark.usefixtures("project")
LOGGED = f"{RUN} logger=wandb trainer.max_steps=10 hydra.run.dir=run"


def test_each_offline_attempt_asks_the_server_to_append_to_the_run():
    succeed(LOGGED)
    succeed("train resume=run trainer.max_steps=12")
    logs = sorted(Path("run").glob("wandb/offline-run-*/*.wandb"))
    runs = [next(each.run for each in offline_wandb.records(log) if each.HasField("run")) for log in logs]
    assert [run.resume for run in runs] == [True, True]


@pytest.mark.parametrize(("owner", "call"), [(wandb.Run, "finish"), (wandb, "teardown")], ids=["finish", "teardown"])
def test_a_stalled_upload_does_not_hold_up_the_requeue(here, monkeypatch, owner, call):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(tracking, "STOP_SECONDS", 0.1, raising=False)
    monkeypatch.setattr(wandb.Run, "log", lambda *_: signal.raise_signal(signal.SIGUSR1))
    real, threads = getattr(owner, call), []

    def stalled(*arguments):
        threads.append(threading.current_thread())
        try:
            wait_until(Path("requeued").exists, "the requeue", seconds=30)
        finally:
            real(*arguments)

    monkeypatch.setattr(owner, call, stalled)
    outcome = attempt(LOGGED)
    wait_until(lambda: threads, "wandb to close")[0].join()
    assert outcome.status == 128 + signal.SIGUSR1
    assert Path("requeued").read_text() == "requeue 7\n"
    assert "not finished uploading" in outcome.err
