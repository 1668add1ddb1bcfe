"""Keeping the best weights, and stopping a run whose loss has blown up."""

import math
from pathlib import Path
from typing import Any, cast

import lightning

from hybridcast.core.errors import UserError
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import MONITOR, Task

# Scaled losses start near 1. One that stays this many times above its start for this many steps won't come back.
DIVERGED_FACTOR = 1000
DIVERGED_STEPS = 3


class BestCheckpoint(lightning.Callback):
    """After each validation, writes model.ckpt if the weights are the best so far."""

    state_key = "BestWeights"  # Part of the checkpoint format.

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best, self.first_loss, self.high_steps = math.inf, math.nan, 0
        self.noisy = False

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "first_loss": self.first_loss, "noisy": self.noisy}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best, self.first_loss, self.noisy = state["best"], state["first_loss"], state["noisy"]

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, outputs: Any, *_: Any) -> None:
        loss = float(trainer.strategy.reduce(outputs["loss"].detach().clone())) * trainer.accumulate_grad_batches
        if math.isnan(self.first_loss):
            self.first_loss = max(loss, 1.0)
        self.high_steps = self.high_steps + 1 if loss > DIVERGED_FACTOR * self.first_loss else 0
        if not math.isfinite(loss) or self.high_steps >= DIVERGED_STEPS:
            raise self.diverged(trainer, task, loss)

    def on_validation_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        task, loss = cast(Task, module), float(trainer.callback_metrics[MONITOR])
        if not math.isfinite(loss) or (self.high_steps and loss > DIVERGED_FACTOR * self.first_loss):
            raise self.diverged(trainer, task, loss)
        if loss < self.best or task.noisy != self.noisy:
            self.best, self.noisy = loss, task.noisy
            if trainer.is_global_zero:
                checkpoint.save(task, self.folder / checkpoint.BEST)

    def on_train_end(self, trainer: lightning.Trainer, module: lightning.LightningModule) -> None:
        # Where validation is switched off, the last weights are the best known.
        if self.best == math.inf and trainer.is_global_zero:
            checkpoint.save(cast(Task, module), self.folder / checkpoint.BEST)

    def diverged(self, trainer: lightning.Trainer, task: Task, loss: float) -> UserError:
        lr = task.settings.optimizer.lr
        kept = f" The last good weights are in {self.folder / checkpoint.BEST}." if self.best < math.inf else ""
        return UserError(
            f"The loss diverged, to {loss:.3g} at step {trainer.global_step}. Lower the learning rate from "
            f"optimizer.lr={lr:g} to {min(lr / 10, 1e-3):g}, say, and look for fill values in the data.{kept}"
        )
