"""Building Lightning's Trainer from the `trainer.*` keys, and fitting with it."""

import inspect
import logging
import math
import os
import sys
import warnings
from datetime import timedelta
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint, ProgressBar, Timer
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy, Strategy

from hybridcast.core.errors import UserError, did_you_mean
from hybridcast.core.registry import instantiate
from hybridcast.core.settings import LIMITS, Settings
from hybridcast.core.signals import stoppable
from hybridcast.core.terminal import shown
from hybridcast.data.base import DataModule
from hybridcast.tasks.base import MONITOR, Task
from hybridcast.training import hardware
from hybridcast.training.callbacks import (
    Curves,
    EarlyStopping,
    EarlyValidation,
    ExtraColumns,
    TrainingProgress,
    ValidationByClock,
    configured_callbacks,
)
from hybridcast.training.checkpoints import BestCheckpoint, LastCheckpoint, PlainCheckpointIO
from hybridcast.training.ranks import Ranks

log = logging.getLogger(__name__)
VALIDATIONS = 10
MIN_STEPS_PER_VALIDATION = 20
# Compiling takes some tens of seconds, which a run with fewer forward passes or less time doesn't win back.
COMPILE_FROM_PASSES, COMPILE_FROM_SECONDS = 1200, 180
DEFAULTS: dict[str, Any] = {"accelerator": "auto", "max_steps": -1, "max_epochs": -1, "enable_model_summary": False}
STRATEGIES = ("auto", "ddp", "fsdp", "ddp_find_unused_parameters_false", "ddp_find_unused_parameters_true")
LATE_CHECKS = ("val_check_interval", "Early stopping conditioned on")
RESERVED_KEYS = ("logger", "plugins", "default_root_dir", "enable_checkpointing", "use_distributed_sampler")


def check_keys(settings: Settings) -> None:
    """Refuse, before any data is read, `trainer.*` keys that are unknown or can't work."""
    arguments = settings.trainer
    accepted = inspect.signature(lightning.Trainer).parameters.keys() - set(RESERVED_KEYS)
    if "logger" in arguments:
        raise UserError("There is no key trainer.logger. Give logger=tensorboard or +logger._target_=module.name.")
    if unknown := [key for key in arguments if key not in accepted]:
        raise UserError(f"There is no key trainer.{unknown[0]}. {did_you_mean(unknown[0], sorted(accepted))}")
    limits = [arguments.get(key) for key in LIMITS]
    follows_data = (settings.model.summaries or settings.data.is_table) and all(limit is None for limit in limits)
    if all(limit in (None, -1) for limit in limits) and not follows_data:
        raise UserError("Training needs an end. Set trainer.max_steps, trainer.max_epochs or trainer.max_time.")
    for key in ("max_steps", "max_epochs"):
        if (limit := arguments.get(key)) is not None and (not isinstance(limit, int) or limit < -1):
            raise UserError(f"trainer.{key}={limit}: it should be a whole number.")
    if type(per_step := arguments.get("accumulate_grad_batches", 1)) is not int or per_step < 1:
        raise UserError(f"trainer.accumulate_grad_batches={per_step}: it should be a whole number, 1 or more.")
    validates = arguments.get("limit_val_batches") != 0
    for key in ("val_check_interval", "check_val_every_n_epoch"):
        if validates and isinstance(every := arguments.get(key), int) and every == 0:
            raise UserError(f"trainer.{key}=0: it should be more than 0, or null.")
    if not isinstance(strategy := arguments.get("strategy") or "auto", dict) and strategy not in STRATEGIES:
        raise UserError(f"trainer.strategy={strategy} is not supported. {did_you_mean(str(strategy), STRATEGIES)}")
    if arguments.get("precision") == "16-true" and arguments.get("max_steps") != 0:
        raise UserError(
            "trainer.precision=16-true can't train, because the optimiser's squared gradients round to 0 in float16. "
            "Use 16-mixed or bf16-true."
        )
    if strategy == "fsdp" and arguments.get("precision") == hardware.BFloat16Weights.precision:
        raise UserError("trainer=fsdp keeps all weights in float32, so it can't take bf16-true. Use bf16-mixed.")
    if validates and arguments.get("barebones"):
        raise UserError("trainer.barebones=true hides the validation loss, which chooses the weights. Leave it out.")


def planned_steps(arguments: dict[str, Any], datamodule: DataModule) -> float:
    """Estimate how many optimiser steps the limits allow, which is infinite if only the time is limited."""
    per_epoch = math.ceil(len(datamodule.sampler()) / arguments.get("accumulate_grad_batches", 1))
    limits = [arguments["max_steps"], arguments["max_epochs"] * per_epoch]
    return min((limit for limit in limits if limit >= 0), default=math.inf)


