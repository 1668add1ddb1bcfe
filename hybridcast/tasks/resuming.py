"""Every write to the private counters of Lightning's training loop, by which a run goes on as if it had never stopped.

A checkpoint may be saved in any hook, with the counters in mid-stride, and Lightning resumes rightly only from some of
those states. So every checkpoint is given the state at the start of the next batch.
"""

import math
import sys
from typing import Any

import lightning

EPOCHS, BATCHES = "epoch_progress", "epoch_loop.batch_progress"


def settle_counters(trainer: lightning.Trainer, checkpoint: dict[str, Any]) -> None:
    """Set the checkpoint's counters to the first batch that has not gone into an optimiser step."""
    if "loops" not in checkpoint or not 0 < trainer.num_training_batches < math.inf:
        return
    loop, per_epoch = checkpoint["loops"]["fit_loop"], int(trainer.num_training_batches)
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
