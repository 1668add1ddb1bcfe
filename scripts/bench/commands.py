"""Whole commands: their time and memory."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

DATA = Path(os.environ.get("HYBRIDCAST_DATA", "data")).absolute()
HYBRIDCAST = [sys.executable, "-m", "hybridcast"]
MAPS = ["experiment=era5", f"data.path={DATA / 'era5'}"] if any(DATA.glob("era5/*")) else ["model=vit", "data=demo"]
MAPS += ["model.levels=[]", "loss.kind=mse"]  # The benchmark is of the transformer's blocks.


class Cost(NamedTuple):
    seconds: float
    peak_gb: float  # Resident, with the pages of mapped files. It is never below that of the process that started it.
    until_mark: float


def row(label: str, value: str, target: str = "") -> None:
    print(f"  {label:58}{value:>22}   {target}".rstrip(), flush=True)


def timed(command: list[str], folder: Path, mark: str = "", fails: bool = False) -> Cost:
    """`mark` is the start of a line of its output, whose first time is noted too."""
    started, marked, lines = time.perf_counter(), 0.0, []
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert process.stdout is not None
    for line in process.stdout:
        lines.append(line)
        if mark and not marked and line.strip().startswith(mark):
            marked = time.perf_counter() - started
    _, status, usage = os.wait4(process.pid, 0)
    if bool(status) != fails:
        sys.exit(f"{' '.join(command)} ended with status {status}:\n{''.join(lines[-30:])}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), marked)


def start(folder: Path) -> None:
    row("hybridcast --help", f"{timed([*HYBRIDCAST, '--help'], folder).seconds:.2f} s", "under 1 s")
    for word in ("model.widht=64", "data.split.tset=2020"):
        cost = timed([*HYBRIDCAST, "train", word], folder, fails=True)
        row(f"a misspelt key, {word}", f"{cost.seconds:.2f} s", "under 2 s")
    one_step = ["trainer.max_steps=1", "trainer.limit_val_batches=1"]
    for cache in ("cold", "warm"):
        cost = timed([*HYBRIDCAST, "train", *MAPS, *one_step], folder, mark="step 1:")
        row(f"{MAPS[0]}: first step and check done, {cache} cache", f"{cost.until_mark:.1f} s")
        row("  peak memory, with scoring and the report", f"{cost.peak_gb:.2f} GB")
