"""The regression of each cell on the principal components of whole maps."""

import itertools
import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from hybridcast.data.info import DatasetInfo
from hybridcast.tasks.rivals.base import Arrays, Rival
from hybridcast.tasks.rivals.maps.anomalies import Anomalies, drawn, known_maps
from hybridcast.tasks.rivals.maps.causal_ridge import Term, age, cheapest, solve
from hybridcast.tasks.rivals.maps.stencil import Stencil

MIN_TERMS, MAX_TERMS, MAX_MODES, MAX_MAPS = 8, 640, 128, 2000
# The most values in the patterns and in the weights, which are 8 and 16 MB of a checkpoint.
PATTERN_VALUES, WEIGHT_VALUES = 2**21, 2**23
# A component's product with the time of day or year costs this many times as much as the component itself.
CALENDAR_COST = 6
PENALTIES = (1e3, 1e2, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-5)
VALIDATED_CELLS = 128


class Components:
    """The area-weighted principal components of some `maps` of a window, and their products with the calendar."""

    patterns: Tensor  # (variable, mode, cell)
    terms: Tensor  # (term, 4): a step, a variable, a mode, and the calendar feature that it is multiplied by, from 1.

    def __init__(self, info: DatasetInfo, maps: list[tuple[int, int]]) -> None:
        self.info, self.maps = info, maps

    def costs(self) -> dict[Term, float]:
        """Rank the possible terms: leading modes and recent steps come first."""
        modes, factors = range(self.patterns.shape[1]), range(1 + 2 * sum(self.info.cycles))
        costs: dict[Term, float] = {}
        for (step, variable), mode, factor in itertools.product(self.maps, modes, factors):
            cost = (1.0 + mode) * (1 + age(step, self.info.window))
            costs[step, variable, mode, factor] = CALENDAR_COST * cost if factor else cost
        return costs

    def fit(self, anomalies: Tensor, count: int, random: np.random.Generator) -> Arrays:
        """Find the EOFs of (map, variable, y, x) anomalies, and choose up to `count` terms. Return their arrays."""
        area = self.info.domain.weights
        root_area = torch.from_numpy(area / area.sum()).float().sqrt().flatten()
        maps = anomalies[drawn(len(anomalies), MAX_MAPS, random)].flatten(2).transpose(0, 1) * root_area
        self.patterns = maps[:, :0]
        if modes := min(MAX_MODES, count, PATTERN_VALUES // anomalies[0].numel(), *maps.shape[1:]):
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int(random.integers(2**32)))
                self.patterns = torch.svd_lowrank(maps, modes)[2].mT * root_area
        self.terms = cheapest(self.costs(), count)
        self.patterns = self.patterns[:, : max(self.terms[:, 2].tolist(), default=-1) + 1].contiguous()
        return {"eof_patterns": self.patterns.numpy(), "eof_terms": self.terms.numpy()}

    def load(self, rival: Rival) -> None:
        """Take the patterns and terms from a rival's arrays."""
        shape = len(self.info.roles.varying), None, self.info.domain.weights.size
        self.patterns = torch.from_numpy(rival.require("eof_patterns", shape))
        self.terms = torch.from_numpy(rival.require("eof_terms", (None, 4), np.int64))
        if not set(map(tuple, self.terms.tolist())) <= self.costs().keys():
            raise ValueError(f"In its fit of {rival.name}, eof_terms doesn't suit the data.")

    def __call__(self, known: Tensor, calendar: Tensor) -> Tensor:
        """Turn (batch, step, variable, y, x) anomalies and (batch, feature) calendar features into (batch, term)."""
        step, variable, mode, factor = self.terms.T
        components = torch.einsum("bsvc,vmc->bsvm", known.flatten(3), self.patterns)
        factors = torch.cat([torch.ones(len(known), 1), calendar], dim=1)
        return components[:, step, variable, mode] * factors[:, factor]


