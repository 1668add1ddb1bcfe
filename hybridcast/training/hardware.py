"""Making training fast on the machine at hand: precision, subnormal numbers, compiling and recomputing."""

import logging
import os
import shutil
import textwrap
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import lightning
import torch
import torch._functorch.config
from lightning.pytorch.plugins import Precision
from torch import Tensor, nn

from hybridcast.layers.stack import Stack
from hybridcast.tasks.base import Task
from hybridcast.tasks.shards import is_sharded

log = logging.getLogger(__name__)
# A stack of up to this many blocks is compiled as one graph. That runs about a tenth faster than a graph for each
# block, but takes some seconds longer per block to compile.
WHOLE_UP_TO_BLOCKS = 4


def uses_cuda(accelerator: str) -> bool:
    return accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()


@contextmanager
def without_subnormals() -> Iterator[None]:
    """Flush numbers below 1e-38 to 0. Gradients that fade along a sequence reach them, and slow some CPUs greatly.

    Threads inherit the setting, so it must come before torch's first parallel operation.
    """
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def choose_precision(accelerator: str, compute_bound: bool) -> str:
    """Pick bfloat16 only where the hardware computes in it: emulated, it is many times slower than float32."""
    if uses_cuda(accelerator):
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = compute_bound and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
    return "bf16-mixed" if native else "32-true"


class BFloat16Weights(Precision):
    """Keeps the weights of linear, convolution and embedding layers, and their optimiser state, in bfloat16.

    Lightning's own `bf16-true` would also round the data and its statistics, leaving a pressure in steps of 512 Pa.
    """

    precision = "bf16-true"

    def convert_module(self, module: Any) -> nn.Module:
        self.task = module
        for layer in module.network.modules():
            if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Embedding):
                layer.to(torch.bfloat16)
        return module

    def forward_context(self) -> AbstractContextManager:
        return torch.autocast(self.task.device.type, torch.bfloat16)


class Execution(lightning.Callback):
    """Sets up compiling and recomputing alike on every rank, and logs how the network is trained.

    `worth_compiling` tells whether the run is long enough for `compile=auto`.
    """

    def __init__(self, worth_compiling: bool, batch_size: int) -> None:
        self.worth_compiling, self.batch_size = worth_compiling, batch_size
        self.compiled: CompiledStacks | None = None

    def on_fit_start(self, trainer: lightning.Trainer, task: Any) -> None:
        stacks = [module for module in task.network.modules() if isinstance(module, Stack)]
        manner = [trainer.precision, self.compile(trainer, task, stacks)]
        if task.settings.recompute and not stacks:
            log.warning("recompute=true saves no memory here, because this network has no transformer blocks.")
        elif task.settings.recompute:
            manner.append("recomputing")
            for stack in stacks:
                stack.recompute = True
        manner.append(f"in batches of {self.batch_size}")
        if trainer.world_size > 1:
            manner.append(f"shared by {trainer.world_size} ranks on {trainer.num_nodes} node(s)")
        if any(map(is_sharded, task.parameters())):
            manner.append("with sharded weights")
        if trainer.accumulate_grad_batches > 1:
            manner.append(f"{trainer.accumulate_grad_batches} to a step")
        weights = sum(weight.numel() for weight in task.parameters() if weight.requires_grad)
        device = trainer.strategy.root_device.type.upper()
        log.info(f"Training {task.settings.model.kind} ({weights:,} weights) on the {device} in {', '.join(manner)}")

    def compile(self, trainer: lightning.Trainer, task: Task, stacks: list[Stack]) -> str:
        """Compile the network if that is wanted and every rank can, and return the outcome in words."""
        device, wanted = trainer.strategy.root_device, task.settings.compile
        if wanted == "auto":  # On Apple's GPUs, torch's compiler is a prototype.
            # A blend's ranks each work out their time by their own clocks, and must decide alike.
            wanted = trainer.strategy.broadcast(self.worth_compiling) and device.type in ("cpu", "cuda")
        if not wanted:
            return "uncompiled"
        if not stacks:
            return "uncompiled for want of transformer blocks"
        if not trainer.strategy.reduce_boolean_decision(has_compiler(), all=True):
            return "uncompiled for want of a C++ compiler"
        if fails_anywhere(trainer, compiler_fault(device)):
            return "uncompiled"
        self.compiled = CompiledStacks(task.network, task.settings.recompute)
        return "compiled"

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if self.compiled and self.compiled.enabled and fails_anywhere(trainer, self.compiled.fault):
            self.compiled.enabled = False


def fails_anywhere(trainer: lightning.Trainer, fault: str | None) -> bool:
    """Return whether compiling has failed on any rank, and give notice if so. `fault` is this rank's error."""
    failed = trainer.strategy.reduce_boolean_decision(fault is not None, all=False)
    if failed:
        log.warning(
            f"Compiling failed ({fault or 'on another rank'}), so training goes on uncompiled, which is slower. It "
            "needs a working C++ compiler and Python's headers (python3-dev on Debian). compile=false skips it."
        )
    return failed


def has_compiler() -> bool:
    """Look for the system's compiler, with which torch builds its kernels or, on a GPU, their launchers."""
    return any(map(shutil.which, filter(None, (os.environ.get("CXX"), "g++", "clang++", "cl"))))


def compiler_fault(device: torch.device) -> str | None:
    """Compile and run one small kernel, and return why that failed, or None if it worked."""
    try:
        torch.compile(lambda x: x.exp() + 1, dynamic=False)(torch.zeros(64, device=device))
    except Exception as error:
        return compiler_message(error)
    return None


def compiler_message(error: Exception) -> str:
    """Pick the compiler's own complaint out of torch's long message."""
    lines = str(getattr(error, "inner_exception", error)).strip().splitlines() or [type(error).__name__]
    complaints = [line[line.index("error: ") :] for line in lines if "error: " in line]
    return textwrap.shorten((complaints or lines)[0], 200)


class CompiledStacks:
    """Compiles the training passes of a network's stacks. A pass that fails to compile runs uncompiled.

    A deep, recomputed or sharded stack is compiled block by block. Its blocks share one graph, so depth adds no
    compile time.
    """

    def __init__(self, network: nn.Module, recomputing: bool = False) -> None:
        self.enabled = True
        self.fault: str | None = None
        # Otherwise the backward graph is compiled in the backward pass, where a failure can't be recovered from.
        if hasattr(torch._functorch.config, "force_non_lazy_backward_lowering"):  # Torch 2.9 lacks it.
            torch._functorch.config.force_non_lazy_backward_lowering = True
        logging.getLogger("torch._dynamo").setLevel(logging.ERROR)
        for stack in network.modules():
            if isinstance(stack, Stack):
                by_block = recomputing or len(stack.blocks) > WHOLE_UP_TO_BLOCKS
                for part in stack.blocks if by_block or any(map(is_sharded, stack.parameters())) else [stack]:
                    part.forward = partial(self.run, part, part.forward, torch.compile(part.forward, dynamic=False))

    def run(
        self, part: nn.Module, eager: Callable[..., Tensor], compiled: Callable[..., Tensor], *args: Any, **kwargs: Any
    ) -> Tensor:
        if not (self.enabled and part.training):
            return eager(*args, **kwargs)
        if self.fault:
            # A block that is recomputed must run as it did the first time, so graphs that exist stay in use.
            with torch.compiler.set_stance("eager_on_recompile"):
                return compiled(*args, **kwargs)
        try:
            return compiled(*args, **kwargs)
        except torch._dynamo.exc.TorchDynamoException as error:
            self.fault = compiler_message(error)
        return eager(*args, **kwargs)
