"""The tasks that predict maps in one pass, and the features, tiles and loss that they share with the rollout."""

import math
from collections.abc import Iterable
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hybridcast.core.domain import Domain, Grid, Places
from hybridcast.core.errors import UserError
from hybridcast.core.settings import Settings
from hybridcast.data.anomalies import as_anomalies
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.downscaling import counterparts
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import cycle_features, fill_forward
from hybridcast.data.tiles import Tiling, tile_shape
from hybridcast.data.windows import Forecast, Simulation
from hybridcast.models.layouts import MapLayout, MapsToMapsLayout
from hybridcast.models.unet import UShaped
from hybridcast.tasks.base import without_tf32
from hybridcast.tasks.derived import register_derived
from hybridcast.tasks.detail import DetailLoss
from hybridcast.tasks.inflation import FittedInflation
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.normals import Normals
from hybridcast.tasks.shortcut import on_first_sample, solve_shortcut
from hybridcast.tasks.window import WindowTask

# Tiles go through the network in groups of about this many cells.
GROUP_CELLS = 2**17
NO_QUANTILES = (
    "loss.kind=quantile is for the series models and for post-processing. Here, model.members=N gives an ensemble."
)


class MapTask(WindowTask):
    """A task that predicts maps from maps. A subclass implements `build_network` and `predict_scaled`."""

    input_domain: ClassVar[type[Domain]] = Grid
    output_domain: ClassVar[type[Domain]] = Grid
    compute_bound = True
    gives_quantiles: ClassVar[bool] = False
    change_scale: Tensor  # (target, 1, 1): the typical size of the network's output, such as a step's change.
    is_residual: Tensor  # (target, 1, 1): 1 where the network predicts a change, and 0 where it predicts the value.
    area: Tensor  # (y, x), with a mean of 1.
    unobserved: Tensor  # (target, y, x): the cells without any value in training.
    local_time: Tensor  # (y, x): how far local solar time is ahead of UTC, in days.
    location: Tensor  # (feature, y, x): what tells a tile, or a convolution, where it lies.

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        super().__init__(info, settings)
        assert isinstance(info.domain, Places)
        if self.quantiles and not self.gives_quantiles:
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
        self.loss_function = self.build_loss(changes)
        self.detail_loss = DetailLoss(settings.loss.weights, *self.loss_terms(changes))
        self.normals = Normals(info) if settings.model.has_normals else None
        longitude = grid.east if grid.geographic else np.zeros(grid.shape)
        buffers = {
            "change_scale": torch.tensor(changes)[:, None, None],
            "is_residual": torch.tensor([float(not each.direct) for each in self.targets.statistics])[:, None, None],
            "area": torch.from_numpy(grid.area / grid.area.mean()).float(),
            "unobserved": torch.from_numpy(info.climatology.mean[0]).isnan(),
            "local_time": torch.tensor(longitude / 360).float().nan_to_num(),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer, persistent=False)
        location = self.location_features() if self.tiling or self.normals else torch.zeros(0, *grid.shape)
        if self.normals:  # Like the normals, the mean map in `location` may come from a parent model, not from `info`.
            register_derived(self, "location", location, grid)
        else:
            self.register_buffer("location", location, persistent=False)
        shape = tile_shape(settings.data.tile, grid.shape)
        periodic = grid.periodic and shape[1] == grid.shape[1]
        self.set_network(self.build_network(NetworkFactory(settings.model), shape, periodic))
        if settings.ensemble.inflate:
            self.make_room_for_spread()
        is_inflated = settings.ensemble.inflate and self.ensemble
        self.inflation = FittedInflation(window.lead_count, len(roles.targets)) if is_inflated else None

    def build_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        """Build the network for maps or tiles of this shape."""
        raise NotImplementedError

    def map_network(self, factory: NetworkFactory, layout: MapLayout) -> nn.Module:
        """Build the network that `run_tiled` calls with maps of this layout."""
        return factory.build(layout)

    def predict_scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        """Return the scaled (batch, time, target, y, x) targets. A rollout stops after `steps`."""
        raise NotImplementedError

    def calibrate(self, train: Batches) -> None:
        if isinstance(self.network, UShaped):
            weight, cells = self.network.head.shortcut.weight, math.prod(self.network.canvas.shape)
            with on_first_sample(self.network):
                solve_shortcut(self.network, weight, cells, train, self.first_lead_errors)

    def first_lead_errors(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the truth minus the forecast at the first lead, in units of a step's change, and each cell's area."""
        errors = self.targets(batch.truth[:, :1]) - self.predict_scaled(batch, 1)
        return errors[:, 0] / self.change_scale, self.crop(batch, self.area)

    def fit_inflation(self, validation: Iterable[Batch]) -> bool:
        if self.inflation:
            self.inflation.fit(map(self.inflation_case, validation), self.area.cpu())
        return self.inflation is not None

    @torch.no_grad()
    @without_tf32()
    def inflation_case(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Return the members before any inflation, the control forecast, which has no noise, and the truth."""
        batch = as_anomalies(self.info, batch)
        on_device = self.on_device(batch)
        return super().realizations(on_device).cpu(), self(on_device).cpu(), batch.truth

    def realizations(self, batch: Batch) -> Tensor:
        members = super().realizations(batch)
        return self.inflation(members, self(batch), self.targets.bounds) if self.inflation else members

    def noise_steps(self, batch: Batch) -> int:
        return batch.future.shape[1]

    def location_angles(self) -> np.ndarray:
        """Return (2, y, x) angles that make half a turn along the rows and the columns, or a whole one if they wrap."""
        row, column = np.indices(self.grid.shape) / np.reshape(self.grid.shape, (2, 1, 1))
        return np.pi * np.stack([row, column * (2 if self.grid.periodic else 1)])

    def location_features(self) -> Tensor:
        """Return (feature, y, x) maps of angles and of the mean state, which tell a tile where it lies."""
        angles = torch.from_numpy(self.location_angles()).float()
        mean = self.targets(torch.from_numpy(self.info.climatology.mean[None, :1]))[0, 0]
        return torch.cat([angles.sin(), angles.cos(), mean.nan_to_num(0.0)])

    def crop(self, batch: Batch, maps: Tensor) -> Tensor:
        """Return the (batch, ..., y, x) part of the grid's (..., y, x) `maps` that each sample covers."""
        if self.tiling is None or not len(batch.corner):
            return maps.expand(len(batch.site), *maps.shape)
        return maps[..., *self.tiling.cells(batch.corner.cpu().numpy())].movedim(-3, 0)

    def run_tiled(self, *features: Tensor) -> Tensor:
        """Run the network. On a whole map, overlapping tiles are blended at every step, which leaves no seams."""
        if self.tiling is None or features[0].shape[-2:] == self.tiling.shape:
            return self.network(*features).float()
        samples, taper = len(features[0]), torch.from_numpy(self.tiling.taper()).to(self.device)
        total, weight, corners = None, taper.new_zeros(self.tiling.grid), self.tiling.cover()
        # Noise fields are drawn group by group, so an ensemble's group size must not depend on the batch size. The
        # same holds for an exported graph, which serves batches of any size.
        is_fixed = self.ensemble or torch.compiler.is_exporting()
        group_size = max(1, GROUP_CELLS // ((1 if is_fixed else samples) * taper.numel()))
        for start in range(0, len(corners), group_size):
            rows, columns = self.tiling.cells(corners[start : start + group_size])
            tiles = [each[..., rows, columns].movedim(-3, 1).flatten(0, 1) for each in features]
            outputs = self.network(*tiles).float().unflatten(0, (samples, -1)) * taper
            if total is None:
                total = outputs.new_zeros(samples, *outputs.shape[2:-2], *self.tiling.grid)
            for y, x, output in zip(rows, columns, outputs.unbind(1), strict=True):
                total[..., y, x] += output
                weight[y, x] += taper
        assert total is not None
        return total / weight

    def scale_inputs(self, batch: Batch, steps: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the history's states, the masks of their gaps, its inputs, and the forcings up to `steps` ahead."""
        roles = self.info.roles
        sizes = [len(roles.state), len(roles.diagnostics), len(roles.inputs), len(roles.forcings)]
        state, _, inputs, forcings = batch.past.split(sizes, dim=2)
        filled = self.state(state)
        # A gap is filled with the last value before it, and a gap at the start with the first value after it.
        if torch.compiler.is_exporting() or filled.sum().isnan():
            filled = fill_forward(fill_forward(filled).flip(1)).flip(1).nan_to_num(0.0)
        forcings = self.forcings.features(torch.cat([forcings, batch.future[:, :steps]], dim=1))
        return filled, state[:, :, self.state.gappy].isnan(), self.inputs.features(inputs), forcings

    def add_increment(self, state: Tensor, increment: Tensor) -> Tensor:
        """Add a scaled (..., target, y, x) increment to the state. Direct targets and diagnostics start from 0."""
        start = F.pad(state, (0, 0, 0, 0, 0, len(self.change_scale) - state.shape[-3]))
        return self.targets.bounded(torch.addcmul(increment, start, self.is_residual))

    def normals_at(self, batch: Batch, steps: int) -> Tensor:
        """Return the scaled (batch, time, target, y, x) normals of a window's first steps, or zeros if it has none."""
        if self.normals is None:
            return self.change_scale.new_zeros(1, steps, *self.change_scale.shape)
        return self.normals(batch.phases[:, :steps], self.crop(batch, self.normals.coefficients))

    def calendar_features(self, batch: Batch, step: int) -> Tensor:
        """Return (batch, feature, y, x) maps of the local time of day and of the time of year, at a window's step."""
        day, year = batch.phases[:, step, :, None, None].unbind(1)
        phases = torch.stack(torch.broadcast_tensors(day + self.crop(batch, self.local_time), year), dim=1)
        return cycle_features(phases, self.info.cycles, dim=1)

    def unscaled(self, scaled: Tensor, batch: Batch) -> Tensor:
        """Return the targets, with NaN in cells where training saw no value, such as the land in an ocean field."""
        return super().unscaled(scaled, batch).masked_fill(self.crop(batch, self.unobserved)[:, None], torch.nan)

    def loss_steps(self, batch: Batch) -> int:
        """Return the number of the batch's future steps that the loss is taken over."""
        return batch.truth.shape[1]

    def loss_realizations(self, batch: Batch, steps: int) -> Tensor:
        """Return the scaled (quantile, batch, time, target, y, x) values for the loss, or a forecast as 1 quantile."""
        return self.predict_scaled(batch, steps)[None]

    def loss(self, batch: Batch) -> Tensor:
        steps = self.loss_steps(batch)
        truth = self.targets(batch.truth[:, :steps])
        # Squared errors grow about linearly with lead; unweighted, the last leads would drown the first.
        leads = torch.arange(1, steps + 1, device=self.device)[:, None, None]
        weight = self.crop(batch, self.area)[:, None] / leads
        members = torch.cat(self.sample_members(lambda: self.loss_realizations(batch, steps), batch))
        loss = self.loss_function(members / self.change_scale, truth / self.change_scale, batch.site, weight)
        if self.uses_noise and self.settings.ensemble.detail:
            detail = self.detail_loss(members, truth, self.first_guess(batch), batch.site, weight)
            return loss + self.settings.ensemble.detail * detail
        return loss

    def first_guess(self, batch: Batch) -> Tensor:
        """Return the scaled (batch, 1, target, y, x) maps that are known without a network: here, the last ones."""
        return self.targets(batch.past[:, -1:, : len(self.change_scale)]).nan_to_num(0.0) * self.is_residual


class HorizonTask(MapTask):
    """A forecast of maps over the whole horizon in one pass, with nothing fed back.

    The network gives each lead's change from the last state, which its decoder is shown beside the forcings.
    """

    window_type, layout_type = Forecast, MapsToMapsLayout

    def build_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        window, targets = self.info.window, len(self.info.roles.targets)
        if window.boundary:
            raise UserError("data.rim is prescribed at each step of a rollout, which takes model=vit.")
        future = self.forcings.feature_count + 2 * sum(self.info.cycles) + 2 * len(self.info.roles.state)
        past = future + len(self.state.gappy) + self.inputs.feature_count
        past += self.statics.feature_count + len(self.location)
        return factory.build(MapsToMapsLayout(past, future, targets, window.past, window.future, shape, periodic))

    def predict_scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        history, horizon = batch.past.shape[1], batch.future.shape[1]
        states, missing, inputs, forcings = self.scale_inputs(batch, horizon)
        state_count = states.shape[2]
        changes = states.diff(dim=1, prepend=states[:, :1]) / self.change_scale[:state_count]
        states = torch.cat([states, changes], dim=2)
        states = torch.cat([states, states[:, -1:].expand(-1, horizon, -1, -1, -1)], dim=1)
        calendar = torch.stack([self.calendar_features(batch, step) for step in range(history + horizon)], dim=1)
        past, future = torch.cat([states, forcings, calendar], dim=2).split([history, horizon], dim=1)
        statics = torch.cat([self.statics.features(batch.statics), self.crop(batch, self.location)[:, None]], dim=2)
        past = torch.cat([past, missing, inputs, statics.expand(-1, history, -1, -1, -1)], dim=2)
        # A change grows with the root of its lead, as in a random walk.
        growth = torch.arange(1, horizon + 1, device=self.device).sqrt()[:, None, None, None] ** self.is_residual
        return self.add_increment(future[:, :, :state_count], self.run_tiled(past, future) * self.change_scale * growth)


def coarse_channels(info: DatasetInfo, settings: Settings) -> list[int | None]:
    """Return the position among the inputs of each target's coarse counterpart, or None without one."""
    roles = info.roles
    coarse = counterparts(roles.targets, roles.inputs) if settings.data.coarse else {}
    return [roles.inputs.index(coarse[name]) if name in coarse else None for name in roles.targets]


def interpolation(batch: Batch, channels: list[int | None]) -> Tensor:
    """Return each target's coarse input as (batch, time, target, y, x) in the files' units, or NaN without one."""
    blank = torch.full_like(batch.future[:, :, 0], torch.nan)
    return torch.stack([blank if channel is None else batch.future[:, :, channel] for channel in channels], dim=2)


class SameTimeTask(MapTask):
    """A prediction of maps from others at the same time, which may come from a coarser grid.

    Where a target is also a coarse input, the network gives its difference from that input's interpolation.
    """

    window_type, layout_type = Simulation, MapLayout

    def build_network(self, factory: NetworkFactory, shape: tuple[int, int], periodic: bool) -> nn.Module:
        info, roles = self.info, self.info.roles
        if not factory.takes(MapLayout):
            raise UserError("With data.horizon=0, maps are predicted by model=vit.")
        self.predictors = info.scaler(roles.inputs + roles.forcings)
        self.coarse_channels = coarse_channels(info, self.settings)
        features = self.predictors.feature_count * info.window.length + self.statics.feature_count
        features += 2 * sum(info.cycles) + len(self.location) + (len(roles.targets) if self.normals else 0)
        return self.map_network(factory, MapLayout(features, len(roles.targets), shape, periodic))

    def interpolation(self, batch: Batch) -> Tensor:
        return interpolation(batch, self.coarse_channels)

    def first_guess(self, batch: Batch) -> Tensor:
        return self.targets(self.interpolation(batch)).nan_to_num(0.0)

    def correction(self, batch: Batch) -> Tensor:
        """Return what the network adds to the first guess."""
        features = [
            self.predictors.features(torch.cat([batch.past, batch.future], dim=1)).flatten(1, 2),
            self.statics.features(batch.statics)[:, 0],
            self.crop(batch, self.location),
            self.calendar_features(batch, batch.past.shape[1]),
        ]
        if self.normals:
            features.append(self.normals_at(batch, batch.phases.shape[1])[:, -1])
        return self.run_tiled(torch.cat(features, dim=1))[:, None] * self.change_scale

    def predict_scaled(self, batch: Batch, steps: int | None = None) -> Tensor:
        return self.targets.bounded(self.first_guess(batch) + self.correction(batch))