def allowed_seconds(arguments: dict[str, Any]) -> float:
    """Return `trainer.max_time` in seconds, which is infinite if it is not set."""
    limit = arguments.get("max_time")
    try:
        seconds = limit if isinstance(limit, int | float) else Timer(limit).time_remaining()
    except (MisconfigurationException, ValueError, TypeError, AttributeError) as error:
        raise UserError(f"Lightning refuses the trainer.* settings: {error}") from error
    return math.inf if seconds is None else seconds


def build_trainer(task: Task, datamodule: DataModule, folder: Path, ranks: Ranks) -> lightning.Trainer:
    """Build the Trainer, with the callbacks that write a run's checkpoints and curves into `folder`."""
    settings = task.settings
    arguments = DEFAULTS | {key: value for key, value in settings.trainer.items() if value is not None}
    arguments.setdefault("precision", hardware.choose_precision(arguments["accelerator"], task.compute_bound))
    plugins: list[Any] = [PlainCheckpointIO(), environment(ranks)]
    if arguments["precision"] == "16-true":  # Only a run of 0 steps comes this far, and it is scored in float32.
        arguments["precision"] = "32-true"
    if arguments["precision"] == hardware.BFloat16Weights.precision:
        del arguments["precision"]
        plugins.append(hardware.BFloat16Weights())
    best = BestCheckpoint(folder)
    configured = configured_callbacks(arguments.pop("callbacks", None), folder)
    curves = Curves(folder, arguments.get("log_every_n_steps", 10), is_monitored=bool(configured or settings.task.kind))
    callbacks: list[lightning.Callback] = [best, curves, LastCheckpoint(folder, best)]
    has_own_bar = any(isinstance(callback, ProgressBar) for callback in configured)
    if arguments.pop("enable_progress_bar", True) and not has_own_bar:
        callbacks.append(TrainingProgress())
    if patience := settings.early_stopping.patience:
        callbacks.append(
            EarlyStopping(MONITOR, settings.early_stopping.min_delta, patience, check_on_train_epoch_end=False)
        )
    quieten_lightning()
    try:
        if (seconds := allowed_seconds(arguments)) < math.inf:
            arguments["max_time"] = timedelta(seconds=seconds)
        steps = planned_steps(arguments, datamodule)
        interval = validation_interval(arguments, steps)
        if steps == math.inf and interval and "val_check_interval" not in arguments:
            callbacks.append(ValidationByClock(VALIDATIONS))
        starts_as_regression = settings.model.summaries or settings.model.has_levels
        if starts_as_regression and interval and "val_check_interval" not in arguments:
            callbacks.append(EarlyValidation())
        is_long = steps * task.forward_passes_per_step() >= COMPILE_FROM_PASSES and seconds > COMPILE_FROM_SECONDS
        callbacks.append(hardware.Execution(task.compute_bound and is_long, datamodule.batch_size))
        trainer = lightning.Trainer(
            **interval | arguments | device_arguments(arguments, ranks),
            callbacks=[*callbacks, *configured],
            logger=False,
            plugins=plugins,
            default_root_dir=folder,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in configured),
            enable_progress_bar=has_own_bar,
            use_distributed_sampler=False,
        )
    except (MisconfigurationException, ValueError, TypeError, ImportError) as error:
        raise UserError(f"Lightning refuses the trainer.* settings: {error}") from error
    if arguments.get("profiler"):  # Without a file, the profile would go to Lightning's log, which is quietened.
        trainer.profiler.dirpath, trainer.profiler.filename = folder, "profile"  # type: ignore[attr-defined]
    trainer.loggers = [ExtraColumns(curves, trainer)]
    trainer.log_every_n_steps = curves.every  # type: ignore[attr-defined]
    return trainer


def fit(trainer: lightning.Trainer, task: Task, datamodule: DataModule, last: Path | None) -> None:
    """Train, going on from the checkpoint `last` if there is one."""
    try:
        with stoppable(deferring=True):
            trainer.fit(task, datamodule=datamodule, ckpt_path=last)
    except (MisconfigurationException, ValueError, RuntimeError) as error:
        # Lightning checks some of its arguments only once it knows the length of an epoch, or what is logged.
        if not isinstance(error, MisconfigurationException) and not any(text in str(error) for text in LATE_CHECKS):
            raise
        raise UserError(f"Lightning refuses the trainer.* settings: {str(error).strip()}") from error
    if task.settings.trainer.get("profiler"):
        for profile in sorted(Path(trainer.default_root_dir).glob("fit-profile*.txt")):
            log.info(f"The profile is in {shown(profile)}")


