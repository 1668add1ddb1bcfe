"""Large grids, with made-up weather: the time that a step takes, and the memory and files of whole commands."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy import fft

from hybridcast.core.allocator import tune_memory
from hybridcast.layers.stack import TransformerConfig
from hybridcast.models.layouts import MapLayout
from hybridcast.models.unet import Levels, vision_transformer
from hybridcast.models.vision import Patching
from scripts.bench.commands import HYBRIDCAST, row, timed

QUARTER_DEGREE = 721, 1440
STEPS, HELD_OUT_STEPS = 28, 5
REPEATS = 4


def rough_field(shape: tuple[int, int], slope: float, random: np.random.Generator) -> np.ndarray:
    """Draw a map with a deviation of 1, whose amplitudes fall with the wavenumber to the power of `slope`."""
    wavenumbers = np.hypot(2 * shape[0] * fft.fftfreq(shape[0])[:, None], shape[1] * fft.rfftfreq(shape[1]))
    field = fft.irfft2(fft.rfft2(random.standard_normal(shape, np.float32)) / (wavenumbers + 6) ** slope, shape)
    return ((field - field.mean()) / field.std()).astype(np.float32)


def made_up_weather(shape: tuple[int, int], steps: int) -> xr.Dataset:
    """Make smooth pressure and rougher temperature that drift east, over fixed terrain and with a daily cycle."""
    random, times = np.random.default_rng(0), pd.date_range("2020", periods=steps, freq="6h")
    north, east = np.linspace(90, -90, shape[0]), np.linspace(0, 360, shape[1], endpoint=False)
    pressure, warmth, terrain = (rough_field(shape, slope, random) for slope in (2.5, 1.8, 1.4))
    climate = 250 + 50 * np.cos(np.radians(north))[:, None] - 8 * terrain.clip(0)
    maps = np.empty((2, steps, *shape), np.float32)
    for step, hour in enumerate(times.hour):
        daily = -4 * (terrain > 0) * np.cos(np.radians(east + 15 * hour))
        maps[0, step] = 101_000 + 900 * np.roll(pressure, step * shape[1] // 120, axis=1)
        maps[1, step] = climate + daily + 3 * np.roll(warmth, step * shape[1] // 120, axis=1)
    dims = "time", "latitude", "longitude"
    return xr.Dataset(
        {"msl": (dims, maps[0], {"units": "Pa"}), "t2m": (dims, maps[1], {"units": "K"})},
        {"time": times, "latitude": north, "longitude": east},
        {"simulated": "drifting random fields"},
    )


def step_seconds(shape: tuple[int, int], config: TransformerConfig, patch: int, levels: Levels) -> float:
    """Return the least CPU time of a forward and a backward pass on one global map."""
    network = vision_transformer(MapLayout(20, 2, shape, periodic=True), config, Patching(patch), levels)
    maps, seconds = torch.randn(1, 20, *shape), []
    for _ in range(REPEATS):
        started = time.process_time()
        network(maps).square().mean().backward()
        seconds.append(time.process_time() - started)
    return min(seconds)


def windows(folder: Path) -> None:
    """Time the networks on a map, and on one of four times the cells with the same patches."""
    tune_memory()  # The commands do so too.
    default = TransformerConfig(96, 2, multiplier=0.5, multiple_of=32, window=16), 16, Levels((24, 24, 32, 48), 1)
    plain = TransformerConfig(128, 4, multiple_of=32, window=16), 4, Levels()
    whole = TransformerConfig(128, 4, multiple_of=32), 4, Levels()
    cases = {
        "the default vit, with windows": (default, (361, 720), QUARTER_DEGREE, "at most 5×"),
        "the plain vit, with windows": (plain, (128, 256), (256, 512), "at most 5×"),
        "the plain vit, without": (whole, (128, 256), (256, 512), ""),
    }
    for name, (design, *shapes, goal) in cases.items():
        small, large = (step_seconds(shape, *design) for shape in shapes)
        row(f"{name}: {shapes[0]} to {shapes[1]}", f"{small:.2f}, {large:.2f} s: {large / small:.1f}×", goal)


def quarter_degree(folder: Path) -> None:
    """Train the default model for a single step and a step on a rollout, score it, and forecast with it."""
    weather = made_up_weather(QUARTER_DEGREE, STEPS)
    weather.to_netcdf(folder / "maps.nc")
    times = weather.indexes["time"].strftime("%Y-%m-%dT%H:%M")
    splits = zip(("train", "val", "test"), np.split(times, [-2 * HELD_OUT_STEPS, -HELD_OUT_STEPS]), strict=True)
    words = [f"data.split.{name}=[{each[0]},{each[-1]}]" for name, each in splits]
    words += ["data.path=maps.nc", "trainer.max_steps=2", "rollout.start=0.5", "hydra.run.dir=run"]
    cost = timed([*HYBRIDCAST, "train", "model=vit", "data=grid", *words], folder)
    row("train at 721 × 1440: peak memory, with scores and report", f"{cost.peak_gb:.1f} GB", "under 12 GB")
    row("  time", f"{cost.seconds:.0f} s")
    for name in ("model.ckpt", "last.ckpt", "report.html"):
        row(f"  {name}", f"{(folder / 'run' / name).stat().st_size / 1e6:.1f} MB")
    cost = timed([*HYBRIDCAST, "predict", "checkpoint=run", "data.path=maps.nc", "output=forecast.nc"], folder)
    row("predict: peak memory and time", f"{cost.peak_gb:.1f} GB, {cost.seconds:.0f} s")
