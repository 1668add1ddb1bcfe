"""Reading and setting the limits and the private counters of Lightning's training loop.

A checkpoint may be saved in any hook, when only some of the counters have been advanced, and Lightning resumes
correctly from only some of those states. Every checkpoint is therefore given the counters of the start of the next
batch.
"""

import math
import sys
from typing import Any

import lightning
from lightning.pytorch.callbacks import Timer

from hybridcast.core.errors import UserError

EPOCHS, BATCHES = "epoch_progress", "epoch_loop.batch_progress"


def settle_counters(trainer: lightning.Trainer, checkpoint: dict[str, Any]) -> None:
    """Set the checkpoint's counters to the first batch that has not gone into an optimiser step."""
    if "loops" not in checkpoint or not 0 < trainer.num_training_batches < math.inf:
        return
    loop = checkpoint["loops"]["fit_loop"]
    per_epoch = int(trainer.num_training_batches)
    epoch, batch = divmod(loop[BATCHES]["total"]["processed"], per_epoch)
    batch -= batch % trainer.accumulate_grad_batches
    epochs = {"ready": epoch + 1, "started": epoch + 1, "processed": epoch, "completed": epoch}
    loop[EPOCHS] = {"total": epochs, "current": epochs}
    loop[BATCHES] = {
        "total": dict.fromkeys(epochs, epoch * per_epoch + batch),
        "current": dict.fromkeys(epochs, batch),
        "is_last_batch": False,
    }
    loop["epoch_loop.state_dict"]["_batches_that_stepped"] = trainer.global_step  # Loggers count by this.


def next_batch(checkpoint: dict[str, Any]) -> tuple[int, int]:
    """Return the epoch, and the batch within it, at which training goes on from the checkpoint."""
    loop = checkpoint["loops"]["fit_loop"]
    return loop[EPOCHS]["current"]["processed"], loop[BATCHES]["current"]["processed"]


def align_logging(trainer: lightning.Trainer) -> None:
    """Set the step by which Lightning logs. It counts one too many when it resumes just after a validation."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step


def validate_after_batch(trainer: lightning.Trainer, due: bool) -> None:
    """Have the trainer validate after the present batch, or not."""
    trainer.val_check_batch = 1 if due else sys.maxsize


def timers(trainer: lightning.Trainer) -> list[Timer]:
    """Return the trainer's callbacks that limit its time."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return [each for each in callbacks if isinstance(each, Timer) and each.time_remaining() is not None]


def share_done(trainer: lightning.Trainer, steps_ahead: int = 0) -> float:
    """Return the share of the run's steps or of its time that is spent, whichever is larger."""
    total = trainer.estimated_stepping_batches
    share = (trainer.global_step + steps_ahead) / total if 0 < total < math.inf else 0.0
    for timer in timers(trainer):
        elapsed, left = timer.time_elapsed(), timer.time_remaining() or 0.0
        share = max(share, elapsed / max(elapsed + left, 1e-9))
    return min(share, 1.0)


def ensure_limit(trainer: lightning.Trainer, settings: dict[str, Any]) -> None:
    """Give a trainer without a limit the steps that the `trainer.*` settings describe, or refuse an endless run."""
    if trainer.max_steps != -1 or trainer.max_epochs not in (None, -1) or timers(trainer):
        return
    limits = settings.get("max_steps"), settings.get("max_epochs")
    steps, epochs = (limit if isinstance(limit, int) and limit >= 0 else -1 for limit in limits)
    if trainer.max_epochs == -1 or steps == epochs == -1:
        raise UserError(
            "Training needs an end, over which the learning rate is scheduled. Give the Trainer max_steps, max_epochs "
            "or max_time."
        )
    trainer.fit_loop.epoch_loop.max_steps, trainer.fit_loop.max_epochs = steps, epochs
    if trainer.accumulate_grad_batches == 1:
        trainer.accumulate_grad_batches = settings.get("accumulate_grad_batches") or 1
