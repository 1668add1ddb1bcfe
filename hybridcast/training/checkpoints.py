"""Writing a run's best weights to model.ckpt, and its whole state to last.ckpt, from which it resumes exactly.

last.ckpt is only ever written between two optimiser steps, after any validation, so that it holds no half-done work.
Random numbers follow from the seed and the batch's number, so they need no saving.
"""

import io
import logging
import math
import time
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from lightning.fabric.utilities.apply_func import apply_to_collection
from lightning.pytorch.callbacks import StochasticWeightAveraging
from lightning.pytorch.plugins import TorchCheckpointIO

from hybridcast.core import signals
from hybridcast.core.errors import UserError
from hybridcast.core.record import Record
from hybridcast.core.terminal import pasteable, shown
from hybridcast.core.writing import SCORES
from hybridcast.tasks import checkpoint
from hybridcast.tasks.base import MONITOR, Task
from hybridcast.tasks.shards import whole

log = logging.getLogger(__name__)
# Scaled losses start near 1. One that stays this many times above its start for this many steps won't come back.
DIVERGED_FACTOR = 1000
DIVERGED_STEPS = 3
# This file marks a run that has not yet written last.ckpt, although model.ckpt may already exist.
UNSAVED = ".unsaved"
# The entries of a checkpoint that training can't go on without.
ESSENTIAL = {"state_dict", "optimizer_states", "lr_schedulers", "loops", "hybridcast", "callbacks"}


class BestCheckpoint(lightning.Callback):
    """Writes model.ckpt after each validation that is the best so far, and stops a run whose loss diverges."""

    state_key = "BestWeights"  # Part of the checkpoint format.

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.best, self.first_loss = math.inf, math.nan
        self.high_steps = 0  # How many batches in a row have had a loss far above the first.
        self.noisy = False  # An ensemble's loss changes when its noise starts, so the best is then found anew.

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
            raise self.divergence_error(trainer, task, loss)

    def on_validation_epoch_end(self, trainer: lightning.Trainer, task: Any) -> None:
        # A callback that averages the weights restores the trained ones in this hook, but it runs after this callback.
        if trainer.sanity_checking:
            return
        if MONITOR not in trainer.callback_metrics:
            raise UserError(
                f"{type(task).__name__}.validation_step logs no {MONITOR}, which chooses the best weights. Log it, or "
                "call super().validation_step."
            )
        loss = float(trainer.callback_metrics[MONITOR])
        if not math.isfinite(loss) or (self.high_steps and loss > DIVERGED_FACTOR * self.first_loss):
            raise self.divergence_error(trainer, task, loss)
        loss = trainer.strategy.broadcast(loss)  # All ranks must decide alike, though their rounding may differ.
        if loss < self.best or task.uses_noise != self.noisy:
            self.best, self.noisy = loss, task.uses_noise
            checkpoint.save(task, self.folder / checkpoint.BEST, trainer.is_global_zero)

    def on_fit_end(self, trainer: Any, task: Any) -> None:
        """Keep the final weights if none were validated, or if they are SWA's average, which it never validates."""
        averaged = any(isinstance(each, StochasticWeightAveraging) and each.n_averaged for each in trainer.callbacks)
        if averaged or self.best == math.inf:
            checkpoint.save(task, self.folder / checkpoint.BEST, trainer.is_global_zero)

    def divergence_error(self, trainer: lightning.Trainer, task: Task, loss: float) -> UserError:
        lr = task.settings.optimizer.lr
        kept = f" The last good weights are in {self.folder / checkpoint.BEST}." if self.best < math.inf else ""
        return UserError(
            f"The loss diverged, to {loss:.3g} at step {trainer.global_step}. Lower the learning rate from "
            f"optimizer.lr={lr:g} to {min(lr / 10, 1e-3):g}, say, and look for fill values in the data.{kept}"
        )


def resume_point(folder: Path) -> Path | None:
    """Return the run's last.ckpt, or None if the run ended before its first one and loses nothing by starting anew."""
    last, has_model = folder / checkpoint.LAST, (folder / checkpoint.BEST).exists()
    if has_model:
        remedy = f"To start a new run from its best weights, give {pasteable(f'init_from={shown(folder)}')}."
    else:
        remedy = "Delete it to train from the start."
    if not last.exists():
        if (folder / SCORES).exists():
            raise UserError(f"The run in {folder} has finished and has no {checkpoint.LAST}. Use init_from={folder}.")
        if has_model and not (folder / UNSAVED).exists():
            raise UserError(
                f"The run in {folder} has lost its {checkpoint.LAST}, and starting again at step 0 would overwrite "
                f"its {checkpoint.BEST}. {remedy}"
            )
        return None
    try:
        contents = checkpoint.read(last)
    except checkpoint.Damaged as error:
        raise UserError(f"{last} is not a whole hybridcast checkpoint, so the run can't go on. {remedy}") from error
    if "optimizer_states" not in contents:
        raise UserError(f"{last} holds weights but no training state, so the run can't go on. {remedy}")
    return last


class PlainCheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically, and leaves out any state that could be read back only by running code."""

    def __init__(self) -> None:
        super().__init__()
        self.left_out: set[str] = set()

    def save_checkpoint(self, contents: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        for name in list(contents.get("callbacks", {})):
            self.make_plain(contents["callbacks"], name)
        for name in contents.keys() - ESSENTIAL:
            self.make_plain(contents, name)
        checkpoint.write(contents, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return checkpoint.read(Path(path))

    def make_plain(self, holder: dict[str, Any], name: str) -> None:
        """Turn the entry's NumPy numbers into Python's, and remove it with a notice if it still can't be read back."""
        try:
            holder[name] = apply_to_collection(holder[name], np.generic, np.generic.item)
            torch.save(holder[name], buffer := io.BytesIO())
            torch.load(io.BytesIO(buffer.getvalue()), map_location="cpu", weights_only=True)
        except Exception:
            del holder[name]
            if name not in self.left_out:
                log.warning(
                    f"The state of {name} is left out of checkpoints, so a resumed run starts it afresh. A checkpoint "
                    "holds only numbers, text, tensors, lists and dicts."
                )
            self.left_out.add(name)


class LastCheckpoint(lightning.Callback):
    """Writes last.ckpt after each validation, every `checkpoint_minutes`, when asked to stop, and at the end."""

    state_key = "Latest"  # Part of the checkpoint format.

    def __init__(self, folder: Path, best: BestCheckpoint) -> None:
        self.path, self.best = folder / checkpoint.LAST, best
        self.batches = self.per_epoch = 0
        self.due = False

    def state_dict(self) -> dict[str, Any]:
        return {"batches": self.batches, "per_epoch": self.per_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.batches, self.per_epoch = state["batches"], state["per_epoch"]

    def on_load_checkpoint(self, trainer: lightning.Trainer, task: Any, contents: dict[str, Any]) -> None:
        log.info(f"Resuming at step {contents['global_step']} from {shown(self.path)}")

    def on_train_start(self, trainer: lightning.Trainer, task: Any) -> None:
        # Lightning has just put in its own SIGTERM handler, which saves nothing.
        signals.listen()
        if self.per_epoch not in (0, trainer.num_training_batches):
            raise UserError(
                f"This run had {self.per_epoch} batches an epoch, and would now have {trainer.num_training_batches}. "
                "Resume with a number of devices that divides data.batch_size, or with as many as before."
            )
        self.per_epoch = int(trainer.num_training_batches)
        self.saved_at = time.monotonic()
        if trainer.is_global_zero and not self.path.exists():
            self.path.with_name(UNSAVED).touch()
        # A finished run that is given more steps is unfinished again.
        if trainer.is_global_zero and (record := Record.read(self.path.parent)).validation_score is not None:
            record.model_copy(update={"validation_score": None}).write(self.path.parent)
            self.path.with_name(SCORES).unlink(missing_ok=True)

    def on_train_batch_start(self, trainer: lightning.Trainer, task: Any, _batch: Any, index: int) -> None:
        if index % trainer.accumulate_grad_batches:
            return
        stop = signals.requested()
        due = self.due or time.monotonic() - self.saved_at > 60 * task.settings.checkpoint_minutes
        if trainer.world_size > 1:  # The ranks must act together, though their clocks and signals differ.
            requests = torch.tensor([stop, due], device=trainer.strategy.root_device)
            stop, due = trainer.strategy.reduce(requests, reduce_op="max").tolist()
        if stop or due:
            self.save(trainer, task)
        if stop:
            raise signals.Stopped(stop)

    def on_train_batch_end(self, *_: Any) -> None:
        self.batches += 1

    def on_validation_end(self, trainer: lightning.Trainer, task: Any) -> None:
        self.due = not trainer.sanity_checking

    def on_train_end(self, trainer: lightning.Trainer, task: Any) -> None:
        # The time limit may end a run between the batches of one step.
        self.batches -= self.batches % self.per_epoch % trainer.accumulate_grad_batches
        self.save(trainer, task)

    def save(self, trainer: lightning.Trainer, task: Task) -> None:
        """Write last.ckpt, unless the run is diverging and would overwrite its last good state."""
        if not self.best.high_steps and all(whole(weight.detach()).isfinite().all() for weight in task.parameters()):
            trainer.save_checkpoint(self.path)
            if trainer.is_global_zero:
                self.path.with_name(UNSAVED).unlink(missing_ok=True)
            self.due, self.saved_at = False, time.monotonic()
