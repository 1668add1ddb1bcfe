"""How memory and preparation time grow with the data, which is simulated. docs/large-data.md has the figures."""

import logging
import math
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import xarray as xr

from scripts.bench.commands import row

STORE_GB, MAX_RESIDENT_GB = 10, 2
# "About ten times", with room for noise and for a sort.
MAX_RATIO = 12
GRID, VARIABLES = (256, 512), ("msl", "t2m")
HELD_OUT_STEPS, FORECAST_SHARE, HORIZON = 60, 0.25, 4
POLL_SECONDS = 0.02
# The least is taken, which leaves out the cost of first imports.
REPEATS = 2


def maps(steps: int, shape: tuple[int, int] = GRID) -> xr.Dataset:
    """Lazy fields of noise that drift east, a cell a step."""

    def field(seed: int) -> dask.array.Array:
        first = np.random.default_rng(seed).standard_normal(shape, np.float32)
        shifts = dask.array.arange(steps, chunks=8)
        return shifts.map_blocks(
            lambda some: np.stack([np.roll(first, shift, axis=1) for shift in some]),
            new_axis=[1, 2],
            chunks=(shifts.chunks[0], *shape),
            meta=np.empty((0, 0, 0), np.float32),
        )

    return xr.Dataset(
        {name: (("time", "lat", "lon"), field(seed)) for seed, name in enumerate(VARIABLES)},
        {
            "time": pd.date_range("1980", periods=steps, freq="6h"),
            "lat": np.linspace(-89, 89, shape[0]),
            "lon": np.linspace(0, 360, shape[1], endpoint=False),
        },
        {"simulated": "drifting noise"},
    )


def table(steps: int, sites: int) -> pd.DataFrame:
    index = pd.MultiIndex.from_product(
        [[f"s{site}" for site in range(sites)], pd.date_range("1980", periods=steps, freq="h")], names=["site", "time"]
    )
    return pd.DataFrame(np.random.default_rng(0).random((len(index), 2)).round(3), index, ["flow", "rain"])


