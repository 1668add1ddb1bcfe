"""The callbacks that `trainer.callbacks` names, and those that decide when a run validates and stops early."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint

from hybridcast.core.errors import UserError
from hybridcast.core.registry import TARGET, instantiate
from hybridcast.tasks.resuming import validate_after_batch
from hybridcast.tasks.schedule import share_done

KEY = "trainer.callbacks"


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
