"""The training curves, in metrics.csv."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import pandas as pd

from hybridcast.core.spreadsheet import write_csv
from hybridcast.tasks.base import MONITOR

METRICS = "metrics.csv"
COLUMNS = ["step", "epoch", "train/loss", "train/lr", MONITOR]


class Curves(lightning.Callback):
    """The rows travel in last.ckpt, so a resumed run has each once. Lightning's CSVLogger would start anew."""

    state_key = "Curves"  # Part of the checkpoint format.

    def __init__(self, folder: Path, every: int, report: Callable[[dict[str, float]], None]) -> None:
        self.path, self.every, self.report = folder / METRICS, every, report
        self.rows: list[dict[str, float]] = []
        self.step = 0

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        self.step = trainer.global_step

    def on_train_batch_end(self, trainer: lightning.Trainer, task: Any, *_: Any) -> None:
        if self.every and trainer.global_step > self.step and trainer.global_step % self.every == 0:
            self.add(trainer, {"train/loss": float(trainer.callback_metrics["train/loss"]), "train/lr": task.lr})
        self.step = trainer.global_step

    def on_validation_end(self, trainer: lightning.Trainer, task: Any) -> None:
        if not trainer.sanity_checking:
            self.add(trainer, {MONITOR: float(trainer.callback_metrics[MONITOR])})

    def on_save_checkpoint(self, trainer: lightning.Trainer, *_: Any) -> None:
        if trainer.is_global_zero:
            table = pd.DataFrame(self.rows)
            write_csv([table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns])))], self.path)

    def add(self, trainer: lightning.Trainer, values: dict[str, float]) -> None:
        task: Any = trainer.lightning_module
        stage = {"stage": 1 + task.noisy} if task.ensemble else {}  # An ensemble's two stages have different losses.
        self.rows.append({"step": trainer.global_step, "epoch": trainer.current_epoch} | stage | values)
        self.report(self.rows[-1])
