"""Small runs, in this process or in one that can be signalled and killed."""

import json
import multiprocessing
import os
import shlex
import shutil
import signal
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
import torch

from hybridcast import cli
from hybridcast.training.processes import process_context
from tests import running, synthetic

# 650 windows in batches of 64 make an epoch of 11. The dropout shows up random numbers that a resumed run gets wrong.
SITES = f"model=lstm model.width=8 {running.FORECAST} data.path=sites.nc data.batch_size=64 report=false"
# Fitting the rivals would take longer than such a run, so a test that needs them asks for them again.
CPU = "trainer.accelerator=cpu trainer.precision=32-true rivals=[]"
RUN = f"train {SITES} {CPU}"
Q10 = f"train experiment=q10_recovery physics.intervals=false {CPU} report=false"
TROUBLED = f"{RUN} model.kind=troubled.Troubled"
CALM = "task.kind=troubled.Calm model.summaries=true model.dropout=0"
PATIENCE = 180


def furnish(folder):
    synthetic.sites().to_netcdf(folder / "sites.nc")
    shutil.copy(Path(__file__).with_name("troubled.py"), folder)
    return folder


def record(folder):
    return json.loads(Path(folder, "run.json").read_text())


def saved_step(folder):
    return torch.load(Path(folder, "last.ckpt"), weights_only=True)["global_step"]


def assert_same_run(folder, other):
    for name in ("last.ckpt", "model.ckpt"):
        torch.testing.assert_close(
            *(running.weights(Path(each, name)) for each in (folder, other)), rtol=0, atol=0, equal_nan=True
        )
    for name in ("metrics.csv", "scores.csv"):
        assert Path(folder, name).read_text() == Path(other, name).read_text()


def assert_alike(folder, other):
    torch.testing.assert_close(*(running.weights(f"{each}/model.ckpt") for each in (folder, other)), rtol=0, atol=1e-4)
    pd.testing.assert_series_equal(running.read_scores(folder), running.read_scores(other), rtol=1e-3, atol=1e-3)
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{each}/metrics.csv") for each in (folder, other)), rtol=1e-3)


def wait_until(condition, what, seconds=PATIENCE):
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def _command(line, environment, log):
    os.setsid()
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests themselves may run under nohup.
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)
    with open(log, "a") as file:  # noqa: PTH123
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.exit(cli.run(shlex.split(line)))


@contextmanager
def started(line, log="log.txt"):
    """The command in a process group of its own, as a shell starts it. Forking saves the seconds that imports take."""
    process = process_context().Process(target=_command, args=(line, dict(os.environ), log))
    process.start()
    try:
        yield process
    finally:
        if process.is_alive():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
        process.join()


def status_of(process):
    process.join(PATIENCE)
    return process.exitcode
