"""One progress bar for the whole run, with the time left."""

import logging
import time
from datetime import timedelta
from typing import Any

import lightning
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from hybridcast.core.terminal import console
from hybridcast.tasks.base import MONITOR, Task
from hybridcast.tasks.schedule import share_done

log = logging.getLogger(__name__)
# The first steps are slow, the more so when they compile, and would mislead the estimate.
SETTLING_STEPS = 3


class TimeLeft(lightning.Callback):
    """A bar on a terminal, and a line at each validation, which is all that a log file gets."""

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        screen = console(stderr=True)
        columns = "Training", BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
        hidden = not (screen.is_terminal and trainer.is_global_zero)
        self.bar = Progress(*columns, console=screen, transient=True, disable=hidden, refresh_per_second=2)
        self.row = self.bar.add_task("starting", total=1.0)
        self.bar.start()
        self.steps, self.loss, self.since, self.left = 0, 0.0, (0.0, 0.0), ""

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, outputs: Any, *_: Any) -> None:
        self.steps += 1
        loss = float(outputs["loss"]) * trainer.accumulate_grad_batches
        self.loss += (loss - self.loss) / min(self.steps, 30)
        share = share_done(trainer)
        work, now = work_done(task, share), time.monotonic()
        if self.steps <= SETTLING_STEPS:
            self.since = work, now
        elif work > self.since[0]:
            seconds = (now - self.since[1]) * (1 - work) / (work - self.since[0])
            self.left = f", {timedelta(seconds=round(seconds))} left"
        self.bar.update(
            self.row, completed=work, description=f"step {trainer.global_step}, loss {self.loss:.4f}{self.left}"
        )

    def on_validation_end(self, trainer: lightning.Trainer, task: Any) -> None:
        if not trainer.sanity_checking and trainer.is_global_zero:
            validation = float(trainer.callback_metrics[MONITOR])
            log.info(f"  step {trainer.global_step}: loss {self.loss:.4f}, validation {validation:.4f}{self.left}")

    def on_train_end(self, *_: Any) -> None:
        self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()


def work_done(task: Task, share: float) -> float:
    """Return the share of the run's time that `share` of its steps take. A rollout costs as much as it is long."""
    if task.settings.trainer.get("max_time"):
        return share
    return task.forward_passes_per_step(share) / task.forward_passes_per_step()
