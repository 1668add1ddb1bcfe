"""A running average of the weights. Validation and checkpoints use the average instead of the latest weights."""

from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import StochasticWeightAveraging, WeightAveraging
from torch import Tensor, nn

from hybridcast.tasks.shards import placed_like

# A checkpoint's `state_dict` holds the average, and this entry holds the weights from which training goes on.
TRAINED = "trained_weights"


def has_averaging_callback(trainer: lightning.Trainer) -> bool:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return any(isinstance(each, StochasticWeightAveraging | WeightAveraging) for each in callbacks)


class WeightAverage:
    """An exponential mean of a module's weights, whose memory is a fixed `share` of the steps so far."""

    def __init__(self, share: float) -> None:
        self.share = share
        self.reset()

    def reset(self) -> None:
        self.steps = 0
        self.means: dict[str, Tensor] = {}
        self.trained: dict[str, Tensor] = {}  # The module's own weights, while the means are in their place.

    @torch.no_grad()
    def update(self, module: nn.Module, steps: int) -> None:
        """Add the module's weights after step number `steps` to the average, unless that step is already in it."""
        if not self.share or steps <= self.steps:
            return
        self.steps = steps
        named = module.named_parameters(remove_duplicate=False)
        weights = {name: weight.float() for name, weight in named if weight.requires_grad}
        for name, weight in weights.items():
            self.means[name] = placed_like(self.means[name], weight) if name in self.means else weight.clone()
        means = [self.means[name] for name in weights]
        torch._foreach_lerp_(means, list(weights.values()), 1 / max(1.0, self.share * steps))

    def apply(self, module: nn.Module) -> None:
        """Put the means in the place of the module's weights, until `restore`."""
        if not self.trained:
            self.trained = {name: module.get_parameter(name).detach().clone() for name in self.means}
            _assign(module, self.means)

    def restore(self, module: nn.Module) -> None:
        """Give the module its own weights back."""
        _assign(module, self.trained)
        self.trained = {}

    def save(self, checkpoint: dict[str, Any]) -> None:
        """Store the means as the checkpoint's weights. A resumable checkpoint also keeps the trained weights."""
        weights = checkpoint["state_dict"]
        if self.means and "optimizer_states" in checkpoint:
            checkpoint[TRAINED] = self.trained or {name: weights[name] for name in self.means}
        weights.update(self.means)

    def load(self, checkpoint: dict[str, Any]) -> None:
        """Restore the average's state from a checkpoint whose weights the module is about to load."""
        self.steps, self.trained = checkpoint.get("global_step", 0), checkpoint.get(TRAINED, {})
        self.means = {name: checkpoint["state_dict"][name].float().clone() for name in self.trained}


@torch.no_grad()
def _assign(module: nn.Module, weights: dict[str, Tensor]) -> None:
    for name, values in weights.items():
        weight = module.get_parameter(name)
        weight.copy_(placed_like(values, weight))
