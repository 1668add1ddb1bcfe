"""The regression of each cell on the cells around it, with weights that a band of rows shares."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybridcast.core.domain import Grid
from hybridcast.data.downscaling import counterparts
from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.rivals.base import Rival
from hybridcast.tasks.rivals.maps.anomalies import Anomalies, drawn, known_maps
from hybridcast.tasks.rivals.maps.causal_ridge import Term, age, cheapest, solve

RADII = (1, 2, 3, 5, 8, 13)  # The radii of the rings of eight cells that make a stencil.
MAX_TERMS, MAX_BANDS = 256, 12
# The number of cases that all targets share, that each target has at least, and that a weight needs.
CASES, CASES_PER_TARGET, CASES_PER_WEIGHT = 180_000, 10_000, 20
PENALTIES = (1e3, 10.0, 1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-7)
POOLINGS = (1.0, 0.1, 0.01)  # The weight of other bands' cases in the fit of a band.
GATHERED_VALUES = 2**20


class Cases(NamedTuple):
    """Some cases of one target and band, weighted by area. A case is one place in one window."""

    target: int
    band: int
    predictors: Tensor  # (case, term)
    truth: Tensor  # (case, lead), with NaN where a lead is not observed.


class Stencil:
    """A linear filter for each target, lead and band of rows. It wraps round a globe, and repeats a region's edges."""

    terms: Tensor  # (target, term, 4): a step, a variable, and the offsets in y and x.
    weights: Tensor  # (target, band, lead, term)

    def __init__(self, info: DatasetInfo) -> None:
        assert isinstance(info.domain, Grid)
        self.info, self.grid = info, info.domain

    def own_variable(self, target: str) -> int:
        """Return the position of a target among the variables or, in downscaling, that of its coarse counterpart."""
        roles = self.info.roles
        return roles.varying.index(counterparts([target], roles.inputs).get(target, target))

    def costs(self, target: str) -> dict[Term, float]:
        """Rank the possible terms: near cells, recent steps and the target's own variable come first."""
        roles, window = self.info.roles, self.info.window
        own = self.own_variable(target)
        rings = {(0, 0): -2}
        for ring, radius in enumerate(RADII):
            for y, x in itertools.product((-radius, 0, radius), repeat=2):
                if abs(y) < self.grid.shape[0] and abs(x) < self.grid.shape[1]:
                    rings.setdefault((y, x), ring)
        costs: dict[Term, float] = {}
        for step, variable in known_maps(self.info):
            cost = 2 * math.log2(1 + age(step, window))
            if variable != own:
                cost += math.log2(len(roles.varying))
            costs |= {(step, variable, *offset): cost + ring for offset, ring in rings.items()}
        return costs

    def load(self, rival: Rival) -> None:
        """Take the terms and weights from a rival's arrays."""
        targets, leads = len(self.info.roles.targets), self.info.window.future
        self.terms = torch.from_numpy(rival.require("stencil_terms", (targets, None, 4), np.int64))
        self.weights = torch.from_numpy(rival.require("stencil_weights", (targets, None, leads, self.terms.shape[1])))
        if not set(map(tuple, self.terms[..., :2].flatten(0, 1).tolist())) <= set(known_maps(self.info)):
            raise ValueError(f"In its fit of {rival.name}, stencil_terms doesn't suit the data.")

    def positions(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """Return (y, term) and (x, term) numbers whose sum is a term's position in a flattened window."""
        (height, width), (step, variable, down, across) = self.grid.shape, terms.T
        rows = (torch.arange(height)[:, None] + down).clamp(0, height - 1)
        columns = torch.arange(width)[:, None] + across
        columns = columns % width if self.grid.periodic else columns.clamp(0, width - 1)
        return ((step * len(self.info.roles.varying) + variable) * height + rows) * width, columns

    def bands(self, count: int) -> Tensor:
        """Return the band of each row."""
        return torch.arange(self.grid.shape[0]) * count // self.grid.shape[0]

    def __call__(self, known: Tensor) -> Tensor:
        """Turn (batch, step, variable, y, x) anomalies into (batch, lead, target, y, x) ones."""
        (height, width), (targets, bands, leads, terms) = self.grid.shape, self.weights.shape
        values, band = known.flatten(1).T.contiguous(), self.bands(bands)
        output = torch.zeros(targets, height, leads, width * len(known))
        for target in self.weights.flatten(1).any(1).nonzero()[:, 0]:
            rows, columns = self.positions(self.terms[target])
            for y in torch.arange(height).split(max(1, GATHERED_VALUES // (terms * width * len(known)))):
                gathered = values.index_select(0, (rows[y, :, None] + columns.T).flatten())
                output[target, y] = self.weights[target, band[y]] @ gathered.view(len(y), terms, -1)
        return output.unflatten(3, (width, -1)).permute(4, 2, 0, 1, 3)

    @cached_property
    def root_area(self) -> Tensor:
        """The square root of each place's relative area, by which its predictors and its truth are weighted."""
        return torch.from_numpy(self.grid.area / self.grid.area.mean()).double().sqrt()

    def draw_cases(
        self, windows: Anomalies, bands: int, per_window: float, random: np.random.Generator
    ) -> Iterator[Cases]:
        """Draw about `per_window` observed cells from each of a batch's windows, for each target."""
        known, _, truth = windows
        for target in range(len(self.terms)):
            places = truth[:, :, target].isfinite().any(1).nonzero()
            places = places[drawn(len(places), math.ceil(per_window * len(known)), random)]
            band_of = self.bands(bands)[places[:, 1]]
            rows, columns = self.positions(self.terms[target])
            for band in range(bands):
                sample, y, x = places[band_of == band].T
                positions = rows[y].add_(columns[x]).add_(sample[:, None] * known[0].numel())
                weights = self.root_area[y, x, None]
                # Neighbours are nearly collinear, and the least penalty is below the rounding of float32.
                predictors = known.take(positions).double().mul_(weights)
                yield Cases(target, band, predictors, truth[sample, :, target, y, x] * weights)

    def sums(
        self, batches: Iterable[Anomalies], bands: int, per_window: float, random: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        """Sum XᵀX as (target, band, term, term) and XᵀY as (target, band, term, lead), over cases weighted by area."""
        (targets, terms, _), leads = self.terms.shape, self.info.window.future
        grams = torch.zeros(targets, bands, terms, terms, dtype=torch.float64)
        moments = torch.zeros(targets, bands, terms, leads, dtype=torch.float64)
        observed, cases = torch.zeros(targets, 1, 1, leads), torch.zeros(targets, 1, 1, 1)
        for windows in batches:
            for target, band, predictors, truth in self.draw_cases(windows, bands, per_window, random):
                grams[target, band].addmm_(predictors.T, predictors)
                moments[target, band].addmm_(predictors.T, truth.nan_to_num(0.0))
                observed[target] += truth.isfinite().sum(0)
                cases[target] += len(predictors)
        # A case may lack some of its leads, whose sums are scaled up to all cases.
        return grams, moments * cases / observed.clamp_min(1)

    def fit(
        self, train: Iterable[Anomalies], val: Iterable[Anomalies], counts: tuple[int, int], random: np.random.Generator
    ) -> None:
        """Fit on the windows of training and validation, whose `counts` set the numbers of terms and of bands."""
        targets = self.info.roles.targets
        cases = min(max(CASES // len(targets), CASES_PER_TARGET), counts[0] * self.grid.area.size)
        terms = int(np.clip(cases // CASES_PER_WEIGHT, 1, MAX_TERMS))
        self.terms = torch.stack([cheapest(self.costs(target), terms) for target in targets])
        bands = int(np.clip(cases // (CASES_PER_WEIGHT * terms), 1, min(MAX_BANDS, self.grid.shape[0])))
        grams, moments = self.sums(train, bands, cases / counts[0], random)
        val_grams, val_moments = self.sums(val, bands, cases / counts[1] / 2, random)
        weights = [
            self.best_weights(target, grams[target], moments[target], val_grams[target], val_moments[target])
            for target in range(len(targets))
        ]
        self.weights = torch.stack(weights).mT.float().contiguous()

    def best_weights(
        self, target: int, grams: Tensor, moments: Tensor, val_grams: Tensor, val_moments: Tensor
    ) -> Tensor:
        """Return a target's (band, term, lead) weights, with the settings that validation prefers at each lead.

        The penalty pulls them either to 0, or to repeating the cell's own value, which is persistence or interpolation.
        """
        terms, window = self.terms[target], self.info.window
        own_value = torch.tensor([window.history - 1, self.own_variable(self.info.roles.targets[target]), 0, 0])
        repeating = (terms == own_value).all(1, keepdim=True).double()
        anchors = torch.cat([torch.zeros_like(repeating), repeating], dim=1)[:, None]
        best, least = torch.zeros_like(moments), moments.new_zeros(window.future)  # Errors are relative to no stencil.
        for pooling in POOLINGS if len(grams) > 1 else POOLINGS[:1]:
            gram, moment = (each.lerp(each.sum(0), pooling) for each in (grams, moments))
            remaining = moment[..., None] - torch.tensordot(gram, anchors, dims=1)
            for penalties in torch.tensor(PENALTIES)[:, None].expand(-1, len(terms)):
                for weights in (anchors + solve(gram, remaining, penalties, terms, window)).unbind(-1):
                    errors = (weights * (val_grams @ weights - 2 * val_moments)).sum((0, 1))
                    best, least = torch.where(errors < least, weights, best), least.minimum(errors)
        return best
