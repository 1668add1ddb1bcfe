"""Reading a long table of a million rows, beside pandas."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

import hybridcast
from hybridcast.core.errors import counted

ROWS = 1_000_000
# Each table has so many sites and variables.
SHAPES = ((100, 1), (100, 3), (100, 4), (100, 5), (100, 25), (1000, 1), (1000, 3), (1000, 5))
REPEATS = 3
GOAL = 4


def write_table(file: Path, sites: int, days: int, variables: int) -> None:
    rows = pd.MultiIndex.from_product(
        [[f"{1013500 + 37 * n:08}" for n in range(sites)], pd.date_range("1990-01-01", periods=days).astype(str)],
        names=["site", "date"],
    )
    rng = np.random.default_rng(0)
    values = rng.gamma(2, 5, (len(rows), variables)).round(2)
    values[rng.random(values.shape) < 0.02] = np.nan
    frame = pd.DataFrame(values, rows).add_prefix("x").reset_index()
    pyarrow.csv.write_csv(pa.Table.from_pandas(frame), file, pyarrow.csv.WriteOptions(quoting_style="none"))


def with_pandas(file: Path) -> None:
    pd.read_csv(file)


def with_hybridcast(file: Path) -> None:
    hybridcast.read(file)


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(read: Callable[[Path], None], small: Path, large: Path) -> tuple[float, float, float]:
    """Return the least CPU time and the least wall time of a read, and the megabytes that it adds to the peak."""
    read(small)  # Imports are not counted.
    before, cpu_times, wall_times, added = peak_bytes(), [], [], []
    for _ in range(REPEATS):
        cpu, wall = time.process_time(), time.perf_counter()
        read(large)
        cpu_times.append(time.process_time() - cpu)
        wall_times.append(time.perf_counter() - wall)
        added.append(peak_bytes() - before)
    return min(cpu_times), min(wall_times), added[0] / 1e6


def in_new_process(function: Callable, *arguments: object) -> tuple:
    """Call a function in a process with a peak of its own, which one forked from a small server has."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def compare(folder: Path, sites: int, variables: int) -> None:
    small, large = folder / "small.csv", folder / "large.csv"
    write_table(small, 1, 100, variables)
    write_table(large, sites, ROWS // sites, variables)
    size = f"{large.stat().st_size / 1e6:.0f} MB"
    print(f"{ROWS:,} rows of {sites} sites, with {counted(variables, 'variable')}: {size}")
    theirs, ours = (in_new_process(measure, read, small, large) for read in (with_pandas, with_hybridcast))
    for name, (cpu, wall, megabytes) in {"pandas.read_csv": theirs, "hybridcast.read": ours}.items():
        print(f"  {name}: {cpu:.2f} s of CPU, {wall:.2f} s in all, {megabytes:.0f} MB more at the peak")
    cpu, wall, memory = np.divide(ours, theirs)
    print(f"  ratio: {cpu:.1f}× the CPU time, {wall:.1f}× the time (goal: at most {GOAL}×), {memory:.1f}× the memory")


def table(folder: Path) -> None:
    for sites, variables in SHAPES:
        compare(folder, sites, variables)
