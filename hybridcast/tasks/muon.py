"""Muon (Jordan et al. 2024) for the blocks' matrices, and AdamW for the rest, as one optimiser.

torch.optim.Muon takes matrices only, one at a time and always in bfloat16, which most CPUs emulate very slowly.
"""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

QUINTIC = (3.4445, -4.7750, 2.0315)
MOMENTUM = 0.95
# Gives an orthogonal update the RMS of a typical AdamW update, so one learning rate serves both (Liu et al. 2025).
UPDATE_RMS = 0.2


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of each (rows, columns) matrix near 1, by five Newton-Schulz steps."""
    tall = matrices.shape[-2] > matrices.shape[-1]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(-2, -1), keepdim=True).clamp_min(1e-12)
    a, b, c = QUINTIC
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class Muon(torch.optim.AdamW):
    """AdamW, except in the groups marked `orthogonal`, whose matmuls run in `dtype`."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype = torch.float32, **adamw: Any) -> None:
        super().__init__(groups, **adamw)
        self.dtype = dtype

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
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                by_shape[weight.shape].append(weight)
        for shape, weights in by_shape.items():
            directions = []
            for weight in weights:
                state = self.state[weight]
                if not state:
                    state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                state["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
                directions.append(weight.grad.lerp(state["momentum"], MOMENTUM))
            updates = orthogonalise(torch.stack(directions).to(self.dtype))
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update, alpha=-group["lr"] * UPDATE_RMS * max(shape) ** 0.5)
