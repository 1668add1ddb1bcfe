"""The tasks on points, in which a network for maps works on a latent grid between an embedding and a head."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from hybridcast.core.domain import wrap_longitude
from hybridcast.core.errors import UserError
from hybridcast.core.neighbours import Neighbours, inverse_distance, kriging, nearest
from hybridcast.core.points import Points
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batch, Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.data.scaling import Scaler, fill_forward
from hybridcast.layers.points import LATENT_CHANNELS, Interpolation, PointEmbedding, PointHead
from hybridcast.models.layouts import MapLayout
from hybridcast.tasks.maps import MapTask, SameTimeTask
from hybridcast.tasks.networks import NetworkFactory
from hybridcast.tasks.rollout import RolloutTask
from hybridcast.tasks.shortcut import solve_shortcut

# The number of neighbours and the nugget of each kriging. Small nuggets keep the values close on the way to the latent
# grid and back.
TO_GRID, FROM_GRID, TO_SURROUNDINGS = (12, 0.01), (9, 0.001), (6, 0.3)
# A point's surroundings are its own place, and eight directions at each of these distances, in spacings.
DISTANCES = (2, 4, 7)
FILLING_NEIGHBOURS = 16
INPUT_CHANGE_SCALE = 2.0  # A step changes an input by about half of its standard deviation, or less.


def as_module(neighbours: Neighbours) -> Interpolation:
    return Interpolation(torch.from_numpy(neighbours.indices), torch.from_numpy(neighbours.weights))


def gap_filler(points: Points) -> Interpolation:
    """Build the interpolation whose `filled` estimates a point's missing value from its neighbours'."""
    return as_module(inverse_distance(points.vectors, points.vectors, FILLING_NEIGHBOURS))


def embedding_and_head(
    points: Points, inputs: int, outputs: int, dropout: float = 0.0
) -> tuple[PointEmbedding, PointHead]:
    """Build the layers that carry features from the points to their latent grid, and outputs back."""
    grid = points.latent_grid
    cells = points.as_vectors(grid.north, grid.east)
    nearness = np.exp(-((nearest(points.vectors, cells, 1)[0][..., 0] / points.spacing) ** 2))
    embedding = PointEmbedding(as_module(kriging(points.vectors, cells, *TO_GRID)), torch.from_numpy(nearness).float())
    angles = np.arange(8) * np.pi / 4
    offsets = np.concatenate(
        [[[0, 0]], *(each * np.column_stack([np.sin(angles), np.cos(angles)]) for each in DISTANCES)]
    )
    to_surroundings = kriging(points.vectors, points.displaced(offsets), *TO_SURROUNDINGS)
    from_grid = kriging(cells.reshape(-1, 3), points.vectors, *FROM_GRID)
    return embedding, PointHead(inputs, outputs, as_module(from_grid), as_module(to_surroundings), dropout)


class PointTask(MapTask):
    """A base class that turns a task on maps into one on points, by giving its network an embedding and a head."""

    input_domain = output_domain = Points
    grid: Points

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        if not NetworkFactory(settings.model).takes(MapLayout):
            raise UserError(
                f"model={settings.model.kind} doesn't take {info.domain.noun}. Use model=vit, which is the transformer "
                "encoder with an embedding and a head for points, or model=unet, linear or auto."
            )
        if settings.data.tile:
            raise UserError(f"data.tile cuts up a grid, and these are {info.domain.noun}. Leave it out.")
        super().__init__(info, settings)
        self.neighbours = gap_filler(self.grid)

    def map_network(self, factory: NetworkFactory, layout: MapLayout) -> nn.Module:
        grid = self.grid.latent_grid
        sizes = {"inputs": layout.inputs + 1, "outputs": layout.outputs + LATENT_CHANNELS}
        network = factory.build(replace(layout, **sizes, shape=grid.shape, periodic=grid.periodic))
        layers = embedding_and_head(self.grid, layout.inputs, layout.outputs, factory.options.get("dropout", 0.0))
        network.point_embedding, network.point_head = layers
        return network

    def run_tiled(self, *features: Tensor) -> Tensor:
        (points,), network = features, self.network
        maps = network(network.get_submodule("point_embedding")(points))
        return network.get_submodule("point_head")(points, maps).float()

    def calibrate(self, train: Batches) -> None:
        head = cast(PointHead, self.network.point_head)
        solve_shortcut(head, head.own_shortcut, self.grid.count, train, self.first_lead_errors)

    def location_angles(self) -> np.ndarray:
        points, grid = self.grid, self.grid.latent_grid
        east = wrap_longitude(points.east, grid.east.mean() - 180) if points.geographic else points.east
        pairs = zip((points.north, east), (grid.north, grid.east), grid.shape, strict=True)
        row, column = ((own - cells.min()) / np.ptp(cells) * (size - 1) / size for own, cells, size in pairs)
        return np.pi * np.stack([row, column * (2 if grid.periodic else 1)])

    def scale_inputs(self, batch: Batch, steps: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Fill a point's missing value with its own normal plus its neighbours' departure from their normals."""
        _, missing, inputs, forcings = super().scale_inputs(batch, steps)
        roles, past = self.info.roles, batch.past
        state = roles.channels(roles.state)
        normals = self.normals_at(batch, past.shape[1])[:, :, state]
        departures = self.neighbours.filled(self.state(past[:, :, state]) - normals)
        states = (normals + fill_forward(departures).nan_to_num(0.0)).masked_fill(self.unobserved[state], 0.0)
        all_forcings = torch.cat([past[:, :, roles.channels(roles.forcings)], batch.future[:, :steps]], dim=1)
        inputs = self.with_neighbours(inputs, self.inputs, past[:, :, roles.channels(roles.inputs)])
        # As with the state, the network is given the changes between steps, which are too small to find easily.
        earlier = inputs[:, :-1, : len(roles.inputs)]
        earlier.copy_(INPUT_CHANGE_SCALE * inputs[:, :, : len(roles.inputs)].diff(dim=1))
        return states, missing, inputs, self.with_neighbours(forcings, self.forcings, all_forcings)

    def with_neighbours(self, features: Tensor, scaler: Scaler, values: Tensor) -> Tensor:
        """Fill the gaps in the scaler's `features` of `values` with the neighbours' values instead of the mean."""
        filled = self.neighbours.filled(scaler(values)).nan_to_num(0.0)
        return torch.cat([filled, features[:, :, filled.shape[2] :]], dim=2)


class PointRolloutTask(RolloutTask, PointTask):
    """An autoregressive forecast of a mesh or of a network of stations."""


class PointSameTimeTask(SameTimeTask, PointTask):
    """A prediction of some variables at points from others at the same time."""
