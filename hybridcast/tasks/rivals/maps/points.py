"""The rival `linear` on points, whose stencil reads the anomalies at offsets from each point by interpolation."""

import itertools
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.neighbours import Neighbours, kriging
from hybridcast.core.points import Points
from hybridcast.core.settings import Settings
from hybridcast.data.batches import Batches
from hybridcast.data.info import DatasetInfo
from hybridcast.data.point_transfer import PointTransfer, from_neighbours
from hybridcast.data.store import ArrayStore
from hybridcast.layers.points import Interpolation
from hybridcast.tasks.points import gap_filler
from hybridcast.tasks.rivals.base import Arrays
from hybridcast.tasks.rivals.maps.anomalies import Anomalies, Cycles, drawn
from hybridcast.tasks.rivals.maps.ridge import MapRidge
from hybridcast.tasks.rivals.maps.stencil import GATHERED_VALUES, Cases, Stencil

NEIGHBOURS, NUGGET = 4, 0.02


class PointCycles(Cycles):
    """Normal values at points. Where a point has no value, its neighbours' anomalies stand in."""

    def __init__(self, info: DatasetInfo, points: Points) -> None:
        super().__init__(info)
        self.points, self.neighbours = points, gap_filler(points)

    def fit(self, store: ArrayStore, rows: np.ndarray, random: np.random.Generator) -> Tensor:
        """Give a point with under half of the usual number of values the cycles of its neighbours."""
        anomalies, amplitudes = super().fit(store, rows, random), self.amplitudes.numpy()
        counts = (anomalies != 0).sum(0)[:, 0].numpy()
        self.is_fitted = counts >= counts.max(1, keepdims=True) / 2
        for variable, is_fitted in enumerate(self.is_fitted):
            amplitudes[:, variable] = from_neighbours(amplitudes[:, variable], self.points, is_fitted)
        is_known = (anomalies != 0) & torch.from_numpy(self.is_fitted[:, None])
        return self.neighbours.filled(anomalies.where(is_known, torch.nan)).nan_to_num(0.0)

    def anomalies(self, values: Tensor, normal: Tensor) -> Tensor:
        return self.neighbours.filled(super().anomalies(values, normal))


class PointStencil(Stencil):
    """A stencil whose offsets are in spacings, and whose bands are those of the latent grid's rows."""

    def __init__(self, info: DatasetInfo, points: Points) -> None:
        self.info, self.points, self.grid = info, points, points.latent_grid
        self.rows = torch.from_numpy(np.abs(points.north.T - self.grid.north[:, 0]).argmin(1))

    @cached_property
    def around(self) -> tuple[Tensor, Neighbours]:
        """Each (target, term)'s position among the distinct offsets, and the neighbours of each (point, offset)."""
        offsets, of_terms = self.terms[..., 2:].flatten(0, 1).unique(dim=0, return_inverse=True)
        neighbours = kriging(self.points.vectors, self.points.displaced(offsets.numpy()), NEIGHBOURS, NUGGET)
        is_own = (offsets == 0).all(1).numpy()
        neighbours.indices[:, is_own] = np.arange(self.points.count)[:, None, None]
        return of_terms.view(self.terms.shape[:2]), neighbours

    def predictors(self, values: Tensor, target: int, points: Tensor) -> Tensor:
        """Return some points' (point, term, batch) anomalies from all the (step · variable · point, batch) ones."""
        (of_terms, neighbours), (step, variable, _, _) = self.around, self.terms[target].T
        indices, weights = (torch.from_numpy(each)[points][:, of_terms[target]] for each in neighbours)
        maps = step * len(self.info.roles.varying) + variable
        return Interpolation(indices + maps[:, None] * self.points.count, weights)(values)

    def __call__(self, known: Tensor) -> Tensor:
        targets, bands, leads, terms = self.weights.shape
        values, band = known.flatten(1).T.contiguous(), self.bands(bands)[self.rows]
        output = torch.zeros(targets, self.points.count, leads, len(known))
        for target in self.weights.flatten(1).any(1).nonzero()[:, 0].tolist():
            for points in torch.arange(self.points.count).split(max(1, GATHERED_VALUES // (terms * len(known)))):
                output[target, points] = self.weights[target, band[points]] @ self.predictors(values, target, points)
        return output.permute(3, 2, 0, 1)[:, :, :, None]

    @cached_property
    def root_area(self) -> Tensor:
        return torch.from_numpy(self.points.area[0] / self.points.area.mean()).sqrt()

    def draw_cases(
        self, windows: Anomalies, bands: int, per_window: float, random: np.random.Generator
    ) -> Iterator[Cases]:
        """Draw `per_window` points, which all of a batch's windows and targets share."""
        known, _, truth = windows
        values = known.flatten(1).T.contiguous()
        chosen = torch.from_numpy(drawn(self.points.count, math.ceil(per_window), random))
        for target, band in itertools.product(range(len(self.terms)), range(bands)):
            points = chosen[self.bands(bands)[self.rows[chosen]] == band]
            weights = self.root_area[points, None, None]
            predictors = self.predictors(values, target, points).mT * weights
            wanted = truth[:, :, target, 0, points].permute(2, 0, 1) * weights
            is_case = wanted.isfinite().any(2)
            yield Cases(target, band, predictors[is_case], wanted[is_case])


class PointRidge(MapRidge):
    """The regression of each point on those around it, and on the principal components of all."""

    cycles: PointCycles

    def __init__(self, info: DatasetInfo, settings: Settings) -> None:
        assert isinstance(info.domain, Points)
        self.points = info.domain
        super().__init__(info, settings)

    @classmethod
    def suits(cls, info: DatasetInfo) -> bool:
        return isinstance(info.domain, Points)

    def local_parts(self) -> tuple[Cycles, Stencil]:
        return PointCycles(self.info, self.points), PointStencil(self.info, self.points)

    def fit(self, train: Batches, val: Batches) -> Arrays:
        arrays = super().fit(train, val)
        weights = arrays["eof_weights"]
        for target in range(weights.shape[2]):
            weights[:, :, target] = from_neighbours(weights[:, :, target], self.points, self.cycles.is_fitted[target])
        return arrays

    def arrays_on(self, points: Points) -> Arrays:
        """Return the arrays for other points. The components are taken of the anomalies at the points of the fit."""
        patterns = PointTransfer(points, self.points).adjoint(self.arrays["eof_patterns"])
        by_point = {name: self.arrays[name] for name in ("cycles", "eof_weights")}
        return self.arrays | PointTransfer(self.points, points)(by_point) | {"eof_patterns": patterns}