def leave_ranks() -> None:
    """Destroy the process group after the ranks' last `fit`. The leading rank goes on alone."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


def device_arguments(arguments: dict[str, Any], ranks: Ranks) -> dict[str, Any]:
    """Return the Trainer's arguments on devices. The processes have been started by now, so Lightning starts none."""
    devices = arguments["devices"] if isinstance(arguments.get("devices"), list) else ranks.per_node
    named = configured_strategy(arguments["strategy"], ranks) if isinstance(arguments.get("strategy"), dict) else None
    if ranks.total == 1:
        return {"devices": devices, "num_nodes": 1, "strategy": named or "auto"}
    if isinstance(arguments.get("val_check_interval"), str | dict):
        raise UserError("Ranks can't agree on a trainer.val_check_interval by the clock. Give a number of batches.")
    accelerator = arguments["accelerator"]
    if accelerator == "auto" and not hardware.uses_cuda(accelerator):
        accelerator = "cpu"  # Not Apple's GPU, which has no DDP.
    if "OMP_NUM_THREADS" not in os.environ and ranks.started_by != "slurm":
        torch.set_num_threads(max(1, torch.get_num_threads() // ranks.per_node))
    if hardware.uses_cuda(accelerator) and ranks.started_by == "slurm" and torch.cuda.device_count() < ranks.per_node:
        raise UserError(
            f"Each of a node's {ranks.per_node} tasks must see all their GPUs, and this one sees "
            f"{torch.cuda.device_count()}. Ask SLURM for --gpus-per-node={ranks.per_node}, with no --gpus-per-task or "
            "--gpu-bind."
        )
    strategy = named or built_in_strategy(arguments.get("strategy"))
    return {"accelerator": accelerator, "devices": devices, "num_nodes": ranks.nodes, "strategy": strategy}


def built_in_strategy(name: str | None) -> Strategy:
    """Build the strategy for several ranks that `trainer.strategy` names."""
    if name == "fsdp":
        from hybridcast.training.sharding import FullySharded  # It takes a second to import.

        return FullySharded(process_group_backend=backend())
    return DDPStrategy(
        process_group_backend=backend(),
        broadcast_buffers=False,  # Buffers hold statistics, which every rank has already.
        find_unused_parameters=name == "ddp_find_unused_parameters_true",
    )


def configured_strategy(section: dict[str, Any], ranks: Ranks) -> Strategy:
    """Build `trainer.strategy`, which must keep the whole model on each rank and start no processes."""
    strategy = instantiate("trainer.strategy", section, process_group_backend=backend())
    if ranks.total == 1 and isinstance(strategy, SingleDeviceStrategy):
        return strategy
    if not isinstance(strategy, DDPStrategy) or isinstance(strategy, DeepSpeedStrategy) or section.get("start_method"):
        raise UserError(
            f"trainer.strategy names a {type(strategy).__name__}, which is not supported here. Give a DDPStrategy "
            "without a start_method or, for one device, a SingleDeviceStrategy. To shard the model, use trainer=fsdp."
        )
    return strategy


def backend() -> str | None:
    """Return the backend of torch.distributed, or None for Lightning's choice. Windows has no NCCL."""
    return None if torch.distributed.is_nccl_available() else "gloo"


def environment(ranks: Ranks) -> LightningEnvironment | SLURMEnvironment:
    """Choose the cluster plugin. Lightning's choice would take a lone process for a SLURM task, and requeue it."""
    if ranks.started_by != "slurm" or ranks.total == 1:
        return LightningEnvironment()
    os.environ |= {"SLURM_NTASKS_PER_NODE": str(ranks.per_node), "SLURM_NNODES": str(ranks.nodes)}
    return SLURMEnvironment(auto_requeue=False)


def validation_interval(arguments: dict[str, Any], steps: float) -> dict[str, Any]:
    """Ask for about ten validations a run, however long its epochs are, unless the user has said when."""
    if "check_val_every_n_epoch" in arguments or isinstance(arguments.get("val_check_interval"), float):
        return {}
    if steps == math.inf:
        return {"check_val_every_n_epoch": None, "val_check_interval": sys.maxsize}
    between = max(MIN_STEPS_PER_VALIDATION, math.ceil(steps / VALIDATIONS))
    batches = between * arguments.get("accumulate_grad_batches", 1)
    return {"check_val_every_n_epoch": None, "val_check_interval": batches}


def quieten_lightning() -> None:
    """Hide Lightning's notes on hardware, workers and logging, which describe choices that are made here on purpose."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "does not have many workers",
        "`srun` command is available",
        "sync_dist=True",
        "`broadcast_buffers` is deprecated",
        "dataloader is not resumable",
        "LeafSpec",
        "exists and is not empty",
        "smaller than the logging interval",
    ):
        warnings.filterwarnings("ignore", f".*{message}")