class EofRegression:
    """A regression on `Components`, with weights for each lead, target and cell."""

    weights: Tensor  # (term, lead, target, y, x)

    def __init__(self, info: DatasetInfo) -> None:
        self.info, self.components = info, Components(info, known_maps(info))
        self.output_shape = info.window.future, len(info.roles.targets), *info.domain.shape

    def affordable_terms(self, windows: int) -> int:
        """Count the terms that the `windows` can fit and a checkpoint can hold. The largest maps get none."""
        count = min(MAX_TERMS, windows // 2, WEIGHT_VALUES // math.prod(self.output_shape))
        modes = PATTERN_VALUES // self.info.domain.weights.size
        return count if min(count, modes) >= MIN_TERMS else 0

    def __call__(self, known: Tensor, calendar: Tensor) -> Tensor:
        """Turn (batch, step, variable, y, x) anomalies into (batch, lead, target, y, x) ones."""
        return torch.tensordot(self.components(known, calendar), self.weights, dims=1)

    def cases(self, windows: Anomalies, stencil: Stencil) -> tuple[Tensor, Tensor]:
        """Return the predictors, and the stencil's residual and the truth as (batch, lead, 2, target, cell)."""
        wanted = torch.stack([windows.truth - stencil(windows.known), windows.truth], dim=2)
        return self.components(windows.known, windows.calendar), wanted.flatten(4)

    def fit(
        self, train: Iterable[Anomalies], val: Iterable[Anomalies], stencil: Stencil, random: np.random.Generator
    ) -> Tensor:
        """Fit with or without the stencil, as validation prefers. Mark each (lead, target) that omits the stencil."""
        window, (leads, targets, *_), terms = self.info.window, self.output_shape, self.components.terms
        self.weights = torch.zeros(len(terms), *self.output_shape)
        if not len(terms):
            return torch.zeros(leads, targets, dtype=torch.bool)
        area = self.info.domain.weights.ravel() * ~np.isnan(self.info.climatology.mean[0]).all(0).ravel()
        gram = torch.zeros(len(terms), len(terms), dtype=torch.float64)
        moments = torch.zeros(len(terms), leads, 2, targets, len(area))
        for predictors, wanted in (self.cases(each, stencil) for each in train):
            gram += predictors.double().T @ predictors.double()
            moments.flatten(1).addmm_(predictors.T, wanted.flatten(1).nan_to_num_(0.0))

        cells = random.choice(len(area), VALIDATED_CELLS, p=area.astype(float) / area.sum(dtype=float))
        pairs = [(x, y[..., cells]) for x, y in (self.cases(each, stencil) for each in val)]
        predictors, wanted = (torch.cat(each) for each in zip(*pairs, strict=True))
        costs = self.components.costs()
        penalties = torch.tensor([costs[tuple(term)] for term in terms.tolist()])
        penalties = torch.tensor(PENALTIES)[:, None] * penalties / penalties.mean()
        errors, sampled = [], moments[..., cells]
        for penalty in penalties:
            weights = solve(gram, sampled.flatten(2), penalty, terms, window).view(sampled.shape)
            misses = (torch.tensordot(predictors, weights, dims=1) - wanted).masked_fill(wanted.isnan(), 0.0)
            errors.append(misses.square().sum((0, 4)).nan_to_num(torch.inf))
        least, best = torch.stack(errors).min(0)
        replaces = least[:, 1] < least[:, 0]
        best = torch.where(replaces, best[:, 1], best[:, 0])
        moments = torch.where(replaces[..., None], moments[:, :, 1], moments[:, :, 0])
        for target, choice in itertools.product(range(targets), range(len(PENALTIES))):
            if (is_chosen := best[:, target] == choice).any():
                weights = solve(gram, moments[:, :, target], penalties[choice], terms, window)
                self.weights.flatten(3)[:, is_chosen, target] = weights[:, is_chosen]
        return replaces
