"""Samples a second: of the blocks, of the whole training path, and of the loader."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
import xarray as xr
from hydra import compose, initialize_config_module
from torch import nn

from hybridcast.commands.composition import resolved
from hybridcast.data.batches import Batches
from hybridcast.data.datamodule import DataModule
from hybridcast.data.paths import find_files
from hybridcast.data.sources import Source
from hybridcast.layers.positions import map_angles
from hybridcast.layers.stack import Design, Stack
from hybridcast.settings import Settings, parse
from hybridcast.tasks.task import Task
from hybridcast.training.hardware import choose_precision, compile_blocks, has_compiler, without_subnormals
from hybridcast.training.ranks import find_ranks
from hybridcast.training.run import prepare
from hybridcast.training.tracking import Tracker
from hybridcast.training.trainer import VALIDATIONS, build_trainer
from scripts.bench.commands import MAPS, row

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BFLOAT16 = choose_precision("auto", heavy=True) == "bf16-mixed"
BATCH, PATCHES, DESIGN = 32, (6, 8), Design(multiple_of=32)
SETTLING = 10


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def rates(steps: dict[str, Callable[[], object]], rounds: int = 5, seconds: float = 1.0) -> dict[str, float]:
    """Calls a second: the median of rounds in which they take turns, so that a slow spell of the machine hits all."""
    found: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(rounds + 1):
        for name, step in steps.items():
            started, calls = now(), 0
            while now() < started + seconds:
                step()
                calls += 1
            found[name].append(calls / (now() - started))
    return {name: float(np.median(each[1:])) for name, each in found.items()}


def best_matmul() -> float:
    """FLOP a second, in the precision that training picks."""
    size = 8192 if DEVICE == "cuda" else 1024
    a, b = torch.randn(2, size, size, device=DEVICE, dtype=torch.bfloat16 if BFLOAT16 else torch.float32)
    steps: dict[str, Callable[[], object]] = {"torch": lambda: a @ b}
    if DEVICE == "cpu" and not BFLOAT16 and torch.backends.mkldnn.is_available():
        packed = a.to_mkldnn(), b.to_mkldnn()
        steps["onednn"] = lambda: nn.functional.linear(*packed)
    return 2 * size**3 * max(rates(steps, 3, 0.5).values())


@without_subnormals()
def blocks(folder: Path) -> None:
    tokens = torch.randn(BATCH, PATCHES[0] * PATCHES[1], DESIGN.width, device=DEVICE)

    def step(network: nn.Module, ours: bool) -> Callable[[], None]:
        context = {"angles": map_angles(*PATCHES, DESIGN.head_width).to(DEVICE)} if ours else {}
        network.to(DEVICE)

        def run() -> None:
            network.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=ours and BFLOAT16):
                output = network(tokens, **context)
            output.square().mean().backward()

        return run

    def torchs(**options: Any) -> nn.Module:
        layer = nn.TransformerEncoderLayer(DESIGN.width, DESIGN.heads, 4 * DESIGN.width, batch_first=True, **options)
        return nn.TransformerEncoder(layer, DESIGN.depth, enable_nested_tensor=False)

    stack = Stack(DESIGN)
    if has_compiler():
        compile_blocks(stack)
    found = rates({"ours": step(stack, True), "its": step(torchs(), False), "none": step(torchs(dropout=0.0), False)})
    row(
        f"ViT blocks in {'bfloat16' if BFLOAT16 else 'float32'}, forward and back",
        f"{BATCH * found['ours']:,.0f} samples/s",
    )
    target = f"at least {3.5 if BFLOAT16 else 1.8}×"
    row("  against nn.TransformerEncoder, with its default dropout", f"{found['ours'] / found['its']:.2f}×", target)
    row("  against it without dropout, as ours is", f"{found['ours'] / found['none']:.2f}×")


def prepared(*words: str) -> tuple[Task, DataModule]:
    with initialize_config_module("hybridcast.conf", version_base="1.3"):
        return prepare(parse(Settings, resolved(compose("train", [*MAPS, *words]))))


class Stopwatch(lightning.Callback):
    """From the end of the first steps to that of the last, and the part that passes between two steps."""

    def __init__(self) -> None:
        self.started = self.latest = self.ended = self.waited = 0.0

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.waited += (now() - self.latest) * (trainer.global_step >= SETTLING)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.latest = self.ended = now()
        self.started = self.ended if trainer.global_step == SETTLING else self.started

    def on_validation_end(self, *_: Any) -> None:
        self.latest = now()


@without_subnormals()
def path(folder: Path) -> None:
    """Single steps, with validation and checkpoints as far apart as in the default run."""
    between = max(100, prepared()[0].settings.trainer["max_steps"] // VALIDATIONS)
    steps = SETTLING + 2 * between
    words = [f"trainer.max_steps={steps}", f"trainer.val_check_interval={between}", "rollout.start=1", "compile=true"]
    task, datamodule = prepared(*words)
    trainer, watch = build_trainer(task, datamodule, folder, find_ranks(task.settings.trainer), Tracker()), Stopwatch()
    trainer.callbacks.append(watch)  # type: ignore[attr-defined]
    seen: list[torch.Tensor] = []
    hook = task.network.register_forward_pre_hook(lambda _, inputs: None if seen else seen.append(inputs[0].detach()))
    trainer.fit(task, datamodule=datamodule)
    hook.remove()
    whole = 2 * between / (watch.ended - watch.started)
    network, optimizer = task.network.to(DEVICE).train(), task.configure_optimizers()

    def bare() -> None:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=BFLOAT16):
            output = network(seen[0])
        (output.float() - seen[0][:, : output.shape[1]]).square().mean().backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()

    position, design = network.get_submodule("position").table, task.settings.model.options
    weights = sum(weight.numel() for weight in network.parameters()) - position.numel()
    work = datamodule.batch_size * len(position) * (6 * weights + 12 * design["depth"] * position.numel())
    peak = best_matmul()
    row(f"{MAPS[0]}: the whole training path", f"{whole * datamodule.batch_size:,.0f} samples/s")
    row("  against a bare loop over the same network", f"{whole / rates({'': bare}, 5, 3.0)['']:.2f}×", "at least 0.9×")
    row(f"  against the best matmul, {peak / 1e9:,.0f} GFLOP/s", f"{whole * work / peak:.2f}×")
    row("  share spent waiting for data", f"{watch.waited / (watch.ended - watch.started):.1%}", "under 5%")


def loader(folder: Path) -> None:
    task, datamodule = prepared()
    batches: Batches = datamodule.batches("train")
    random, size, length = np.random.default_rng(0), datamodule.batch_size, batches.windows.frame.length
    files = [xr.open_dataset(file) for file in find_files(Source(task.settings.data).paths, [".nc"])]

    def sliced() -> None:
        windows = []
        for position in random.integers(len(files), size=size):
            maps = [each for each in files[position].values() if each.ndim == 3]
            first = random.integers(len(maps[0]) - length)
            windows.append([each[first : first + length].to_numpy() for each in maps])
        torch.from_numpy(np.concatenate(windows))

    found = rates({"ours": lambda: batches[random.integers(len(batches), size=size)], "xarray": sliced}, 3)
    row("batches from the datamodule", f"{found['ours']:,.0f} /s")
    row("  against slicing the open files with xarray", f"{found['ours'] / found['xarray']:,.0f}×")
