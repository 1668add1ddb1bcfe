"""The ensemble of `model.members`: one network with noise, after a first stage of training without it."""

import copy
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.errors import UserError
from hybridcast.core.settings import EnsembleSettings
from hybridcast.layers.noise import SIZE, Noise

T = TypeVar("T")


class Ensemble(nn.Module):
    """A network's noise, and its `deterministic` copy from the end of the first stage, which `gaussian` runs."""

    started: Tensor  # Whether training has come to the stage with noise.

    def __init__(self, network: nn.Module, members: int, settings: EnsembleSettings, seed: int) -> None:
        super().__init__()
        self.members, self.seed, self.settings = members, seed, settings
        self.noise = Noise(network)
        if not self.noise.places:
            raise UserError(
                f"model.members={self.members} needs a network that noise can enter, and this has none. Give your own "
                "network a hybridcast.layers.noise.Modulation, or a hybrid model a neural parameter."
            )
        self.deterministic = copy.deepcopy(network).requires_grad_(False) if self.settings.start else None
        self.register_buffer("started", torch.tensor(not self.settings.start))

    def enter_stage(self, network: nn.Module, done: float, done_after: float) -> tuple[float, float]:
        """Convert the run's progress before and after a step to that within its stage, which has its own schedule."""
        start = self.settings.start
        if done < start and not (done > 0 and done_after >= 1):  # However short the run, its last step has noise.
            return done / start, min(done_after / start, 1.0)
        if self.deterministic is not None and not self.started:
            self.deterministic.load_state_dict(network.state_dict())
            self.started.fill_(True)
        return max(done - start, 0) / (1 - start), (done_after - start) / (1 - start)

    def random_noise(self, steps: int, samples: int, generator: torch.Generator | None) -> Tensor:
        """Draw the (member, step, batch, SIZE) noise of the few members that the loss is taken over."""
        return torch.randn(self.settings.samples, steps, samples, SIZE, generator=generator)

    def seeded_noise(self, steps: int, keys: np.ndarray) -> Tensor:
        """Draw all members' noise. A sample's noise depends on its row of `keys`, and not on its batch or horizon."""
        shape = steps, self.members, SIZE
        noise = [np.random.default_rng([self.seed, *key]).standard_normal(shape, np.float32) for key in keys]
        return torch.from_numpy(np.stack(noise)).permute(2, 1, 0, 3)

    def run_members(self, run: Callable[[], T], noise: Tensor) -> list[T]:
        """Call `run` once for each member of the (member, step, batch, SIZE) noise.

        All members get the same dropout, or the loss would credit them with a spread that forecasts don't have.
        """
        device, results = self.started.device, []
        accelerators = [] if device.type == "cpu" else [device]
        for member, vectors in enumerate(noise.to(device), start=1):
            same_dropout = torch.random.fork_rng(accelerators, enabled=member < len(noise), device_type=device.type)
            with same_dropout, self.noise.playing(vectors):
                results.append(run())
        return results
