"""The training curves, in metrics.csv."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning
import pandas as pd
from lightning.pytorch.loggers.logger import DummyLogger

from hybridcast.core.writing import write_csv
from hybridcast.tasks.base import MONITOR
from hybridcast.tasks.fit_loop import align_logging

METRICS = "metrics.csv"
COLUMNS = ["step", "epoch", "train/loss", "train/lr", MONITOR]


class Curves(lightning.Callback):
    """Writes metrics.csv. Its rows travel in last.ckpt, so a resumed run has each once; a CSVLogger starts anew."""

    state_key = "Curves"  # Part of the checkpoint format.

    def __init__(self, folder: Path, every: int) -> None:
        self.path, self.every = folder / METRICS, every
        self.rows: list[dict[str, float]] = []
        self.step = 0

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        self.step = trainer.global_step

    def on_train_batch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        align_logging(trainer)

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, *_: Any) -> None:
        if self.every and trainer.global_step > self.step and trainer.global_step % self.every == 0:
            self.add(trainer, {"train/loss": float(trainer.callback_metrics["train/loss"]), "train/lr": task.lr})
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
        """Have another logger, if there is one, count steps as metrics.csv does. Lightning would count from 0."""
        if len(trainer.loggers) > 1:
            task.log_dict({name: float(value) for name, value in position(trainer).items()})


class ExtraColumns(DummyLogger):
    """The logger that every run has. It adds to metrics.csv what the user's callbacks or task log."""

    def __init__(self, curves: Curves, trainer: lightning.Trainer) -> None:
        super().__init__()
        self.curves, self.trainer = curves, trainer

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        if extra := {name: float(value) for name, value in metrics.items() if name not in (*COLUMNS, "stage")}:
            self.curves.add(self.trainer, extra)


def position(trainer: lightning.Trainer) -> dict[str, float]:
    """Return the step, the epoch and, since an ensemble's two stages have different losses, its stage."""
    task: Any = trainer.lightning_module
    stage = {"stage": 2 if task.uses_noise else 1} if task.ensemble else {}
    return {"step": trainer.global_step, "epoch": trainer.current_epoch, **stage}
