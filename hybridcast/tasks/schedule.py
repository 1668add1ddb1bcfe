"""The learning rate as a function of how much of the run is done, by whichever limit is nearest."""

import math

import lightning
from lightning.pytorch.callbacks import Timer

from hybridcast.core.errors import UserError
from hybridcast.core.settings import OptimizerSettings


def lr_factor(done: float, done_after: float, options: OptimizerSettings) -> float:
    """Return the share of the peak learning rate for the step that takes the run from `done` to `done_after`.

    It rises linearly, stays on a plateau, and falls linearly to 0.
    """
    rising = done_after / options.warmup if options.warmup else 1.0
    falling = (1 - done) / options.decay if options.decay else 1.0
    return max(0.0, min(1.0, rising, falling))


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


def check_end(trainer: lightning.Trainer) -> None:
    """Refuse a trainer without a limit, because the schedule is laid over the whole run."""
    if trainer.max_steps == -1 and trainer.max_epochs in (None, -1) and not timers(trainer):
        raise UserError(
            "Training needs an end, over which the learning rate is scheduled. Give the Trainer max_steps, max_epochs "
            "or max_time."
        )
