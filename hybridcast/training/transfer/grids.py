"""Adapting what a map network has learned for each place to another region or resolution."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from hybridcast.core.domain import Domain, Grid
from hybridcast.core.regridding.regridder import to_points
from hybridcast.layers.embeddings import patch_grid
from hybridcast.models.unet import UShaped
from hybridcast.models.vision import VisionNetwork
from hybridcast.tasks.derived import keep_stored
from hybridcast.tasks.maps import MapTask
from hybridcast.tasks.normals import Normals, year_terms
from hybridcast.tasks.window import WindowTask
from hybridcast.training.transfer.features import LOCATION_ANGLES

POSITIONS = "position.table"
# The normals' mean over the training period is estimated from about this many times.
MEAN_TIMES = 2000


class Tokens(NamedTuple):
    """The layout of a map network's tokens: their rows and columns, and the rows and columns of cells in each."""

    shape: tuple[int, int]
    patch: tuple[int, int]

    @classmethod
    def of(cls, task: WindowTask) -> "Tokens | None":
        network, grid = task.network, task.info.source.domain
        if isinstance(network, UShaped):
            return cls(network.canvas.patches, network.canvas.patch)
        if not isinstance(network, VisionNetwork) or not isinstance(grid, Grid):
            return None
        cells = task.tiling.shape if isinstance(task, MapTask) and task.tiling else grid.shape
        return cls(patch_grid(cells, network.embedding.patch), network.embedding.patch)

    def cover(self, grid: Domain) -> bool:
        """Tell whether the tokens lie in fixed places of a whole grid, and not on a tile."""
        return isinstance(grid, Grid) and self.shape == patch_grid(grid.shape, self.patch)


class GridChange:
    """The change from a parent model's domain to a run's. `lies_within` is true if the old one covers the new."""

    def __init__(self, old: Domain, new: Domain) -> None:
        self.old, self.new, self.is_same = old, new, old.matches(new)
        self.regridder = None
        if isinstance(old, Grid) and isinstance(new, Grid) and not self.is_same:
            can_interpolate = old.geographic and new.geographic and min(old.shape) > 1
            self.regridder = to_points(old, new.north, new.east) if can_interpolate else None
        self.lies_within = self.is_same or bool(self.regridder and self.regridder.reached.all())

    def __call__(self, maps: Tensor) -> Tensor:
        """Interpolate (..., y, x) maps to a grid that lies within theirs."""
        return maps if self.regridder is None else torch.from_numpy(self.regridder(maps.numpy())).nan_to_num(0.0)

    def positions(self, table: Tensor, old: Tokens, new: Tokens) -> tuple[Tensor, str]:
        """Adapt a (token, width) position table, and say how. It is stretched if it can't be interpolated by place."""
        maps = table.T.unflatten(1, old.shape)
        if not (self.lies_within and old.cover(self.old) and new.cover(self.new)):
            return F.interpolate(maps[None], new.shape, mode="bilinear")[0].flatten(1).T, "stretched over this one"
        rows, columns = self.old.shape
        cells = maps.repeat_interleave(old.patch[0], 1).repeat_interleave(old.patch[1], 2)[:, :rows, :columns]
        maps = F.avg_pool2d(self(cells), new.patch, ceil_mode=True)
        return maps.flatten(1).T, "interpolated to this one by latitude and longitude"


def carry_normals(parent: MapTask, task: MapTask, shared: Mapping[str, str], change: GridChange) -> list[str]:
    """Give the task those of its parent's normals that serve it better than its own, and name their variables.

    On the same grid, the normals of all shared targets are copied, since the weights predict departures from them. On
    a part of the grid, or at another resolution, they are copied only if the new record is too short for as many
    harmonics.
    """
    old, new = parent.normals, task.normals
    if old is None or new is None or not change.lies_within:
        return []
    before, after = parent.info, task.info
    # Normals are scaled, so they apply only under the scaling that they were made with.
    names = {
        was: name
        for was, name in shared.items()
        if was in before.roles.targets and name in after.roles.targets
        if before.statistics[was].std == after.statistics[name].std
    }
    sources = [before.roles.targets.index(name) for name in names]
    channels = [after.roles.targets.index(name) for name in names.values()]
    keep_stored(task, "location")
    task.location[:LOCATION_ANGLES] = change(parent.location[:LOCATION_ANGLES])
    means = task.location[LOCATION_ANGLES:]
    if change.is_same:
        means[channels] = parent.location[LOCATION_ANGLES:][sources]
    elif old.harmonics <= new.harmonics or len(old.coefficients) != len(new.coefficients):
        return []
    hours = max(len(old.coefficients), len(new.coefficients))
    harmonics = old.harmonics if len(channels) == len(means) else max(old.harmonics, new.harmonics)
    new.coefficients = _resized(new.coefficients, hours, harmonics)
    keep_stored(new, "coefficients")
    new.coefficients[:, :, channels] = _resized(change(old.coefficients[:, :, sources]), hours, harmonics)
    if not change.is_same:  # Each cell keeps its own mean, since finer cells have heights and coasts of their own.
        new.coefficients[:, 0, channels] += (means - _mean_in_training(task, new))[channels]
    return list(names.values())


def _resized(coefficients: Tensor, hours: int, harmonics: int) -> Tensor:
    """Resize (hour, term, target, y, x) coefficients to `hours` times of day, with zeros for added harmonics."""
    known = coefficients.shape[1] // 2
    count = min(known, harmonics)
    resized = coefficients.new_zeros(len(coefficients), 1 + 2 * harmonics, *coefficients.shape[2:])
    resized[:, : 1 + count] = coefficients[:, : 1 + count]
    resized[:, 1 + harmonics : 1 + harmonics + count] = coefficients[:, 1 + known : 1 + known + count]
    return resized[torch.arange(hours) * len(resized) // hours]


def _mean_in_training(task: MapTask, normals: Normals) -> Tensor:
    """Return the (target, y, x) mean of the normals over the seasons of a task's training split."""
    axis, spans = task.info.time_axis, [(each.first, each.last) for each in task.info.segments_of("train")]
    step = max(axis.duration, sum(last - first for first, last in spans) // MEAN_TIMES)
    times = np.concatenate([np.arange(first, last + 1, step) for first, last in spans])
    terms = year_terms(torch.from_numpy(axis.phases(times)[:, 1]).float(), normals.harmonics)
    return torch.tensordot(terms.mean(0), normals.coefficients.mean(0), dims=1)
