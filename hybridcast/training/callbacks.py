"""The callbacks that follow a run's progress and validate it, and those that `trainer.callbacks` names."""

import logging
import time
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers.logger import DummyLogger
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from hybridcast.core.errors import UserError
from hybridcast.core.registry import TARGET, instantiate
from hybridcast.core.terminal import console
from hybridcast.core.writing import write_csv
from hybridcast.tasks.base import MONITOR
from hybridcast.tasks.fit_loop import align_logging, share_done, validate_after_batch

log = logging.getLogger(__name__)
METRICS = "metrics.csv"
COLUMNS = ["step", "epoch", "train/loss", "train/lr", MONITOR]
# The first steps are slow, especially when they compile, so they are left out of the estimate of the time left.
SLOW_FIRST_STEPS = 3


def configured_callbacks(sections: Any, folder: Path) -> list[lightning.Callback]:
    """Build `trainer.callbacks`, which is one section, a list of them, or a mapping in which null switches one off."""
    if isinstance(sections, list):
        sections = dict(enumerate(sections))
    if isinstance(sections, Mapping) and TARGET not in sections:
        by_key = {f"trainer.callbacks.{name}": section for name, section in sections.items()}
    else:
        by_key = {"trainer.callbacks": sections}
    return [_build_callback(key, section, folder) for key, section in by_key.items() if section is not None]


def _build_callback(key: str, section: Any, folder: Path) -> lightning.Callback:
    callback = instantiate(key, section, dirpath=str(folder / "checkpoints"))
    if not isinstance(callback, lightning.Callback):
        raise UserError(
            f"{key} names a {type(callback).__name__}, which is no lightning.Callback. Take it or its base class from "
            "lightning.pytorch, and not from pytorch_lightning."
        )
    if isinstance(callback, ModelCheckpoint):
        callback.dirpath = callback.dirpath or str(folder / "checkpoints")
        if Path(callback.dirpath).resolve() == folder.resolve():
            raise UserError(f"{key}.dirpath is the run's folder, whose checkpoints it could overwrite. Leave it out.")
    return callback


class ValidationByClock(lightning.Callback):
    """Validates `count` times in a run with only a time limit. Lightning would go by each rank's own clock."""

    def __init__(self, count: int) -> None:
        self.count = count

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        self.done = int(self.count * share_done(trainer))

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, outputs: Any, batch: Any, index: int) -> None:
        due = trainer.strategy.broadcast(int(self.count * share_done(trainer)) > self.done)
        due = due and (index + 1) % trainer.accumulate_grad_batches == 0
        validate_after_batch(trainer, due)
        if due:
            self.done = int(self.count * share_done(trainer))


class EarlyValidation(lightning.Callback):
    """Validates after the first step too, since training may not improve a network that starts as a regression."""

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, outputs: Any, batch: Any, index: int) -> None:
        self.interval = trainer.val_check_batch
        if trainer.global_step == 1 and (index + 1) % trainer.accumulate_grad_batches == 0:
            validate_after_batch(trainer, True)

    def on_validation_end(self, trainer: lightning.Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            trainer.val_check_batch = self.interval


class EarlyStopping(lightning.pytorch.callbacks.EarlyStopping):
    """Keeps a run stopped when it is resumed, whereas Lightning's own would let it train on."""

    state_key = "Patience{'monitor': 'val/loss', 'mode': 'min'}"  # Part of the checkpoint format.

    def on_fit_start(self, trainer: lightning.Trainer, task: Any) -> None:
        trainer.should_stop |= self.wait_count >= self.patience

    def on_validation_end(self, trainer: lightning.Trainer, task: Any) -> None:
        """Count no validation against the patience until the stage with forecast weather has begun."""
        if not task.awaits_forecasts:
            super().on_validation_end(trainer, task)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"patience": self.patience})


