"""Muon, the built-in learning-rate schedule, and building the optimiser and the scheduler that the settings name."""

from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from hybridcast.core.errors import UserError
from hybridcast.core.registry import instantiate
from hybridcast.core.sections import is_own_code
from hybridcast.core.settings import OptimizerSettings, ReplacementSettings
from hybridcast.tasks.shards import is_sharded, placed_like, whole

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
MOMENTUM = 0.95
# Gives an orthogonal update the RMS of a typical AdamW update, so one learning rate serves both (Liu et al. 2025).
UPDATE_RMS = 0.2


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each (rows, columns) matrix near 1, by five Newton-Schulz steps."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(-2, -1), keepdim=True).clamp_min(1e-12)
    if x.shape[-1] >= 2 * x.shape[-2] and multiplies_in_float32(x):
        # Each step multiplies the Gram matrix's rounding errors by 12, so it is worked out anew after two.
        x = steps_on_gram(steps_on_gram(x, 2), 3)
    else:
        a, b, c = NEWTON_SCHULZ_COEFFICIENTS
        for _ in range(5):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def multiplies_in_float32(x: Tensor) -> bool:
    """Tell whether this is a CPU's tensor whose matmuls keep all the bits of a float32."""
    backends: Any = torch.backends
    return x.device.type == "cpu" and x.dtype == torch.float32 and backends.mkldnn.matmul.fp32_precision != "bf16"


def steps_on_gram(x: Tensor, count: int) -> Tensor:
    """Take Newton-Schulz steps on the small Gram matrix of a wide matrix, and apply them to that matrix all at once."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    gram, factors = x @ x.mT, list[Tensor]()
    for _ in range(count):
        if factors:
            gram = factors[-1] @ gram @ factors[-1]
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=-2, dim2=-1).add_(a)
    return reduce(torch.matmul, factors) @ x


class Muon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) in the groups marked `orthogonal`, with matmuls in `dtype`, and AdamW in the others.

    A convolution's kernel counts as a matrix with a row for each index of its first dimension.
    torch.optim.Muon takes matrices only, one at a time and always in bfloat16, which most CPUs emulate very slowly.
    """

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype = torch.float32, **adamw: Any) -> None:
        super().__init__(groups, **adamw)
        self.dtype = dtype
        # On a CPU, `foreach` is a loop of ten small operations for each weight. Given to the whole optimiser and not
        # to its groups, `fused` would make Lightning refuse to clip the gradients in mixed precision.
        for group in self.param_groups:
            weights = group["params"]
            if all(each.device.type == "cpu" and each.is_floating_point() and not is_sharded(each) for each in weights):
                group.update(foreach=False, fused=True)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load the state, but keep the kernels that suit the present device, which may differ from the stored run's."""
        groups = [dict(group) for group in state_dict["param_groups"]]
        for stored, own in zip(groups, self.param_groups, strict=False):
            stored.update(foreach=own["foreach"], fused=own["fused"])
        super().load_state_dict(state_dict | {"param_groups": groups})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        groups = self.param_groups
        for group in groups:
            if group.get("orthogonal"):
                self.orthogonal_step(group)
        self.param_groups = [group for group in groups if not group.get("orthogonal")]
        try:
            super().step()
        finally:
            self.param_groups = groups
        return loss

    @torch.no_grad()
    def orthogonal_step(self, group: dict[str, Any]) -> None:
        stacks = defaultdict(list)
        for position, weight in enumerate(group["params"]):
            if weight.grad is not None:  # Sharded matrices are gathered one at a time, since all might not fit.
                stacks[position if is_sharded(weight) else weight.shape].append(weight)
        for weights in stacks.values():
            directions = []
            for weight in weights:
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                directions.append(whole(weight.grad.lerp(state["momentum"], MOMENTUM)))
            updates = orthogonalise(torch.stack(directions).flatten(2).to(self.dtype))
            rate = group["lr"] * UPDATE_RMS * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(placed_like(update.reshape(weight.shape), weight), alpha=-rate)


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


def lr_factor(done: float, done_after: float, settings: OptimizerSettings) -> float:
    """Return the share of the peak learning rate for the step that takes the run from `done` to `done_after`.

    It rises linearly, stays on a plateau, and falls linearly to 0.
    """
    rising = done_after / settings.warmup if settings.warmup else 1.0
    falling = (1 - done) / settings.decay if settings.decay else 1.0
    return max(0.0, min(1.0, rising, falling))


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
