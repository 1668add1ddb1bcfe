"""Whole commands: their time and memory."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

DATA = Path(os.environ.get("HYBRIDCAST_DATA", "data")).absolute()
HYBRIDCAST = [sys.executable, "-m", "hybridcast"]
ERA5 = ["experiment=era5", f"data.path={DATA / 'era5'}"]
DEFAULT_MAPS = ERA5 if any(DATA.glob("era5/*")) else ["model=vit", "data=demo"]
MAPS = [*DEFAULT_MAPS, "model.levels=[]", "loss.kind=mse"]  # The benchmark is of the transformer's blocks.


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
    first_step = [*HYBRIDCAST, "train", *DEFAULT_MAPS, "trainer.max_steps=1", "trainer.limit_val_batches=1"]
    cold = timed(first_step, folder, mark="step 1:")
    row(f"{DEFAULT_MAPS[0]}: first step and validation, cold cache", f"{cold.until_mark:.1f} s")
    row("  peak memory, with scoring and the report", f"{cold.peak_gb:.2f} GB")
    importing = [sys.executable, "-c", "import torch, lightning; print('imported', flush=True)"]
    imports, starts = [], []
    for _ in range(3):
        imports.append(timed(importing, folder, mark="imported").until_mark)
        starts.append(timed([*first_step, "rivals=[]", "report=false"], folder, mark="step 1:").until_mark)
    row("importing torch and Lightning", f"{median(imports):.1f} s")
    row("first step and validation, warm cache", f"{median(starts):.1f} s")
    row("  against the imports", f"{median(starts) / median(imports):.2f}×", "at most 1.5×")
