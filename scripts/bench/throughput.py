"""Samples a second: of the blocks, of the whole training path, and of the loader."""

import math
import time
from collections import Counter, defaultdict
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
from hybridcast.core.settings import Settings, parse
from hybridcast.data.batches import Batches
from hybridcast.data.datamodule import WindowDataModule
from hybridcast.data.sources import Source
from hybridcast.io.paths import find_files
from hybridcast.layers.positions import map_angles
from hybridcast.layers.stack import Stack, TransformerConfig
from hybridcast.tasks.window import WindowTask
from hybridcast.training.hardware import CompiledStacks, choose_precision, has_compiler, without_subnormals
from hybridcast.training.preparation import make_task, read_data
from hybridcast.training.ranks import find_ranks
from hybridcast.training.trainer import VALIDATIONS, build_trainer
from scripts.bench.commands import MAPS, row

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BFLOAT16 = choose_precision("auto", compute_bound=True) == "bf16-mixed"
BATCH, PATCHES, CONFIG = 32, (6, 8), TransformerConfig(multiple_of=32)
TURN = 10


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
    tokens = torch.randn(BATCH, PATCHES[0] * PATCHES[1], CONFIG.width, device=DEVICE, requires_grad=True)

    def step(network: nn.Module, ours: bool) -> Callable[[], None]:
        context = {"angles": map_angles(*PATCHES, CONFIG.head_width).to(DEVICE)} if ours else {}
        network.to(DEVICE)

        def run() -> None:
            network.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=ours and BFLOAT16):
                output = network(tokens, **context)
            output.square().mean().backward()

        return run

    def torchs(**options: Any) -> nn.Module:
        layer = nn.TransformerEncoderLayer(CONFIG.width, CONFIG.heads, 4 * CONFIG.width, batch_first=True, **options)
        return nn.TransformerEncoder(layer, CONFIG.depth, enable_nested_tensor=False)

    stack = Stack(CONFIG)
    if has_compiler():
        CompiledStacks(stack)
    steps = {"ours": step(stack, True), "its": step(torchs(), False), "none": step(torchs(dropout=0.0), False)}
    found = rates(steps, rounds=30, seconds=0.5)
    row(
        f"ViT blocks in {'bfloat16' if BFLOAT16 else 'float32'}, forward and back",
        f"{BATCH * found['ours']:,.0f} samples/s",
    )
    target = f"at least {3.5 if BFLOAT16 else 1.8}×"
    row("  against nn.TransformerEncoder, with its default dropout", f"{found['ours'] / found['its']:.2f}×", target)
    row("  against it without dropout, as ours is", f"{found['ours'] / found['none']:.2f}×")


def prepared(*words: str) -> tuple[WindowTask, WindowDataModule]:
    with initialize_config_module("hybridcast.conf", version_base="1.3"):
        datamodule = read_data(parse(Settings, resolved(compose("train", [*MAPS, *words]))))
    return make_task(datamodule), datamodule


class Race(lightning.Callback):
    """Times the trainer, with which a bare loop takes turns. Seconds are summed by the length of the steps' rollouts.

    The first turn of each length is left out, since it may compile.
    """

    def __init__(self, bare: Callable[[int], None]) -> None:
        self.bare, self.latest, self.length, self.steps = bare, 0.0, 1, Counter[int]()
        self.seconds: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))

    def lap(self, *clocks: str) -> None:
        before, self.latest = self.latest, now()
        for clock in clocks:
            self.seconds[clock][self.length] += (self.latest - before) * (self.steps[self.length] > TURN)

    def on_train_batch_start(self, *_: Any) -> None:
        self.lap("whole", "waited")

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, *_: Any) -> None:
        self.length = task.rollout_length  # The task enters a step only after the callbacks have started it.
        self.steps[self.length] += 1
        self.lap("whole")
        if self.steps[self.length] % TURN == 0:
            for _step in range(TURN):
                self.bare(self.length)
            self.lap("bare")

    def on_validation_end(self, *_: Any) -> None:
        self.lap("whole")

    def total(self, clock: str) -> float:
        return sum(self.seconds[clock].values())


@without_subnormals()
def path(folder: Path) -> None:
    """Three tenths of the default run: its mix of single steps and rollouts, and as many steps between validations."""
    default = prepared()[0].settings
    between = default.trainer["max_steps"] // VALIDATIONS
    single = TURN * (1 + round(3 * between * default.rollout.start / TURN))
    steps = TURN * (2 + round(3 * between / TURN))
    words = [f"trainer.max_steps={steps}", f"trainer.val_check_interval={math.ceil(steps / 3)}", "compile=true"]
    words.append(f"rollout.start={(single - 0.5) / steps}")
    (task, datamodule), (twin, _) = prepared(*words), prepared(*words)
    trainer = build_trainer(task, datamodule, folder, find_ranks(task.settings.trainer))
    twin.trainer, network, seen = trainer, twin.network.to(DEVICE), list[torch.Tensor]()
    with network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].to(DEVICE))), torch.no_grad():
        batch = datamodule.batches("train")[np.arange(datamodule.batch_size)]
        twin.to(DEVICE).loss(twin.transfer_batch_to_device(batch, torch.device(DEVICE), 0))
    if has_compiler():
        CompiledStacks(network)
    optimizer = twin.configure_optimizers()

    def bare(length: int) -> None:
        optimizer.zero_grad()
        inputs, loss = seen[0], torch.zeros((), device=DEVICE)
        for step in range(length):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=BFLOAT16):
                output = network(inputs).float()
            loss = loss + (output - seen[0][:, : output.shape[1]]).square().mean()
            if step + 1 < length:
                inputs = torch.cat([output, inputs[:, output.shape[1] :]], dim=1)
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()

    trainer.callbacks.append(race := Race(bare))  # type: ignore[attr-defined]
    trainer.fit(task, datamodule=datamodule)
    timed = {length: count - TURN for length, count in race.steps.items()}
    whole, passes = race.total("whole"), sum(length * count for length, count in timed.items())
    position, config = network.get_submodule("position").table, task.settings.model.options
    weights = sum(weight.numel() for weight in network.parameters()) - position.numel()
    work = datamodule.batch_size * len(position) * (6 * weights + 12 * config["depth"] * position.numel())
    peak = best_matmul()
    row(f"{MAPS[0]}: the whole training path", f"{sum(timed.values()) * datamodule.batch_size / whole:,.0f} samples/s")
    row("  against a bare loop over the same network", f"{race.total('bare') / whole:.2f}×", "at least 0.9×")
    for length in timed:
        row(
            f"    on rollouts of {length} alone", f"{race.seconds['bare'][length] / race.seconds['whole'][length]:.2f}×"
        )
    row(f"  against the best matmul, {peak / 1e9:,.0f} GFLOP/s", f"{passes * work / whole / peak:.2f}×")
    row("  share spent waiting for data", f"{race.total('waited') / whole:.1%}", "under 5%")


def loader(folder: Path) -> None:
    task, datamodule = prepared()
    batches: Batches = datamodule.batches("train")
    random, size, length = np.random.default_rng(0), datamodule.batch_size, batches.windows.spec.length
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
