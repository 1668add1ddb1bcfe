"""Samples a second: of the blocks, of the whole training path, and of the loader."""

import copy
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import lightning
import numpy as np
import torch
import xarray as xr
from hydra import compose, initialize_config_module
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from hybridcast.commands.composition import resolved
from hybridcast.core.allocator import keep_freed_memory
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
from scripts.bench.commands import DEFAULT_MAPS, MAPS, row

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BFLOAT16 = choose_precision("auto", compute_bound=True) == "bf16-mixed"
BATCH, PATCHES, CONFIG = 32, (6, 8), TransformerConfig(multiple_of=32)
PRECISION = "bfloat16" if BFLOAT16 else "float32"
MATMUL_SIZES = {"cpu": [(1024, 1024, 1024), (1536, 384, 384), (1536, 128, 384)], "cuda": [(8192, 8192, 8192)]}
# The trainer and the bare loop take turns of so many steps.
TURN = 20 if DEVICE == "cuda" else 1
WARM_UP, SINGLE_STEPS, ROLLOUT_STEPS = 3 * TURN, 83 * TURN, 28 * TURN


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
    """FLOP a second, in the precision that training picks, at the size and with the library that are fastest."""
    best = 0.0
    for rows, inner, columns in MATMUL_SIZES[DEVICE]:
        options: dict[str, Any] = {"device": DEVICE, "dtype": torch.bfloat16 if BFLOAT16 else torch.float32}
        a, b = torch.randn(rows, inner, **options), torch.randn(inner, columns, **options)
        steps: dict[str, Callable[[], object]] = {"torch": partial(torch.mm, a, b)}
        if DEVICE == "cpu" and not BFLOAT16 and torch.backends.mkldnn.is_available():
            steps["onednn"] = partial(nn.functional.linear, a.to_mkldnn(), b.T.contiguous().to_mkldnn())
        best = max(best, 2 * rows * inner * columns * max(rates(steps, 3, 0.2).values()))
    return best


@without_subnormals()
def blocks(folder: Path) -> None:
    """Our blocks beside torch's of the same size. Both are pre-norm, have no dropout, and use the same precision."""
    keep_freed_memory()
    tokens = torch.randn(BATCH, PATCHES[0] * PATCHES[1], CONFIG.width, device=DEVICE, requires_grad=True)
    angles = map_angles(*PATCHES, CONFIG.head_width).to(DEVICE)

    def step(network: nn.Module, **context: torch.Tensor) -> None:
        network.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=BFLOAT16):
            output = network(tokens, **context)
        output.square().mean().backward()

    sizes = CONFIG.width, CONFIG.heads, 4 * CONFIG.width
    layer = nn.TransformerEncoderLayer(*sizes, dropout=0.0, batch_first=True, norm_first=True)
    theirs = nn.TransformerEncoder(layer, CONFIG.depth, nn.LayerNorm(CONFIG.width), enable_nested_tensor=False)
    ours, theirs = Stack(CONFIG).to(DEVICE), theirs.to(DEVICE)
    steps: dict[str, Callable[[], object]] = {
        "our blocks": partial(step, ours, angles=angles),
        "nn.TransformerEncoder": partial(step, theirs),
    }
    if has_compiler():
        CompiledStacks(compiled := copy.deepcopy(ours))
        steps["our blocks, compiled"] = partial(step, compiled, angles=angles)
        steps["nn.TransformerEncoder, compiled"] = partial(step, torch.compile(theirs, dynamic=False))
    weights = (sum(weight.numel() for weight in network.parameters()) for network in (ours, theirs))
    row("weights of our blocks, and of nn.TransformerEncoder", "{:,} and {:,}".format(*weights))
    found = rates(steps, 15, 0.4)
    for name, rate in found.items():
        row(f"{name}, in {PRECISION}", f"{BATCH * rate:,.0f} samples/s")
    # Compiling can slow the rival down, so each side counts in its faster form.
    our_best, their_best = (max(found[name] for name in found if name.startswith(side)) for side in ("our", "nn."))
    row("  our faster form against its faster form", f"{our_best / their_best:.2f}×")


def prepared(*words: str) -> tuple[WindowTask, WindowDataModule]:
    with initialize_config_module("hybridcast.conf", version_base="1.3"):
        datamodule = read_data(parse(Settings, resolved(compose("train", list(words)))))
    return make_task(datamodule), datamodule


class BareLoop:
    """The least that trains a task's network on rollouts: the same input at every step, and no Lightning."""

    def __init__(self, task: WindowTask, datamodule: WindowDataModule, trainer: lightning.Trainer) -> None:
        task.trainer, self.network, seen = trainer, task.network, list[torch.Tensor]()
        batch = datamodule.batches("train")[np.arange(datamodule.batch_size)]
        with self.network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])), torch.no_grad():
            task.to(DEVICE).loss(task.on_device(batch))
        self.inputs = seen[0]
        # The counter knows only this form of attention on a CPU. The way back takes twice the work of the way there.
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            self.network(self.inputs)
        self.flops_per_pass = 3 * counter.get_total_flops()
        if task.settings.compile and has_compiler():
            CompiledStacks(self.network)
        self.optimizer = task.configure_optimizers()

    def step(self, length: int) -> None:
        self.optimizer.zero_grad()
        inputs, loss = self.inputs, torch.zeros((), device=DEVICE)
        for lead in range(length):
            with torch.autocast(DEVICE, torch.bfloat16, enabled=BFLOAT16):
                output = self.network(inputs).float()
            loss = loss + (output - self.inputs[:, : output.shape[1]]).square().mean()
            if lead + 1 < length:
                inputs = torch.cat([output, inputs[:, output.shape[1] :]], dim=1)
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.optimizer.step()


