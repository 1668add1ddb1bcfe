"""Solving a network's linear shortcut before training, so that it starts from a regression."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.data.batches import Batch, Batches

# The regression is fitted to at most CELLS cells. With many variables it uses fewer, so that it takes about PRODUCTS
# multiplications.
CELLS, PRODUCTS = 400_000, 2e11
MIN_CELLS_PER_INPUT, MIN_MAPS = 20, 8
PENALTY = 1e-3  # The ridge penalty is small beside a feature's variance, and matters only for collinear features.


@torch.no_grad()
def solve_shortcut(
    network: nn.Module,
    weight: Tensor,
    map_cells: int,
    train: Batches,
    errors_of: Callable[[Batch], tuple[Tensor, Tensor]],
) -> None:
    """Set the `weight` of an untrained network's shortcut to the least-squares map from a cell's inputs to its targets.

    The inputs are the network's first argument, whose maps have `map_cells` cells. `errors_of` runs the network once,
    and returns the (batch, output, y, x) truth minus forecast, and each cell's area.
    """
    is_unsolved = ~weight.any(dim=1)  # In fine-tuning, only the outputs of new variables are unsolved.
    if not is_unsolved.any():
        return
    inputs: list[Tensor] = []
    squares, products = torch.zeros(*weight.shape, weight.shape[1]).double(), torch.zeros_like(weight).double()
    totals = torch.zeros(len(weight), 1)
    cells = int(np.clip(PRODUCTS / squares.numel(), MIN_CELLS_PER_INPUT * weight.shape[1], CELLS))
    count = min(len(train), max(MIN_MAPS, cells // map_cells))
    random = np.random.default_rng(0)
    samples = random.permutation(len(train))[:count]
    with network.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]), prepend=True):
        for chosen in np.array_split(samples, min(count, 2 * MIN_MAPS)):
            errors, area = errors_of(train[chosen])
            taken = np.sort(random.permutation(area.numel())[: cells * len(chosen) // count])
            features, errors = (maps.movedim(1, -1).flatten(0, 2)[taken].double() for maps in (inputs.pop(), errors))
            for output, error in enumerate(errors.unbind(1)):
                shares = area.flatten()[taken] * error.isfinite()
                weighted = features.T * shares
                squares[output] += weighted @ features
                products[output] += weighted @ error.nan_to_num(0.0)
                totals[output] += shares.sum()
    penalties = PENALTY * totals.clamp_min(1.0)[..., None] * torch.eye(weight.shape[1])
    weight[is_unsolved] = torch.linalg.solve(squares + penalties, products)[is_unsolved].to(weight.dtype)


@contextmanager
def on_first_sample(network: nn.Module) -> Iterator[None]:
    """Run the network on each batch's first sample alone, and repeat its output for the others.

    That is enough for `solve_shortcut`, because an output whose shortcut is unsolved is zero for every sample.
    """
    sizes: list[int] = []

    def keep_first(_: nn.Module, arguments: tuple[Tensor]) -> Tensor:
        sizes.append(len(arguments[0]))
        return arguments[0][:1]

    def repeat(_: nn.Module, _arguments: tuple[Tensor], output: Tensor) -> Tensor:
        return output.expand(sizes.pop(), *output.shape[1:])

    with network.register_forward_pre_hook(keep_first), network.register_forward_hook(repeat):
        yield
