"""What every LightningModule here shares: the training step, the stages of a run, and the optimiser."""

from itertools import pairwise
from typing import Any, ClassVar

import lightning
import torch
from torch import Tensor, nn

from hybridcast.core.settings import Settings
from hybridcast.tasks.ensemble import Ensemble
from hybridcast.tasks.muon import Muon

# A network's parts that are the same for any data. Muon trains their matrices, and fine-tuning always keeps them.
BODY = ("encoder.", "decoder.")
MONITOR = "val/loss"
CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


class Task(lightning.LightningModule):
    """A checkpoint stores its `settings` and the `description` of its data, a dataclass, from which it is rebuilt."""

    # Whether a CPU runs this task's networks faster compiled and in bfloat16. Small networks lose by both.
    heavy: ClassVar[bool] = False
    # Whether it feeds its forecasts back, and so can go beyond the horizon of its training.
    rolls_out = False
    # A resumed run keeps the optimiser groups that it began with, in which kernels may be among the biases.
    decays_kernels = True
    network: nn.Module

    def __init__(self, info: Any, settings: Settings) -> None:
        super().__init__()
        self.info, self.settings = info, settings
        # How much of the run's present stage is done, from 0 to 1.
        self.progress = 0.0
        self.ensemble: Ensemble | None = None

    @property
    def curriculum(self) -> list[tuple[float, int]]:
        """The parts of a run: the share at which each ends, and how often its steps run the network."""
        return [(1.0, 1)]

    def passes(self, share: float = 1.0) -> float:
        """Through the network in the first `share` of the run, for each of the run's steps."""
        ends = [0.0, *(min(end, share) for end, _ in self.curriculum)]
        return sum(
            (end - start) * count for (start, end), (_, count) in zip(pairwise(ends), self.curriculum, strict=True)
        )

    @property
    def noisy(self) -> bool:
        """Whether training has come to the stage with noise, whose losses are not comparable with those before."""
        return self.ensemble is not None and bool(self.ensemble.started)

    def stage(self, done: float, done_after: float) -> tuple[float, float]:
        """Enter the step that takes the run between these shares, and return those of its stage."""
        shares = self.ensemble.stage(self.network, done, done_after) if self.ensemble else (done, done_after)
        self.progress = shares[0]
        return shares

    def loss(self, batch: Any) -> Tensor:
        raise NotImplementedError

    def count(self, batch: Any) -> int:
        """The samples in a batch."""
        raise NotImplementedError

    def training_step(self, batch: Any, index: int) -> Tensor:
        loss = self.loss(batch)
        if self.ensemble and not self.noisy:  # DDP waits for every weight's gradient.
            loss = loss + 0 * self.ensemble.noise.weight.sum()
        return loss

    def validation_step(self, batch: Any, index: int) -> None:
        self.log(MONITOR, self.loss(batch), batch_size=self.count(batch))

    def parameter_groups(self) -> list[dict[str, Any]]:
        return self.weight_groups(self.network)

    def weight_groups(self, network: nn.Module) -> list[dict[str, Any]]:
        """Group the weights. Matrices and convolution kernels decay; biases, norms and position tables don't."""
        options = self.settings.optimizer
        named = {name: weight for name, weight in network.named_parameters() if weight.requires_grad}
        matrices = {name for name, weight in named.items() if weight.ndim == 2 and not name.startswith("position.")}
        body = {name for name in matrices if name.startswith(BODY)}
        decaying = set(matrices)
        if self.decays_kernels:
            layers = {name for name, layer in network.named_modules() if isinstance(layer, CONVOLUTIONS)}
            decaying |= {f"{name}.weight" for name in layers} & named.keys()
        groups: list[tuple[set[str], dict[str, Any]]] = [
            (body, {"orthogonal": options.kind == "muon"}),
            (decaying - body, {}),
            (named.keys() - decaying, {"weight_decay": 0.0}),
        ]
        return [{"params": [named[name] for name in sorted(names)], **extra} for names, extra in groups if names]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        options = self.settings.optimizer
        dtype = torch.bfloat16 if self.trainer.precision.startswith("bf16") else torch.float32
        noise = [{"params": [self.ensemble.noise.weight], "weight_decay": 0.0}] if self.ensemble else []
        groups = [{"lr": options.lr, **group} for group in (*self.parameter_groups(), *noise)]
        groups = [{"peak_lr": group["lr"], **group} for group in groups]
        return Muon(groups, dtype, weight_decay=options.weight_decay, betas=(0.9, 0.95), foreach=True)
