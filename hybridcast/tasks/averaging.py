"""A running average of the weights, which is what gets validated and kept."""

from collections.abc import Sequence

import torch
from torch import Tensor


class WeightAverage:
    """An exponential mean of the weights, whose memory is a fixed `share` of the steps so far."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.means: list[Tensor] = []

    @torch.no_grad()
    def update(self, weights: Sequence[Tensor], steps: int) -> None:
        """Take in the weights as they are after so many steps."""
        if not self.means:
            self.means = [weight.detach().float().clone() for weight in weights]
        self.means = [mean.to(weight.device) for mean, weight in zip(self.means, weights, strict=True)]
        torch._foreach_lerp_(self.means, [weight.float() for weight in weights], 1 / max(1.0, self.share * steps))

    @torch.no_grad()
    def swap(self, weights: Sequence[Tensor]) -> None:
        """Put the means in the weights' place, or the weights back."""
        for mean, weight in zip(self.means, weights, strict=False):
            held = weight.clone()
            weight.copy_(mean)
            mean.copy_(held)
