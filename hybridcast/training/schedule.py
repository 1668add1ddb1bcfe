"""When a run validates, and when it stops early."""

import sys
from typing import Any

import lightning

from hybridcast.tasks.schedule import share_done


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