class Race(lightning.Callback):
    """Times the trainer's steps by the length of their rollouts, and those of a bare loop that takes turns with it.

    The first turns of each length are left out, since they may compile.
    """

    def __init__(self, bare: BareLoop) -> None:
        self.bare, self.latest, self.steps = bare, 0.0, Counter[int]()
        self.seconds: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        self.validations: list[float] = []  # Each with the two checkpoints that follow it.
        self.has_validated = False

    def lap(self) -> float:
        before, self.latest = self.latest, now()
        return self.latest - before

    def on_train_batch_start(self, *_: Any) -> None:
        gap = self.lap()
        if self.has_validated:
            self.validations.append(gap)
        else:
            self.waited = gap
        self.has_validated = False

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, *_: Any) -> None:
        length = task.rollout_length  # The task enters a step only after the callbacks have started it.
        self.steps[length] += 1
        self.note("waited", length, self.waited)
        self.note("whole", length, self.waited + self.lap())
        if self.steps[length] % TURN == 0:
            for _step in range(TURN):
                self.bare.step(length)
            self.note("bare", length, self.lap() / TURN)

    def on_validation_end(self, *_: Any) -> None:
        self.has_validated = True

    def note(self, clock: str, length: int, seconds: float) -> None:
        if self.steps[length] > WARM_UP:
            self.seconds[clock][length].append(seconds)

    def total(self, clock: str, steps: dict[int, float]) -> float:
        """Return the seconds that so many steps of each length would take."""
        return sum(count * fmean(self.seconds[clock][length]) for length, count in steps.items())


def steps_by_length(task: WindowTask) -> dict[int, float]:
    """Count the steps that a whole run takes with each length of rollout."""
    steps, start = defaultdict[int, float](float), 0.0
    for end, length in task.curriculum:
        steps[length] += (end - start) * task.settings.trainer["max_steps"]
        start = end
    return steps


def time_path(name: str, words: list[str], folder: Path, goals: tuple[str, str] = ("", "")) -> None:
    """Time each kind of step and a validation in a short run, and weigh them by their numbers in the default run."""
    twin, datamodule = prepared(*words)
    steps, samples = steps_by_length(twin), twin.settings.trainer["max_steps"] * datamodule.batch_size
    short = SINGLE_STEPS + ROLLOUT_STEPS
    limits = [f"trainer.max_steps={short}", f"trainer.val_check_interval={math.ceil(short / 4)}"]
    task, datamodule = prepared(*words, *limits, f"rollout.start={(SINGLE_STEPS - 0.5) / short}")
    folder.mkdir()
    trainer = build_trainer(task, datamodule, folder, find_ranks(task.settings.trainer))
    trainer.callbacks.append(race := Race(BareLoop(twin, datamodule, trainer)))  # type: ignore[attr-defined]
    trainer.fit(task, datamodule=datamodule)

    # A network with levels is also validated after its first step.
    validating = (VALIDATIONS + task.settings.model.has_levels) * fmean(race.validations)
    whole, peak = race.total("whole", steps) + validating, best_matmul()
    flops = race.bare.flops_per_pass * sum(length * count for length, count in steps.items())
    row(f"{name}: the whole training path in {PRECISION}", f"{samples / whole:,.0f} samples/s")
    row(f"  against the best matmul, {peak / 1e9:,.0f} GFLOP/s", f"{flops / whole / peak:.2f}×", goals[0])
    row("  against a bare loop over the same network", f"{race.total('bare', steps) / whole:.3f}×", goals[1])
    for length in steps:
        step, bare = (race.total(clock, {length: 1}) for clock in ("whole", "bare"))
        row(f"    a step on rollouts of {length} alone, in {1000 * step:,.0f} ms", f"{bare / step:.3f}×")
    row("  share spent on validations and checkpoints", f"{validating / whole:.1%}")
    row("  share spent waiting for data", f"{race.total('waited', steps) / whole:.1%}", "under 5%")


@without_subnormals()
def path(folder: Path) -> None:
    """The plain ViT, compiled as its default run is, and then the default map model."""
    keep_freed_memory()
    time_path("the plain ViT", [*MAPS, "compile=true"], folder / "plain", ("at least 0.45×", "at least 0.95×"))
    time_path("the default map model", DEFAULT_MAPS, folder / "levels")


def loader(folder: Path) -> None:
    task, datamodule = prepared(*MAPS)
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