def peak_memory(*words: str) -> None:
    """Run a command, and print its peak memory without and with the mapped files. It needs Linux."""
    started, own, total = time.perf_counter(), 0.0, 0.0
    with subprocess.Popen([sys.executable, "-m", "hybridcast", *words], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            gb = {name: int(size) * 1024 / 1e9 for name, size in re.findall(r"(\w+):\s+(\d+) kB", status)}
            own = max(own, gb.get("RssAnon", 0) + gb.get("RssShmem", 0) + gb.get("VmSwap", 0))
            total = max(total, gb.get("VmHWM", 0))
            time.sleep(POLL_SECONDS)
    if process.returncode:
        sys.exit(f"hybridcast {words[0]} failed.")
    label = f"{words[0]}, in {time.perf_counter() - started:.0f} s; {total:.2f} GB with the page cache"
    row(label, f"{own:.2f} GB", f"under {MAX_RESIDENT_GB} GB")


def upscaling(folder: Path) -> None:
    """An LSTM of sites on two months of daily maps of a million cells."""
    days, run = pd.date_range("2020", periods=60), folder / "run"
    table(2000, 4).rename(columns={"rain": "msl"}).to_csv(folder / "sites.csv")
    maps(len(days), (1000, 1000))[["msl"]].assign_coords(time=days).to_netcdf(folder / "maps.nc")
    roles = "data.targets=[flow]", "data.forcings=[msl]", "data.horizon=0", "data.history=20", "data.step=1D"
    cache, short = f"data.cache={folder / 'cache'}", ("model.width=16", "trainer.max_steps=10", "report=false")
    peak_memory(
        "train",
        "model=lstm",
        "data=series",
        f"data.path={folder / 'sites.csv'}",
        *roles,
        *short,
        cache,
        f"hydra.run.dir={run}",
    )
    words = f"checkpoint={run}", f"data.path={folder / 'maps.nc'}", f"output={folder / 'flow.nc'}", cache
    peak_memory("predict", *words)
    with xr.open_dataset(folder / "flow.nc") as made:
        row(f"maps with values in {int(made['flow'][-1].count()):,} cells", f"{made.nbytes / 1e9:.2f} GB")


def size_in_gb(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*")) / 1e9


def memory(folder: Path, gb: float = STORE_GB) -> None:
    """Inspect a large store, train on it and forecast from it."""
    # The store and its cache, and the forecast both as scratch and as output.
    if (free := shutil.disk_usage(folder).free / 1e9) < (needed := gb * (2 + 3 * FORECAST_SHARE) + 2):
        sys.exit(f"This needs {needed:.0f} GB, and {folder.parent} has {free:.0f} GB free. Set TMPDIR to another disk.")
    dataset, store = maps(math.ceil(gb * 1e9 / (4 * len(VARIABLES) * math.prod(GRID)))), folder / "store.zarr"
    dataset.to_zarr(store, zarr_format=2, encoding={name: {"compressors": None} for name in VARIABLES})
    times = dataset.indexes["time"].strftime("%Y-%m-%dT%H:%M")
    row(f"a store of {len(times):,} steps of {len(VARIABLES)} maps of {GRID} cells", f"{size_in_gb(store):.2f} GB")
    splits = {
        "train": times[: -2 * HELD_OUT_STEPS],
        "val": times[-2 * HELD_OUT_STEPS : -HELD_OUT_STEPS],
        "test": times[-HELD_OUT_STEPS:],
    }
    starts = times[-round(FORECAST_SHARE * len(times) / HORIZON) :]
    data = f"data.path={store}", f"data.cache={folder / 'cache'}"
    peak_memory("inspect", *data)
    peak_memory(
        *("train", "model=vit", "model.levels=[]", "model.window=null", "data=grid", "trainer=cpu", *data),
        *(f"data.split.{name}=[{each[0]},{each[-1]}]" for name, each in splits.items()),
        *(f"data.horizon={HORIZON}", "trainer.max_steps=30", f"hydra.run.dir={folder / 'run'}"),
    )
    peak_memory(
        *("predict", f"checkpoint={folder / 'run'}", *data),
        *(f"starts=[{starts[0]},{starts[-1]}]", f"output={folder / 'forecast.zarr'}"),
    )
    row("the cache", f"{size_in_gb(folder / 'cache'):.2f} GB")
    row("the forecast", f"{xr.open_zarr(folder / 'forecast.zarr').nbytes / 1e9:.2f} GB")


def map_steps(folder: Path, times: int) -> None:
    maps(1000 * times, (32, 64)).to_netcdf(folder / "maps.nc")


def map_files(folder: Path, times: int) -> None:
    dataset = maps(40 * 30 * times, (8, 16)).compute()
    for file in range(30 * times):
        dataset.isel(time=slice(40 * file, 40 * (file + 1))).to_netcdf(folder / f"{file}.nc")


def table_steps(folder: Path, times: int) -> None:
    table(40_000 * times, 1).to_csv(folder / "table.csv")


def table_sites(folder: Path, times: int) -> None:
    table(200, 100 * times).to_csv(folder / "table.csv")


def table_files(folder: Path, times: int) -> None:
    for site, rows in table(200, 15 * times).groupby("site"):
        rows.to_csv(folder / f"{site}.csv")


def netcdf_sites(folder: Path, times: int) -> None:
    table(200, 150 * times).to_xarray().to_netcdf(folder / "stations.nc")


CASES: dict[str, tuple[Callable[[Path, int], None], str]] = {
    "1,000 steps of maps": (map_steps, "grid"),
    "30 files of maps": (map_files, "grid"),
    "40,000 steps in a table": (table_steps, "series"),
    "100 sites in a table": (table_sites, "series"),
    "15 tables": (table_files, "series"),
    "150 sites in NetCDF": (netcdf_sites, "series"),
}


def preparation_seconds(files: Path, source: str) -> float:
    """All that `train` does before its first step, from an empty cache."""
    from hybridcast.core.settings import Settings, parse
    from hybridcast.training.preparation import make_task, read_data

    with tempfile.TemporaryDirectory(dir=files.parent) as cache:
        data = {"source": source, "path": str(files), "history": 3, "horizon": 1, "cache": cache}
        model = {"kind": "vit" if source == "grid" else "lstm", "width": 32, "depth": 1}
        started = time.perf_counter()
        make_task(read_data(parse(Settings, {"data": data, "model": model, "trainer": {"max_steps": 1}})))
        return time.perf_counter() - started


def scaling(folder: Path) -> None:
    """Time the preparation of some data, and of ten times as much."""
    logging.disable(logging.WARNING)
    for name, (write, source) in CASES.items():
        seconds = []
        for times in (1, 10):
            files = Path(tempfile.mkdtemp(dir=folder))
            write(files, times)
            seconds.append(min(preparation_seconds(files, source) for _ in range(REPEATS)))
        few, many = seconds
        row(f"{name}, and ten times as many", f"{few:.2f}, {many:.2f} s: {many / few:.1f}×", f"at most {MAX_RATIO}×")
    logging.disable(logging.NOTSET)
