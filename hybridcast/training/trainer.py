"""Lightning's Trainer, set up from the `trainer.*` keys."""

import inspect
import logging
import math
import warnings
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import EarlyStopping, Timer
from lightning.pytorch.loggers import CSVLogger

from hybridcast.data.datamodule import DataModule
from hybridcast.errors import UserError, did_you_mean
from hybridcast.tasks.task import MONITOR, Task
from hybridcast.training.checkpoints import AtomicCheckpointIO, Checkpoints
from hybridcast.training.hardware import COMPILE_FROM_STEPS, choose_precision, compile_blocks
from hybridcast.training.progress import TimeLeft
from hybridcast.training.schedule import Schedule

log = logging.getLogger(__name__)
VALIDATIONS = 10
LEAST_STEPS_BETWEEN = 20
OURS = ("logger", "callbacks", "plugins", "default_root_dir", "enable_checkpointing", "use_distributed_sampler")


def check_keys(arguments: dict[str, Any]) -> None:
    accepted = inspect.signature(lightning.Trainer).parameters.keys() - set(OURS)
    for key in arguments.keys() - accepted:
        raise UserError(f"There is no key trainer.{key}. {did_you_mean(key, sorted(accepted))}")
    if all(arguments.get(key) in (None, -1) for key in ("max_steps", "max_epochs", "max_time")):
        raise UserError("Training needs an end. Set trainer.max_steps, trainer.max_epochs or trainer.max_time.")
    for key in ("max_steps", "max_epochs"):
        if (limit := arguments.get(key)) is not None and (not isinstance(limit, int) or limit < -1):
            raise UserError(f"trainer.{key}={limit}: it should be a whole number.")


def planned_steps(arguments: dict[str, Any], datamodule: DataModule) -> float:
    """About how many optimiser steps the limits allow; infinite where only the clock ends the run."""
    per_epoch = math.ceil(len(datamodule.sampler()) / arguments.get("accumulate_grad_batches", 1))
    limits = [arguments["max_steps"], arguments["max_epochs"] * per_epoch]
    return min((limit for limit in limits if limit >= 0), default=math.inf)


def build_trainer(task: Task, datamodule: DataModule, folder: Path) -> lightning.Trainer:
    settings = task.settings
    given = {key: value for key, value in settings.trainer.items() if value is not None}
    arguments: dict[str, Any] = {"max_steps": -1, "max_epochs": -1, "enable_model_summary": False} | given
    arguments.setdefault("precision", choose_precision(arguments.get("accelerator", "auto"), task.heavy))
    callbacks: list[lightning.Callback] = [Schedule(), Checkpoints(folder)]
    if arguments.pop("enable_progress_bar", True):
        callbacks.append(TimeLeft())
    if patience := settings.early_stopping.patience:
        callbacks.append(
            EarlyStopping(MONITOR, settings.early_stopping.min_delta, patience, check_on_train_epoch_end=False)
        )
    quieten_lightning()
    try:
        if isinstance(arguments.get("max_time"), int | float):
            arguments["max_time"] = timedelta(seconds=arguments["max_time"])
        seconds = Timer(arguments.get("max_time")).time_remaining() or math.inf
        steps = planned_steps(arguments, datamodule)
        trainer = lightning.Trainer(
            **validation_interval(arguments, steps, seconds) | arguments,
            callbacks=callbacks,
            logger=CSVLogger(folder, name="", version=""),
            plugins=[AtomicCheckpointIO()],
            default_root_dir=folder,
            enable_checkpointing=False,
            enable_progress_bar=False,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Lightning refuses the trainer.* settings: {error}") from error
    worthwhile = task.heavy and steps >= COMPILE_FROM_STEPS and seconds > 180
    compiled = worthwhile if settings.compile == "auto" else settings.compile
    if compiled:
        compile_blocks(task.network)
    weights = sum(weight.numel() for weight in task.parameters() if weight.requires_grad)
    log.info(
        f"Training {settings.model.kind} ({weights:,} weights) on the {trainer.strategy.root_device.type.upper()} in "
        f"{trainer.precision}{', compiled' * compiled}, in batches of {datamodule.batch_size}"
    )
    return trainer


def validation_interval(arguments: dict[str, Any], steps: float, seconds: float) -> dict[str, Any]:
    """About ten validations a run, however long its epochs are, unless the user has said when."""
    if "check_val_every_n_epoch" in arguments or isinstance(arguments.get("val_check_interval"), float):
        return {}
    if steps == math.inf:
        return {"check_val_every_n_epoch": None, "val_check_interval": timedelta(seconds=seconds / VALIDATIONS)}
    between = max(LEAST_STEPS_BETWEEN, math.ceil(steps / VALIDATIONS))
    return {
        "check_val_every_n_epoch": None,
        "val_check_interval": between * arguments.get("accumulate_grad_batches", 1),
    }


def quieten_lightning() -> None:
    """Its notes on hardware, workers and logging describe choices that are made here on purpose."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "does not have many workers",
        "smaller than the logging interval",
        "exists and is not empty",
        "LeafSpec",
    ):
        warnings.filterwarnings("ignore", f".*{message}")
