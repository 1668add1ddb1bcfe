"""What the tasks that predict maps share: their features, their tiles and their loss."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.domain import Grid
from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features, fill_forward
from hybridcast.data.tiles import Tiling, fitted
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.window import WindowTask

# Tiles go through the network in groups of about this many cells.
GROUP_CELLS = 2**17
NO_QUANTILES = "loss.kind=quantile is for the series models. Here, model.members=N gives an ensemble."


class MapTask(WindowTask):
    """A task on maps. A subclass implements `new_network` and `scaled`."""

    input_domain = output_domain = Grid
    heavy = True
    change: Tensor
    area: Tensor
    unobserved: Tensor
    local_time: Tensor
    place: Tensor
    carried: Tensor

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        assert isinstance(info.domain, Grid)
        if self.quantiles:
            raise UserError(NO_QUANTILES)
        self.grid = grid = info.domain
        roles, window = info.roles, info.window
        if not window.known_past(roles):
            raise UserError(
                "With data.horizon=0, maps are predicted from others. Name those to predict in data.diagnostics, or "
                "give data.horizon=1 or more."
            )
        self.state = info.scaler(roles.state)
        self.inputs, self.forcings = info.scaler(roles.inputs), info.scaler(roles.forcings)
        self.tiling = Tiling.of(grid, settings.data.tile)
        changes = [each.change for each in self.targets.statistics]
        self.criterion = self.new_loss(changes)
        buffers = {
            "change": torch.tensor(changes)[:, None, None],
            "carried": torch.tensor([float(not each.direct) for each in self.targets.statistics])[:, None, None],
            "area": torch.from_numpy(grid.area / grid.area.mean()).float(),
            "unobserved": torch.from_numpy(info.climatology.mean[0]).isnan(),
            "local_time": torch.tensor(grid.east / 360 * grid.geographic).float().nan_to_num(),
            "place": self.whereabouts() if self.tiling else torch.zeros(0, *grid.shape),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        shape = fitted(settings.data.tile, grid.shape)
        self.set_network(
            self.new_network(NetworkFactory(settings.model), shape, grid.periodic and shape[1] == grid.shape[1])
        )

    def new_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        """Build the network for maps or tiles of this shape."""
        raise NotImplementedError

    def noise_steps(self, batch: Batch) -> int:
        return batch.future.shape[1]

    def whereabouts(self) -> Tensor:
        """Return (feature, y, x) maps of angles and of the mean state, which tell a tile where it lies."""
        grid = self.grid
        row, column = np.indices(grid.shape) / np.reshape(grid.shape, (2, 1, 1))
        angles = torch.from_numpy(np.pi * np.stack([row, column * (2 if grid.periodic else 1)])).float()
        mean = self.targets(torch.from_numpy(self.info.climatology.mean[None, :1]))[0, 0]
        return torch.cat([angles.sin(), angles.cos(), mean.nan_to_num(0.0)])

    def under(self, batch: Batch, maps: Tensor) -> Tensor:
        """Return the (batch, ..., y, x) part of the grid's (..., y, x) `maps` that each sample covers."""
        if self.tiling is None or not len(batch.corner):
            return maps.expand(len(batch.site), *maps.shape)
        return maps[..., *self.tiling.cells(batch.corner.cpu().numpy())].movedim(-3, 0)

    def blended(self, *features: Tensor) -> Tensor:
        """Run the network. On a whole map, overlapping tiles are blended at every step, which leaves no seams."""
        if self.tiling is None or features[0].shape[-2:] == self.tiling.shape:
            return self.network(*features).float()
        samples, taper = len(features[0]), torch.from_numpy(self.tiling.taper()).to(self.device)
        total, weight, corners = None, taper.new_zeros(self.tiling.grid), self.tiling.cover()
        size = max(1, GROUP_CELLS // (samples * taper.numel()))
        for start in range(0, len(corners), size):
            rows, columns = self.tiling.cells(corners[start : start + size])
            tiles = [each[..., rows, columns].movedim(-3, 1).flatten(0, 1) for each in features]
            outputs = self.network(*tiles).float().unflatten(0, (samples, -1)) * taper
            if total is None:
                total = outputs.new_zeros(samples, *outputs.shape[2:-2], *self.tiling.grid)
            for y, x, output in zip(rows, columns, outputs.unbind(1), strict=True):
                total[..., y, x] += output
                weight[y, x] += taper
        assert total is not None
        return total / weight

    def known(self, batch: Batch, steps: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the history's scaled states, their flags for gaps, its inputs, and the forcings to `steps` ahead."""
        roles = self.info.roles
        sizes = [len(roles.state), len(roles.diagnostics), len(roles.inputs), len(roles.forcings)]
        state, _, inputs, forcings = batch.past.split(sizes, dim=2)
        filled = self.state(state)
        if filled.sum().isnan():  # The last value seen stands in for a missing one, and the first for those before it.
            filled = fill_forward(fill_forward(filled).flip(1)).flip(1).nan_to_num(0.0)
        forcings = self.forcings.features(torch.cat([forcings, batch.future[:, :steps]], dim=1))
        return filled, state[:, :, self.state.gappy].isnan(), self.inputs.features(inputs), forcings

    def added(self, state: Tensor, increment: Tensor) -> Tensor:
        """Add a scaled (..., target, y, x) increment to the state. Direct targets and diagnostics start from 0."""
        start = F.pad(state, (0, 0, 0, 0, 0, len(self.change) - state.shape[-3]))
        return self.targets.bounded(torch.addcmul(increment, start, self.carried))

    def scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        """Return the scaled (batch, time, target, y, x) targets. A rollout stops after `steps`."""
        raise NotImplementedError

    def calendar_features(self, batch: Batch, step: int) -> Tensor:
        """Return maps of the local time of day and of the time of year."""
        day, year = batch.phases[:, step, :, None, None].unbind(1)
        phases = torch.stack(torch.broadcast_tensors(day + self.under(batch, self.local_time), year), dim=1)
        return cycle_features(phases, self.info.cycles, dim=1)

    def forward(self, batch: Batch) -> Tensor:
        """Cells that training never saw a value at, such as the land in an ocean field, stay missing."""
        return super().forward(batch).masked_fill(self.under(batch, self.unobserved)[:, None], torch.nan)

    def loss_steps(self, batch: Batch) -> int:
        """Return the number of the batch's future steps that the loss is taken over."""
        return batch.truth.shape[1]

    def loss(self, batch: Batch) -> Tensor:
        steps = self.loss_steps(batch)
        truth = self.targets(batch.truth[:, :steps])
        # Squared errors grow about linearly with lead; unweighted, the last leads would drown the first.
        weight = self.under(batch, self.area)[:, None] / torch.arange(1, steps + 1, device=self.device)[:, None, None]
        draws = torch.stack(self.sample_members(lambda: self.scaled(batch, steps), batch))
        return self.criterion(draws / self.change, truth / self.change, batch.site, weight)
