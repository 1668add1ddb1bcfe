"""Building the optimiser and the learning-rate scheduler that the settings name."""

from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from hybridcast.core.errors import UserError
from hybridcast.core.registry import instantiate
from hybridcast.core.sections import is_own_code
from hybridcast.core.settings import OptimizerSettings, ReplacementSettings
from hybridcast.tasks.muon import Muon


def build_optimizer(
    settings: OptimizerSettings, groups: list[dict[str, Any]], dtype: torch.dtype = torch.float32
) -> Optimizer:
    """Build the optimiser for groups of weights, which may have their own `lr`. Muon multiplies in `dtype`."""
    defaults = {"lr": settings.lr, "weight_decay": settings.weight_decay}
    groups = [defaults | {"peak_lr": group.get("lr", settings.lr)} | group for group in groups]
    if not is_own_code(settings.kind):
        return Muon(groups, dtype, weight_decay=settings.weight_decay, betas=(0.9, 0.95), foreach=True)
    optimizer = instantiate("optimizer", settings.call, None, groups, **defaults)
    if not isinstance(optimizer, Optimizer):
        raise UserError(f"optimizer.kind={settings.kind} gives no torch.optim.Optimizer. Name one from torch.optim.")
    return optimizer


def build_scheduler(settings: ReplacementSettings, optimizer: Optimizer) -> LRScheduler:
    """Build the torch scheduler that takes the place of the built-in schedule."""
    scheduler = instantiate("scheduler", settings.call, None, optimizer)
    if not isinstance(scheduler, LRScheduler):
        raise UserError(f"scheduler.kind={settings.kind} gives no LRScheduler. Name one from torch.optim.lr_scheduler.")
    return scheduler


def check_optimizer(optimizer: OptimizerSettings, scheduler: ReplacementSettings) -> None:
    """Refuse wrong arguments before any data is read, by building the user's code around one made-up weight."""
    if is_own_code(optimizer.kind) or scheduler.kind:
        trial = build_optimizer(optimizer, [{"params": [torch.zeros(2, 2, requires_grad=True)]}])
        if scheduler.kind:
            build_scheduler(scheduler, trial)
