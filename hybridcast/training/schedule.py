"""The learning rate as a function of how much of the run is done, by whichever limit is nearest."""

import math
import sys
from typing import Any, cast

import lightning
from lightning.pytorch.callbacks import Timer

from hybridcast.core.settings import OptimizerSettings
from hybridcast.tasks.base import Task


def lr_factor(done: float, done_after: float, options: OptimizerSettings) -> float:
    """Linear warm-up, a plateau, and linear decay to 0, for the step that takes the run from `done` to `done_after`."""
    rising = done_after / options.warmup if options.warmup else 1.0
    falling = (1 - done) / options.decay if options.decay else 1.0
    return max(0.0, min(1.0, rising, falling))


def share_done(trainer: lightning.Trainer, steps_ahead: int = 0) -> float:
    total = trainer.estimated_stepping_batches
    share = (trainer.global_step + steps_ahead) / total if 0 < total < math.inf else 0.0
    for timer in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(timer, Timer) and (left := timer.time_remaining()) is not None:
            share = max(share, timer.time_elapsed() / max(timer.time_elapsed() + left, 1e-9))
    return min(share, 1.0)


class Schedule(lightning.Callback):
    """It saves no state: a resumed run's step and timer put it back where it was."""

    lr = 0.0  # Of the present step.

    def on_train_batch_start(self, trainer: lightning.Trainer, module: lightning.LightningModule, *_: Any) -> None:
        task = cast(Task, module)
        shares = share_done(trainer), share_done(trainer, steps_ahead=1)
        if task.settings.trainer.get("max_time"):  # Each rank's clock differs, and all must take the same step.
            shares = trainer.strategy.broadcast(shares)
        factor = lr_factor(*task.stage(*shares), task.settings.optimizer)
        factor *= task.settings.ensemble.lr_factor if task.noisy else 1.0
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = group["peak_lr"] * factor
        self.lr = task.settings.optimizer.lr * factor

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        # Lightning validates when asked to stop, but not on reaching a limit; the last weights are usually the best.
        if 0 < trainer.estimated_stepping_batches <= trainer.global_step:
            trainer.should_stop = True


class ValidationByClock(lightning.Callback):
    """For a run that only the clock ends. Lightning would go by each rank's own, and the ranks would fall apart."""

    def __init__(self, count: int) -> None:
        self.count, self.done = count, 0

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        self.done = int(self.count * share_done(trainer))

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, outputs: Any, batch: Any, index: int) -> None:
        due = trainer.strategy.broadcast(int(self.count * share_done(trainer)) > self.done)
        due = due and (index + 1) % trainer.accumulate_grad_batches == 0
        trainer.val_check_batch = 1 if due else sys.maxsize
        self.done = int(self.count * share_done(trainer)) if due else self.done


class EarlyStopping(lightning.pytorch.callbacks.EarlyStopping):
    """Lightning's own would let a run that had stopped early train on when it is resumed."""

    state_key = "Patience{'monitor': 'val/loss', 'mode': 'min'}"  # Part of the checkpoint format.

    def on_fit_start(self, trainer: lightning.Trainer, task: Any) -> None:
        trainer.should_stop |= self.wait_count >= self.patience

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})
