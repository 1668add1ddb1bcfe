"""Deciding whether the network is compiled and recomputed, alike on every rank, and saying how it is trained."""

import logging
from typing import Any, cast

import lightning

from hybridcast.layers.stack import Stack
from hybridcast.tasks.base import Task
from hybridcast.training.compilation import CompiledStacks, compiler_fault, has_compiler
from hybridcast.training.last_checkpoint import agreed

log = logging.getLogger(__name__)


class Execution(lightning.Callback):
    """`worth_compiling` tells whether the run is long enough for `compile=auto`."""

    def __init__(self, worth_compiling: bool, batch_size: int) -> None:
        self.worth_compiling, self.batch_size = worth_compiling, batch_size
        self.compiled: CompiledStacks | None = None

    def on_fit_start(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        task = cast(Task, module)
        manner = [trainer.precision, self.compile(trainer, task)]
        if self.recompute(task):
            manner.append("recomputing")
        manner.append(f"in batches of {self.batch_size}")
        if trainer.world_size > 1:
            manner.append(f"shared by {trainer.world_size} ranks on {trainer.num_nodes} node(s)")
        if trainer.accumulate_grad_batches > 1:
            manner.append(f"{trainer.accumulate_grad_batches} to a step")
        weights = sum(weight.numel() for weight in task.parameters() if weight.requires_grad)
        device = trainer.strategy.root_device.type.upper()
        log.info(f"Training {task.settings.model.kind} ({weights:,} weights) on the {device} in {', '.join(manner)}")

    def compile(self, trainer: lightning.Trainer, task: Task) -> str:
        """Compile the network if that is wanted and every rank can, and return the outcome in words."""
        device, wanted = trainer.strategy.root_device, task.settings.compile
        if wanted == "auto":  # On Apple's GPUs, torch's compiler is a prototype.
            wanted = self.worth_compiling and device.type in ("cpu", "cuda")
        if not wanted:
            return "uncompiled"
        if not any(isinstance(module, Stack) for module in task.network.modules()):
            return "uncompiled for want of transformer blocks"
        if agreed(trainer, int(not has_compiler()))[0]:
            return "uncompiled for want of a C++ compiler"
        if fails_anywhere(trainer, compiler_fault(device)):
            return "uncompiled"
        self.compiled = CompiledStacks(task.network, task.settings.recompute)
        return "compiled"

    def recompute(self, task: Task) -> bool:
        """Have the network's blocks recomputed if that is wanted, and return whether any are."""
        if not task.settings.recompute:
            return False
        stacks = [module for module in task.network.modules() if isinstance(module, Stack)]
        if not stacks:
            log.warning("recompute=true saves no memory here, because this network has no transformer blocks.")
        for stack in stacks:
            stack.recompute = True
        return bool(stacks)

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if self.compiled and self.compiled.enabled and fails_anywhere(trainer, self.compiled.fault):
            self.compiled.enabled = False


def fails_anywhere(trainer: lightning.Trainer, fault: str | None) -> bool:
    """Return whether compiling has failed on any rank, and give notice if so. `fault` is this rank's."""
    (failed,) = agreed(trainer, int(fault is not None))
    if failed:
        log.warning(
            f"Compiling failed ({fault or 'on another rank'}), so training goes on uncompiled, which is slower. It "
            "needs a working C++ compiler and Python's headers (python3-dev on Debian). compile=false skips it."
        )
    return bool(failed)