class TrainingProgress(lightning.Callback):
    """Shows the loss and the time left in a bar on a terminal, and logs them after each validation."""

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        screen = console(stderr=True)
        columns = "Training", BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}")
        hidden = not (screen.is_terminal and trainer.is_global_zero)
        self.bar = Progress(*columns, console=screen, transient=True, disable=hidden, refresh_per_second=2)
        self.row = self.bar.add_task("starting", total=1.0)
        self.bar.start()
        self.steps, self.loss, self.left = 0, 0.0, ""

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, outputs: Any, *_: Any) -> None:
        self.steps += 1
        loss = float(outputs["loss"]) * trainer.accumulate_grad_batches
        self.loss += (loss - self.loss) / min(self.steps, 30)  # This averages over about the last 30 batches.
        done = share_done(trainer)
        if not task.settings.trainer.get("max_time"):  # Steps with longer rollouts take more of the run's time.
            done = task.forward_passes_per_step(done) / task.forward_passes_per_step()
        if self.steps <= SLOW_FIRST_STEPS:
            self.start_time, self.start_share = time.monotonic(), done
        elif done > self.start_share:
            seconds = (time.monotonic() - self.start_time) * (1 - done) / (done - self.start_share)
            self.left = f", {timedelta(seconds=round(seconds))} left"
        description = f"step {trainer.global_step}, loss {self.loss:.4f}{self.left}"
        self.bar.update(self.row, completed=done, description=description)

    def on_validation_end(self, trainer: lightning.Trainer, task: Any) -> None:
        if not trainer.sanity_checking and trainer.is_global_zero:
            validation = float(trainer.callback_metrics[MONITOR])
            log.info(f"  step {trainer.global_step}: loss {self.loss:.4f}, validation {validation:.4f}{self.left}")

    def on_train_end(self, *_: Any) -> None:
        self.bar.stop()

    def on_exception(self, *_: Any) -> None:
        if hasattr(self, "bar"):
            self.bar.stop()


class Curves(lightning.Callback):
    """Writes metrics.csv. The rows are saved in last.ckpt, so that a resumed run has each of them exactly once.

    `is_monitored` tells whether the user's own callbacks or task might read the loss at the steps between the rows.
    """

    state_key = "Curves"  # Part of the checkpoint format.

    def __init__(self, folder: Path, every: int, is_monitored: bool) -> None:
        self.path, self.every, self.is_monitored = folder / METRICS, every, is_monitored
        self.rows: list[dict[str, float]] = []

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        self.step = trainer.global_step
        task.logs_every_step = self.is_monitored or len(trainer.loggers) > 1

    def on_train_end(self, trainer: lightning.Trainer, task: Any) -> None:
        task.logs_every_step = True

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        align_logging(trainer)

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, outputs: Any, *_: Any) -> None:
        if self.every and trainer.global_step > self.step and trainer.global_step % self.every == 0:
            # A user's own training_step may not log the loss.
            loss = float(trainer.callback_metrics.get("train/loss", outputs["loss"] * trainer.accumulate_grad_batches))
            self.add(trainer, {"train/loss": loss, "train/lr": task.step_lr})
        self.step = trainer.global_step
        self.log_position(trainer, task)

    def on_validation_epoch_end(self, trainer: lightning.Trainer, task: Any) -> None:
        self.log_position(trainer, task)

    def on_validation_end(self, trainer: lightning.Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            self.add(trainer, {MONITOR: float(trainer.callback_metrics[MONITOR])})

    def on_save_checkpoint(self, trainer: lightning.Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            table = pd.DataFrame(self.rows)
            write_csv([table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns])))], self.path)

    def add(self, trainer: lightning.Trainer, values: dict[str, float]) -> None:
        self.rows.append(position(trainer) | values)

    def log_position(self, trainer: lightning.Trainer, task: lightning.LightningModule) -> None:
        """Make any other logger count steps from 1, as metrics.csv does, and not from 0, as Lightning does."""
        if len(trainer.loggers) > 1:
            task.log_dict({name: float(value) for name, value in position(trainer).items()})


class ExtraColumns(DummyLogger):
    """The logger that every run has. It adds to metrics.csv what the user's callbacks or task log."""

    def __init__(self, curves: Curves, trainer: lightning.Trainer) -> None:
        super().__init__()
        self.curves, self.trainer = curves, trainer

    @property
    def save_dir(self) -> str:
        """The run's folder, which callbacks then find as `trainer.log_dir`."""
        return str(self.curves.path.parent)

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if extra := {name: float(value) for name, value in metrics.items() if name not in (*COLUMNS, "stage")}:
            self.curves.add(self.trainer, extra)


def position(trainer: lightning.Trainer) -> dict[str, float]:
    """Return the step and the epoch. An ensemble adds its stage, because its two stages have different losses."""
    task: Any = trainer.lightning_module
    stage = {"stage": 2 if task.uses_noise else 1} if task.ensemble else {}
    return {"step": trainer.global_step, "epoch": trainer.current_epoch, **stage}
