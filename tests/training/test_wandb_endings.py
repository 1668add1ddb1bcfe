"""A stalled upload at the end of a run. wandb stays offline, and a stalled server is a mock."""

import os
import signal
import threading
from pathlib import Path

import pytest
import wandb

from hybridcast.training import loggers
from tests.jobs import RUN, wait_until
from tests.running import attempt

pytestmark = pytest.mark.usefixtures("project")
LOGGED = f"{RUN} logger=wandb trainer.max_steps=10 hydra.run.dir=run"


@pytest.mark.parametrize(("owner", "call"), [(wandb.Run, "finish"), (wandb, "teardown")], ids=["finish", "teardown"])
def test_a_stalled_upload_does_not_hold_up_the_requeue(here, monkeypatch, owner, call):
    Path("scontrol").write_text('#!/bin/sh\necho "$@" > requeued\n')
    Path("scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{here}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(loggers, "STOP_SECONDS", 0.1)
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
