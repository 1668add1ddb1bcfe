"""The callbacks that `trainer.callbacks` names, and ours for the progress bar, validation and early stopping."""

import logging
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from hybridcast.core.errors import UserError
from hybridcast.core.registry import TARGET, instantiate
from hybridcast.core.terminal import console
from hybridcast.tasks.base import MONITOR, Task
from hybridcast.tasks.fit_loop import share_done, validate_after_batch

log = logging.getLogger(__name__)
KEY = "trainer.callbacks"
# The first steps are slow, the more so when they compile, and would mislead the estimate.
SETTLING_STEPS = 3


def configured_callbacks(sections: Any, folder: Path) -> list[lightning.Callback]:
    """Build one section, a list of them, or a mapping of named ones in which null switches one off."""
    if isinstance(sections, list):
        by_key = {f"{KEY}.{position}": section for position, section in enumerate(sections)}
    elif isinstance(sections, Mapping) and TARGET not in sections:
        by_key = {f"{KEY}.{name}": section for name, section in sections.items()}
    else:
        by_key = {KEY: sections}
    return [_callback(key, section, folder) for key, section in by_key.items() if section is not None]


def _callback(key: str, section: Any, folder: Path) -> lightning.Callback:
    callback = instantiate(key, section, dirpath=str(folder / "checkpoints"))
    if not isinstance(callback, lightning.Callback):
        raise UserError(f"{key} names a {type(callback).__name__}, which is no lightning.Callback.")
    if isinstance(callback, ModelCheckpoint):
        callback.dirpath = callback.dirpath or str(folder / "checkpoints")
        if Path(callback.dirpath).resolve() == folder.resolve():
            raise UserError(f"{key}.dirpath is the run's folder, whose checkpoints it could overwrite. Leave it out.")
    return callback


class ValidationByClock(lightning.Callback):
    """Validates `count` times in a run that only the clock ends. Lightning would go by each rank's own clock."""

    def __init__(self, count: int) -> None:
        self.count, self.done = count, 0

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        self.done = int(self.count * share_done(trainer))

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, outputs: Any, batch: Any, index: int) -> None:
        due = trainer.strategy.broadcast(int(self.count * share_done(trainer)) > self.done)
        due = due and (index + 1) % trainer.accumulate_grad_batches == 0
        validate_after_batch(trainer, due)
        self.done = int(self.count * share_done(trainer)) if due else self.done


class EarlyStopping(lightning.pytorch.callbacks.EarlyStopping):
    """Early stopping that holds when the run is resumed. Lightning's own would let it train on."""

    state_key = "Patience{'monitor': 'val/loss', 'mode': 'min'}"  # Part of the checkpoint format.

    def on_fit_start(self, trainer: lightning.Trainer, task: Any) -> None:
        trainer.should_stop |= self.wait_count >= self.patience

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})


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
